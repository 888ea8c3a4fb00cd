"""Bounding the work in the ensemble, whose own queues between steps have no limit."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any

from tabcap.errors import ServiceError

MAX_PENDING_BYTES = 512 * 2**20


class Admission:
    def __init__(self, max_pairs: int) -> None:
        self.max_pairs = max_pairs
        self.pairs = 0
        self._bytes = 0
        self._calls: set[asyncio.Future[bytes]] = set()
        self._last_answer = time.monotonic()

    def check(self) -> None:
        """The last request to get in may overshoot, so that one of any allowed size can always be served."""
        if self.pairs >= self.max_pairs or self._bytes >= MAX_PENDING_BYTES:
            raise ServiceError(
                f"the server is full, with {self.pairs} pairs in hand: try again shortly, or send fewer at once",
                "overloaded",
            )

    async def run(self, call: Coroutine[Any, Any, bytes], pairs: int, size: int) -> bytes:
        """A running step never sees a cancellation, so the room stays taken even if the caller gives up."""
        if not self._calls:
            self._last_answer = time.monotonic()
        task = asyncio.ensure_future(call)
        self._calls.add(task)
        self.pairs += pairs
        self._bytes += size

        def release(_: object) -> None:
            self._calls.remove(task)
            self.pairs -= pairs
            self._bytes -= size
            self._last_answer = time.monotonic()
            if not task.cancelled():
                task.exception()  # marks it as seen

        task.add_done_callback(release)
        return await asyncio.shield(task)

    async def finish_current(self) -> None:
        """Wait for the requests admitted so far, but not for later ones."""
        if self._calls:
            await asyncio.wait(set(self._calls))

    def silence(self) -> float:
        """Seconds for which requests have waited with none answered."""
        return time.monotonic() - self._last_answer if self._calls else 0
