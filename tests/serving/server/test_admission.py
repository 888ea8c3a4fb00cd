import asyncio
from functools import partial

import pytest

from tabcap import ServiceError
from tabcap_serving.server import uploads
from tabcap_serving.server.admission import PENDING_BYTES, Admission
from tabcap_serving.server.uploads import TURNS, UNFINISHED_BYTES, Upload, Uploads


class Sender:
    """A connection whose uploads never end, and whose count grows by `step` each time that it is looked at."""

    def __init__(self, step):
        self.step, self.count, self.begun = step, 0, 0

    def upload(self, **options):
        return Upload(self._read, self, self._bytes_received, **options)

    async def _read(self):
        self.begun += 1
        await asyncio.Event().wait()

    def _bytes_received(self):
        self.count += self.step
        return self.count


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.01)


def test_large_requests_wait_unread_and_only_too_many_are_refused():
    large, read = bytes(PENDING_BYTES // 2), []

    async def scenario():
        admission, triton_answers = Admission(max_pairs=6), asyncio.Event()

        async def upload(index):
            read.append(index)
            return large

        async def request(index):
            message = await admission.receive(Upload(partial(upload, index), index, int))
            return await admission.run(triton_answers.wait(), pairs=1, size=len(message))

        requests = [asyncio.create_task(request(index)) for index in range(6)]
        await asyncio.sleep(0)
        with pytest.raises(ServiceError, match="full"):
            await request(6)
        assert read == [0, 1]
        triton_answers.set()
        await asyncio.gather(*requests)
        assert (sorted(read), admission.pairs) == ([0, 1, 2, 3, 4, 5], 0)

    asyncio.run(scenario())


def test_fast_uploads_take_turns_and_lose_them_when_they_stall():
    async def scenario():
        admission, senders = Admission(max_pairs=64), [Sender(step=2**22) for _ in range(3 * TURNS)]
        tasks = [asyncio.create_task(admission.receive(sender.upload())) for sender in senders]
        await until(lambda: senders[0].count > 2**24)
        assert sum(sender.begun for sender in senders) == TURNS
        for sender in senders:
            sender.step = 0
        await until(lambda: all(sender.begun for sender in senders))
        assert not any(task.done() for task in tasks)

    asyncio.run(scenario())


def test_uploads_that_outgrow_memory_are_ended_from_the_newest_and_idle_streams_are_spared():
    async def scenario():
        reader, senders = Uploads(), [Sender(step=0) for _ in range(4)]
        idle = asyncio.create_task(reader.read(Sender(step=0).upload(may_idle=True)))
        tasks = []
        for sender in senders:
            tasks.append(asyncio.create_task(reader.read(sender.upload())))
            await asyncio.sleep(0.001)
        for sender in senders:
            sender.count, sender.step = int(0.4 * UNFINISHED_BYTES), 1
        await until(tasks[2].done)
        assert [task.done() and task.exception().code for task in tasks] == [False, False, "overloaded", "overloaded"]
        assert not idle.done()

    asyncio.run(scenario())


def test_an_upload_has_a_deadline(monkeypatch):
    monkeypatch.setattr(uploads, "UPLOAD_SECONDS", 0.01)
    with pytest.raises(ServiceError, match="did not arrive"):
        asyncio.run(Uploads().read(Sender(step=1).upload()))
