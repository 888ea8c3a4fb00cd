"""A camera's row in results.jsonl: one sample, and what it says of the things in view."""

from typing import Literal

from pydantic import BaseModel

from tabcap.results import Box, Notice
from tabcap_clients.jobs.rows import Row

INSTANT = 1e-3  # seconds; times are rounded to it

State = Literal["seen", "resting", "hidden", "gone", "lost"]


class Mark(BaseModel):
    """A sample, as an event refers to it."""

    id: str
    time: float


class Observation(BaseModel):
    """What one sample says of one thing."""

    thing: int
    state: State
    """`resting` and `hidden` last until the next observation. A resting thing ends as `gone`, any other as `lost`."""
    box: Box
    since: float
    """From when it has been in this place; if it is gone, from when the place has been empty."""
    category: str | None = None
    object: str | None = None
    change: int | None = None
    """Its place among the sample's changes."""
    credible: bool = True
    """False for a flicker of the model's, and for an item that someone carries."""
    missing: bool = False
    """It is known only by its absence, having been there when the footage began."""
    present_from: float | None = None
    """For such a thing, if it held still before it went: from when it is known to have been there."""
    rested: float = 0
    """For any other thing that is gone: the seconds for which it rested."""
    undisturbed: float | None = None
    """Until when its place looked as it had before the thing came or went."""
    successor: int | None = None
    """The thing as which it moved off."""


class SampleRow(Row):
    CSV_COLUMNS = ("before", "time", "timestamp")

    time: float | None = None
    """Seconds from the start of the footage; None for stills that carry no time."""
    position: float | None = None
    """What stands in for the time of such a still: its place among them."""
    until: float | None = None
    """Where a damaged stretch ends."""
    timestamp: str | None = None
    before: str | None = None
    before_time: float | None = None
    gap_from: float | None = None
    """Where the footage broke off, if it resumes with this sample."""
    scene_change: Notice | None = None
    caption_window: Box | None = None
    """The tile that the caption speaks of."""
    observations: list[Observation] = []

    @property
    def clock(self) -> float:
        return (self.position or 0) if self.time is None else self.time

    @property
    def mark(self) -> Mark:
        return Mark(id=self.id, time=self.clock)
