"""One thing's track through the samples."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

from tabcap import Change
from tabcap.categories import OTHER
from tabcap.results import Box, centre
from tabcap_clients.jobs.boxes import distance, iou, longer_side, shifted, size_ratio
from tabcap_clients.jobs.cameras.tracking.parameters import Parameters

Colour = tuple[float, float, float]


@dataclass(frozen=True)
class Detection:
    """One side of a change: a thing that the frame has and the settled picture lacks or, if `missing`, the reverse."""

    change: Change
    box: Box
    missing: bool
    colour: Colour
    close: bool = False
    """Seen in a closer look, which names small things far better than the whole view does."""
    is_named: bool = True
    """Otherwise it was taken for someone who is being followed, and has only a category."""

    @property
    def is_in_place(self) -> bool:
        """The model sees something in that place in both pictures."""
        before, after = self.change.before_box, self.change.after_box
        return bool(before and after and iou(before, after) > 0.3) or self.change.event == "changed"


class Votes(BaseModel):
    """What a thing was called. The category flickers from sample to sample, and the majority does not."""

    model_config = ConfigDict(frozen=True)

    tally: dict[str, dict[str, float]] = {}
    """By category, and then by noun."""
    weight: float = 0
    """What the tally would add up to if the model had always been sure."""

    def plus(self, detection: Detection) -> "Votes":
        change = detection.change
        category = change.category or ""
        name = (change.before_object if detection.missing else change.after_object) or change.object or ""
        if not detection.is_named and category == self.category:
            name = self.object or name
        # The model gives a finer noun than the category's own only when it is sure of the category.
        chance = change.object_score if name == category and change.object_score else 1
        weight = (3 if detection.close else 1) if detection.is_named else 0.25
        names = dict(self.tally.get(category, {}))
        names[name] = names.get(name, 0) + weight * chance
        return Votes(tally=self.tally | {category: names}, weight=self.weight + weight)

    def overruled(self, category: str) -> "Votes":
        names = self.tally.get(category) or {category: 1}
        return Votes(tally={category: {max(names, key=names.__getitem__): self.weight}}, weight=self.weight)

    def share(self, category: str | None) -> float:
        return sum(self.tally.get(category or "", {}).values()) / self.weight if self.weight else 0

    @property
    def certainty(self) -> float:
        """Of the category, from 0 to 1."""
        return self.share(self.category)

    @property
    def category(self) -> str | None:
        # "other" says only that no name fitted, which is weak evidence against a name that did.
        totals = Counter({name: self.share(name) / (3 if name == OTHER else 1) for name in self.tally})
        return (totals.most_common(1)[0][0] or None) if totals else None

    @property
    def object(self) -> str | None:
        names = self.tally.get(self.category or "", {})
        return max(names, key=names.__getitem__, default=None) or None


class Track(BaseModel):
    id: int
    missing: bool
    """It follows a place from which something has gone."""
    state: Literal["moving", "resting", "hidden"] = "moving"
    """A resting thing is a part of the settled picture. It is hidden while the frame shows something else there."""
    box: Box
    colour: Colour
    change: Change
    """As the model last saw it."""
    filled: float = 0
    """The share of its box that differed then."""
    velocity: tuple[float, float] | None = None
    first_box: Box
    first_seen: float
    last_seen: float
    misses: int = 0
    companion: int | None = None
    """The track of the person with whom the model has been seeing it as one."""
    sightings: int = 0
    namings: int = 0
    accompanied: int = 0
    """Sightings in which it touched a larger person."""
    in_a_crowd: bool = False
    """It began while other people were in view, of whom it may be a piece."""
    travelled: bool = False
    came: bool = False
    """The model has seen it where there was nothing before."""
    confirmed: bool = False
    """A closer look has seen it too."""
    anchor: Box
    since: float
    """From when it has stayed near its `anchor`."""
    examined: bool = False
    """It has had a closer look since then."""
    is_a_piece: bool = False
    """Of a larger change, as far as can be told yet."""
    votes: Votes = Votes()
    votes_at_rest: Votes = Votes()
    bare_samples: int = 0
    """Samples in a row that showed the ground under a resting thing."""
    unwatched: float = 0
    """The length of the gap in the footage after which a resting thing was out of sight."""

    @classmethod
    def start(cls, id: int, detection: Detection, time: float) -> Self:
        box = detection.box
        return cls(
            id=id,
            missing=detection.missing,
            colour=detection.colour,
            change=detection.change,
            box=box,
            first_box=box,
            anchor=box,
            first_seen=time,
            last_seen=time,
            since=time,
        )

    @property
    def category(self) -> str | None:
        return self.votes.category

    @property
    def seen_twice(self) -> bool:
        """In two samples, or in one and in a closer look."""
        return self.confirmed or self.sightings > 1

    @property
    def speed(self) -> float:
        """In its own lengths a second."""
        return math.hypot(*self.velocity or (0, 0)) / longer_side(self.box)

    def see(self, detection: Detection, time: float, parameters: Parameters) -> None:
        box, seconds = detection.box, time - self.last_seen
        if seconds >= parameters.far_apart:
            self.velocity = None
        elif seconds > 0:
            (x0, y0), (x1, y1) = centre(self.box), centre(box)
            self.velocity = (x1 - x0) / seconds, (y1 - y0) / seconds
        # People shift their weight and wave their arms while they stay; a parked car does neither.
        leeway = 0.5 if parameters.categories.lives(self.category) else 0.2
        if distance(self.anchor, box) > leeway or size_ratio(self.anchor, box) > 2.5:
            self.anchor, self.since = box, time
            self.examined, self.votes_at_rest = False, Votes()
        self.travelled |= distance(self.first_box, box) > parameters.travel
        self.box, self.colour = box, detection.colour
        self.change = detection.change.model_copy(update={"embedding": None})
        self.last_seen, self.misses, self.companion = time, 0, None
        self.sightings += 1
        self.vote(detection)

    def follow(self, companion: "Track") -> None:
        """Go along unseen, so as to be at hand when the two part."""
        (x, y), (to_x, to_y) = centre(self.box), centre(companion.box)
        self.box = shifted(self.box, to_x - x, to_y - y)
        self.companion, self.velocity, self.last_seen = companion.id, companion.velocity, companion.last_seen
        self.misses = 1

    def expected_box(self, time: float) -> Box:
        (right, down), seconds = self.velocity or (0, 0), time - self.last_seen
        return shifted(self.box, right * seconds, down * seconds)

    def vote(self, detection: Detection) -> None:
        self.votes = self.votes.plus(detection)
        if detection.is_named:  # or a bag in the place of someone who was followed would be taken for them
            self.votes_at_rest = self.votes_at_rest.plus(detection)
        self.came |= not detection.is_in_place
        self.namings += detection.is_named
        self.confirmed |= detection.close

    def overrule(self, category: str) -> None:
        self.votes = self.votes.overruled(category)
        self.votes_at_rest = self.votes_at_rest.overruled(category)


class Tracks(BaseModel):
    """All that a tracker remembers, apart from the pixels."""

    tracks: list[Track] = []
    walkers: list[Box] = []
    """Where people were last seen walking, which gives the scale of each part of the picture."""
    started: int = 0
    epoch: float = 0
    """When the settled picture was first taken."""

    def duplicate(self) -> Self:
        return self.model_copy(update={"tracks": [track.model_copy() for track in self.tracks]})

    @property
    def moving(self) -> list[Track]:
        return [track for track in self.tracks if track.state == "moving"]

    @property
    def resting(self) -> list[Track]:
        return [track for track in self.tracks if track.state != "moving"]
