"""Bounding the work in the ensemble, whose own queues between steps have no limit."""

import asyncio
import time
from collections.abc import Awaitable

from tabcap.errors import ServiceError
from tabcap_serving.server.uploads import Upload, Uploads

# Triton and its Python backend copy a request several times, so this much takes about five times the memory.
PENDING_BYTES = 64 * 2**20


class Admission:
    """Too many pairs are refused. Too many bytes only wait, unread, where they cost no memory."""

    def __init__(self, max_pairs: int) -> None:
        self.pairs = 0
        self.uploads = Uploads()
        self._max_pairs = max_pairs
        self._waiting = self._arriving = self._bytes = self._paused_bytes = 0
        self._line = asyncio.Lock()
        self._calls: list[asyncio.Future[bytes]] = []
        self._last_answer = time.monotonic()
        self._pair_seconds = (0.0, 0, time.monotonic())  # the total, the pairs in hand, and when those were taken

    async def receive(self, upload: Upload) -> bytes:
        """An upload that has begun takes up no room for pairs, since it may never end."""
        self._check(self.pairs + self._waiting)
        self._arriving += 1
        self._waiting += 1
        try:
            try:
                await self.wait_for_room()
            finally:
                self._waiting -= 1
            return await self.uploads.read(upload)
        finally:
            self._arriving -= 1

    async def wait_for_room(self) -> None:
        """Until another upload may begin."""
        async with self._line:
            await self.uploads.wait_for_turn()
            while self._bytes >= PENDING_BYTES:
                await asyncio.wait(self._calls, return_when=asyncio.FIRST_COMPLETED)

    def check_room(self) -> None:
        self._check(self.pairs)

    async def run(self, call: Awaitable[bytes], pairs: int, size: int) -> bytes:
        """The room stays taken until Triton has let go of the request, even if the caller gives up."""
        if not self._calls:
            self._last_answer = time.monotonic()
        task = asyncio.ensure_future(call)
        self._calls.append(task)
        self._add_pairs(pairs)
        self._bytes += size

        def release(_: object) -> None:
            self._calls.remove(task)
            self._add_pairs(-pairs)
            self._bytes -= size
            self._last_answer = time.monotonic()
            if not task.cancelled():
                task.exception()  # marks it as seen

        task.add_done_callback(release)
        await asyncio.wait([task])  # which, unlike awaiting the task, does not pass on a cancellation
        return task.result()

    async def pause(self, seconds: float, size: int) -> None:
        """Between two tries a request counts as one pair, and its bytes hold up no upload."""
        if self._paused_bytes >= PENDING_BYTES:
            raise ServiceError("too many requests wait for new class names: try again shortly", "overloaded")
        self._paused_bytes += size
        try:
            await self.run(asyncio.sleep(seconds, b""), pairs=1, size=0)
        finally:
            self._paused_bytes -= size

    async def finish_current(self) -> None:
        """Wait for the requests that Triton has now, but not for later ones."""
        if self._calls:
            await asyncio.wait(self._calls)

    async def finish_all(self) -> None:
        while self._calls or self._arriving:
            await asyncio.sleep(0.05)

    def oldest_call(self) -> object:
        """Stands for the request that Triton has had longest; None if it has none."""
        return self._calls[0] if self._calls else None

    def seconds_without_answer(self) -> float:
        """For how long requests have waited with none answered."""
        return time.monotonic() - self._last_answer if self._calls else 0

    def pair_seconds(self) -> float:
        """The pairs in hand, integrated over time: its rate is their mean number."""
        total, pairs, since = self._pair_seconds  # one tuple, since another thread asks
        return total + pairs * (time.monotonic() - since)

    def _add_pairs(self, count: int) -> None:
        self.pairs += count
        self._pair_seconds = (self.pair_seconds(), self.pairs, time.monotonic())

    def _check(self, pairs: int) -> None:
        """The last request to get in may overshoot, so that one of any allowed size can always be served."""
        if pairs >= self._max_pairs:
            raise ServiceError(
                f"the server is full, with {pairs} pairs in hand: try again shortly, or send fewer at once",
                "overloaded",
            )
