"""Bounding the work in the ensemble, whose own queues between steps have no limit."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from weakref import WeakValueDictionary

from tabcap.errors import ServiceError

# Triton and its Python backend copy a request several times, so this much takes about five times the memory.
PENDING_BYTES = 64 * 2**20
UPLOADS_AT_ONCE = 8
UPLOADS_PER_CALLER = 2  # or one on a slow link, or suspended half-way, would keep everyone else waiting
UPLOAD_SECONDS = 120


class Admission:
    """Too many pairs are refused. Too many bytes only wait, unread, where they cost no memory."""

    def __init__(self, max_pairs: int) -> None:
        self.pairs = 0
        self._max_pairs = max_pairs
        self._arriving = self._bytes = 0
        self._uploads = asyncio.Semaphore(UPLOADS_AT_ONCE)
        self._shares: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._calls: set[asyncio.Future[bytes]] = set()
        self._last_answer = time.monotonic()

    async def receive(self, read: Callable[[], Awaitable[bytes]], caller: str) -> bytes:
        """A request's size is known only once it is in memory, so few are read at a time."""
        self._check(self.pairs + self._arriving)
        share = self._shares.setdefault(caller, asyncio.Semaphore(UPLOADS_PER_CALLER))
        self._arriving += 1
        try:
            async with share, self._uploads:
                while self._bytes >= PENDING_BYTES:
                    await asyncio.wait(self._calls, return_when=asyncio.FIRST_COMPLETED)
                async with asyncio.timeout(UPLOAD_SECONDS):
                    return await read()
        except TimeoutError:
            raise ServiceError(f"the request did not arrive within {UPLOAD_SECONDS} s", "deadline") from None
        finally:
            self._arriving -= 1

    async def run(self, call: Callable[[bytes], Awaitable[bytes]], message: bytes, pairs: int) -> bytes:
        """A running step never sees a cancellation, so the room stays taken even if the caller gives up."""
        self._check(self.pairs)  # those that arrived with it may each have held many pairs
        if not self._calls:
            self._last_answer = time.monotonic()
        task = asyncio.ensure_future(call(message))
        self._calls.add(task)
        self.pairs += pairs
        self._bytes += len(message)

        def release(_: object) -> None:
            self._calls.remove(task)
            self.pairs -= pairs
            self._bytes -= len(message)
            self._last_answer = time.monotonic()
            if not task.cancelled():
                task.exception()  # marks it as seen

        task.add_done_callback(release)
        return await asyncio.shield(task)

    async def finish_current(self) -> None:
        """Wait for the requests that Triton has now, but not for later ones."""
        if self._calls:
            await asyncio.wait(set(self._calls))

    async def finish_all(self) -> None:
        while self._calls or self._arriving:
            await asyncio.sleep(0.05)

    def silence(self) -> float:
        """Seconds for which requests have waited with none answered."""
        return time.monotonic() - self._last_answer if self._calls else 0

    def _check(self, pairs: int) -> None:
        """The last request to get in may overshoot, so that one of any allowed size can always be served."""
        if pairs >= self._max_pairs:
            raise ServiceError(
                f"the server is full, with {pairs} pairs in hand: try again shortly, or send fewer at once",
                "overloaded",
            )
