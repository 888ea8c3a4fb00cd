"""What a video and a folder of stills have in common."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

import numpy as np

from tabcap import InputError


@dataclass(frozen=True)
class Frame:
    id: str
    time: float | None
    """Seconds from the start of the footage; None for stills that carry no time."""
    pixels: np.ndarray | InputError
    """Upright RGB, or why there is none."""
    stamp: str = ""
    until: float | None = None
    """Where a damaged stretch of video ends."""


class Footage(Protocol):
    every: float | None
    samples: int | None
    """An estimate, for the progress bar."""
    start: datetime | None
    warnings: list[str]

    def frames(self) -> Iterator[Frame]: ...


class Sampler:
    """Picks the first frame at or after each multiple of `every`, so that uneven frames cause no drift."""

    def __init__(self, every: float | None) -> None:
        self._every, self._due = every, 0.0

    def wants(self, time: float | None) -> bool:
        if not self._every or time is None:
            return True
        time += 1e-4  # timestamps are rounded
        if time < self._due:
            return False
        self._due = (time // self._every + 1) * self._every
        return True


def clock(seconds: float) -> str:
    """`0:01:05`, with the fraction of a second only if there is one."""
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}" + f".{milliseconds:03}".rstrip("0").rstrip(".")
