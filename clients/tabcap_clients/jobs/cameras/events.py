"""What an operator is told."""

from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict

from tabcap import Change
from tabcap.results import UNNAMED, Box
from tabcap.wording import one
from tabcap_clients.jobs.cameras.categories import Categories
from tabcap_clients.jobs.cameras.scene.scene_change import MESSAGES

EVENTS = "events.jsonl"
DWELL = 30.0

Happening = Literal["passed", "left", "parked", "removed", "departed", "stayed"]
RESTS, DEPARTURES = ("left", "parked", "stayed"), ("removed", "departed")
INTERRUPTIONS = ("gap", "camera_lost", "camera_restored", "disk_full", "disk_restored")
KINDS = (*get_args(Happening), *MESSAGES, *INTERRUPTIONS)
"""Every `event`, and every `kind` of the events that have none."""


class Evidence(BaseModel):
    """A real frame, unmarked."""

    role: Literal["before", "during", "after"]
    time: float | None
    picture: str
    box: Box | None = None
    """Of the thing, or of its empty place. While it is put down or taken, of the person."""


class Event(BaseModel):
    """A line of events.jsonl."""

    model_config = ConfigDict(extra="allow")

    id: str = ""
    format_version: int = 1
    kind: str = "change"
    """Or what became of the whole scene or of the footage, in which case `event` is None."""
    event: Happening | None = None
    label: str
    category: str | None = None
    object: str | None = None
    box: Box | None = None
    zones: list[str] = []
    camera: str | None = None
    start: float | None
    end: float | None
    start_timestamp: str | None = None
    end_timestamp: str | None = None
    ongoing: bool = False
    """It was not over when this line was written."""
    follows: str | None = None
    """For a thing that has gone, the id of the event in which it came to rest."""
    by: str | None = None
    """For an item that was left or removed, the id of the person's event."""
    review: str | None = None
    samples: int = 1
    score: float = 1
    caption: str = ""
    changes: list[Change] = []
    first: str
    last: str
    peak: str
    """The sample that shows it best."""
    things: list[int] = []
    """Its numbers in the samples' observations."""
    frames: list[Evidence] = []
    picture: str | None = None
    """The frame that shows it best, with its box drawn in."""
    clip: str | None = None
    clip_start: float | None = None

    @property
    def what(self) -> str:
        """One of `KINDS`."""
        return self.event or self.kind


def rest_of(category: str | None, categories: Categories) -> Happening:
    if categories.lives(category):
        return "stayed"
    return "parked" if categories.drives(category) else "left"


def departure_of(category: str | None, categories: Categories) -> Happening:
    if categories.lives(category):
        return "passed"
    return "departed" if categories.drives(category) else "removed"


def words(noun: str | None, happening: str) -> str:
    passive = "been " if happening in ("left", "removed") else ""
    return f"{one(noun or UNNAMED)} has {passive}{happening}"
