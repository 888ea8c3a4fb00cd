"""Reading requests, so that a slow caller delays nobody and unfinished uploads hold a bounded amount of memory.

gRPC tells a message's size only once it has all arrived, and a read that has begun can be ended but not paused. So
uploads start in turns, an upload keeps its turn only while it is fast, and some are ended if memory runs short.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

from tabcap.errors import ServiceError
from tabcap.images import MAX_BYTES

MAX_MESSAGE_BYTES = 2 * MAX_BYTES + 2**20
UPLOAD_SECONDS = 120

TURNS = 4
FAST_BYTES_PER_SECOND = 4 * 2**20
STALLED_SECONDS = 1
# Once all unfinished uploads together hold more than these, stalled ones are ended, and then any.
STALLED_BYTES, UNFINISHED_BYTES = MAX_MESSAGE_BYTES, TURNS * MAX_MESSAGE_BYTES
LOOKAHEAD_BYTES = 2**18
"""What a request may send before it is read. No upload is taken to hold less."""

_TICK_SECONDS, _PAUSE_SECONDS = 0.01, 0.1


@dataclass(frozen=True)
class Upload:
    """A request that has not been read yet."""

    read: Callable[[], Awaitable[bytes]]
    connection: Hashable
    """Uploads with the same one cannot be measured apart, so each is taken to have an equal share."""
    bytes_received: Callable[[], int]
    """The connection's running total."""
    may_idle: bool = False
    """The next message of a stream, which need never come."""


@dataclass(eq=False)
class _Connection:
    bytes_received: Callable[[], int]
    counted: int
    last_byte_at: float
    held: float = 0
    reads: list["_Read"] = field(default_factory=list)

    def measure(self, now: float) -> None:
        added = max(0, self.bytes_received() - self.counted)
        self.counted += added
        self.held += added
        self.last_byte_at = now if added else self.last_byte_at
        for read in self.reads:
            earned = added / len(self.reads) / FAST_BYTES_PER_SECOND
            read.turn_ends = min(max(read.turn_ends, read.measured_at) + earned, now + _PAUSE_SECONDS)
            read.measured_at = now


@dataclass(eq=False)
class _Read:
    connection: _Connection
    timeout: asyncio.Timeout
    may_idle: bool
    started_at: float
    measured_at: float
    turn_ends: float
    evicted: bool = False

    @property
    def held(self) -> float:
        share = self.connection.held / max(1, len(self.connection.reads))
        return share if self.may_idle else max(share, LOOKAHEAD_BYTES)

    @property
    def has_turn(self) -> bool:
        return self.turn_ends > self.measured_at

    @property
    def idle(self) -> bool:
        return self.may_idle and self.held <= LOOKAHEAD_BYTES

    @property
    def stalled(self) -> bool:
        return self.measured_at - max(self.started_at, self.connection.last_byte_at) > STALLED_SECONDS


class Uploads:
    def __init__(self) -> None:
        self._connections: dict[Hashable, _Connection] = {}
        self._reads: set[_Read] = set()
        self._changed = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None

    def stalled(self) -> int:
        return sum(read.stalled and not read.idle for read in list(self._reads))

    async def wait_for_turn(self) -> None:
        while sum(read.has_turn for read in self._reads) >= TURNS:
            self._changed.clear()
            await self._changed.wait()

    async def read(self, upload: Upload) -> bytes:
        now = asyncio.get_running_loop().time()
        if (connection := self._connections.get(upload.connection)) is None:
            connection = _Connection(upload.bytes_received, upload.bytes_received(), now)
            self._connections[upload.connection] = connection
        timeout = asyncio.timeout(None if upload.may_idle else UPLOAD_SECONDS)
        read, message = _Read(connection, timeout, upload.may_idle, now, now, now + _TICK_SECONDS), None
        connection.reads.append(read)
        self._reads.add(read)
        self._review_within(_TICK_SECONDS)
        try:
            async with timeout:
                return (message := await upload.read())
        except TimeoutError:
            if read.evicted:
                raise ServiceError(
                    "the request was arriving slowly, and the server ran short of memory for uploads: try again",
                    "overloaded",
                ) from None
            raise ServiceError(f"the request did not arrive within {UPLOAD_SECONDS} s", "deadline") from None
        finally:
            self._forget(read, None if message is None else len(message))
            if not connection.reads and self._connections.get(upload.connection) is connection:
                del self._connections[upload.connection]

    def _forget(self, read: _Read, size: int | None = None) -> None:
        if read not in self._reads:
            return
        connection = read.connection
        # What a finished message brought since the last look is not the others' progress.
        added = max(0, connection.bytes_received() - connection.counted)
        taken = min(added, size or 0)
        connection.counted += taken
        freed = connection.held / len(connection.reads) if size is None else size - taken
        connection.held = max(0, connection.held - freed)
        connection.reads.remove(read)
        self._reads.remove(read)
        self._changed.set()

    def _review_within(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if (self._timer.when() if self._timer else math.inf) > loop.time() + seconds:
            if self._timer:
                self._timer.cancel()
            self._timer = loop.call_later(seconds, self._review)

    def _review(self) -> None:
        self._timer, now = None, asyncio.get_running_loop().time()
        for connection in self._connections.values():
            connection.measure(now)
        self._evict(now)
        self._changed.set()
        if self._reads:
            self._review_within(_TICK_SECONDS if any(read.has_turn for read in self._reads) else _PAUSE_SECONDS)

    def _evict(self, now: float) -> None:
        """The stalled go first, and then the newest, so that the oldest of those that still move can finish."""
        held = sum(read.held for read in self._reads)
        if held <= STALLED_BYTES:
            return
        busy = (read for read in self._reads if not read.idle and not read.timeout.expired())
        for read in sorted(busy, key=lambda it: (it.held > LOOKAHEAD_BYTES, it.stalled, it.started_at), reverse=True):
            if held > (STALLED_BYTES if read.stalled else UNFINISHED_BYTES):
                held -= read.held
                read.evicted = True
                read.timeout.reschedule(now)
                self._forget(read)
