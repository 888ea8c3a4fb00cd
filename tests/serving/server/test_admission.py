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
            message = await admission.receive(partial(upload, index))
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
