import asyncio
from functools import partial

import pytest

from tabcap import ServiceError
from tabcap_serving.server.admission import PENDING_BYTES, Admission


def test_large_requests_wait_unread_and_only_too_many_are_refused():
    large, read = bytes(PENDING_BYTES // 2), []

    async def scenario():
        admission, triton_answers = Admission(max_pairs=6), asyncio.Event()

        async def upload(index):
            read.append(index)
            return large

        async def request(index):
            message = await admission.receive(partial(upload, index), caller=str(index))
            return await admission.run(lambda _: triton_answers.wait(), message, pairs=1)

        requests = [asyncio.create_task(request(index)) for index in range(6)]
        await asyncio.sleep(0)
        with pytest.raises(ServiceError, match="full"):
            await request(6)
        assert read == [0, 1]
        triton_answers.set()
        await asyncio.gather(*requests)
        assert (sorted(read), admission.pairs) == ([0, 1, 2, 3, 4, 5], 0)

    asyncio.run(scenario())


def test_a_caller_whose_uploads_stall_keeps_nobody_else_waiting():
    async def upload():
        return b"arrived"

    async def scenario():
        admission = Admission(max_pairs=64)
        stalled = [asyncio.create_task(admission.receive(asyncio.Event().wait, "suspended")) for _ in range(32)]
        other = asyncio.create_task(admission.receive(upload, "another"))
        await asyncio.sleep(0)
        assert other.result() == b"arrived"
        assert not any(task.done() for task in stalled)

    asyncio.run(scenario())
