"""What videos, stills and live streams have in common."""

import zlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tabcap import InputError

EVERY = 1.0  # seconds between a video's samples, unless the operator says otherwise
ROUNDING = 6e-4  # seconds, of a timestamp


@dataclass(frozen=True)
class Frame:
    id: str
    time: float
    """Seconds from the start of the footage."""
    pixels: np.ndarray | InputError
    """Upright RGB, or why there is none."""
    until: float | None = None
    """Where a damaged stretch of video ends."""
    gap_from: float | None = None
    """Where the footage broke off, if it resumes with this frame."""


@dataclass(frozen=True)
class Silence:
    """A live camera's frame is overdue."""

    time: float
    cause: str


class Checksum(NamedTuple):
    """Of a video's first packets. A recording that is still being written keeps it, though its header changes."""

    packets: int
    crc: int

    def add(self, packet: Any) -> "Checksum":
        return Checksum(self.packets + 1, zlib.crc32(packet, self.crc))


class Sampler:
    """Picks the first frame at or after each multiple of `every`, so that uneven frames cause no drift."""

    def __init__(self, every: float | None, last: float | None = None) -> None:
        """`last` is the time of the latest sample, if there has been one."""
        self.every, self._last = every, last
        self.sooner: float | None = None
        """While it is set, a frame is also picked that many seconds after the last."""

    def wants(self, time: float) -> bool:
        if self.every and self._last is not None:
            is_on_beat = (time + ROUNDING) // self.every > (self._last + ROUNDING) // self.every
            is_hurried = self.sooner is not None and time + ROUNDING >= self._last + self.sooner
            if not is_on_beat and not is_hurried:
                return False
        self._last = time
        return True


def clock(seconds: float) -> str:
    """`0:01:05`, with the fraction of a second only if there is one."""
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}" + f".{milliseconds:03}".rstrip("0").rstrip(".")
