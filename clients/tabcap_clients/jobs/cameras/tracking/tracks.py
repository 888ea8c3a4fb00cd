"""One thing's track through the samples, and the matching of tracks to what the model has just seen."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel
from scipy.optimize import linear_sum_assignment

from tabcap import Change
from tabcap.results import Box
from tabcap_clients.jobs.boxes import centre, distance, iou, longer_side, size_ratio
from tabcap_clients.jobs.cameras.samples import LIVING

SELF_MOVING = (*LIVING, "vehicle")
FAR_APART = 10.0  # seconds between two sightings from which only a thing that has stayed in place can be recognised
OTHER_COLOUR = 60.0  # the distance in RGB from which two sightings hardly look alike
NO_MATCH = 1e6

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


class Votes(BaseModel):
    """What a thing was called. The category flickers from sample to sample, and the majority does not."""

    tally: dict[str, dict[str, float]] = {}
    weight: float = 0
    """What the tally would add up to if the model had always been sure."""

    def add(self, detection: Detection) -> None:
        change = detection.change
        side = change.before_object if detection.missing else change.after_object
        names, name = self.tally.setdefault(change.category or "", {}), side or change.object or ""
        # The model gives a finer noun than the category's own only when it is sure of the category.
        chance = change.object_score if name == change.category and change.object_score else 1
        weight = 3 if detection.close else 1
        names[name], self.weight = names.get(name, 0) + weight * chance, self.weight + weight

    def overrule(self, category: str) -> None:
        names = self.tally.get(category) or {category: 1}
        self.tally = {category: {max(names, key=names.__getitem__): self.weight}}

    @property
    def certainty(self) -> float:
        """Of the category, from 0 to 1."""
        return sum(self.tally.get(self.category or "", {}).values()) / self.weight if self.weight else 0

    @property
    def category(self) -> str | None:
        # "other" says only that no name fitted, which is weak evidence against a name that did.
        totals = Counter(
            {name: sum(votes.values()) / (3 if name == "other" else 1) for name, votes in self.tally.items()}
        )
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
    sightings: int = 0
    accompanied: int = 0
    """Sightings in which it touched a larger person."""
    travelled: bool = False
    confirmed: bool = False
    """A closer look has seen it too."""
    anchor: Box
    since: float
    """From when it has stayed near its `anchor`."""
    examined: bool = False
    """It has had a closer look since then."""
    votes: Votes = Votes()
    votes_at_rest: Votes = Votes()
    bare_samples: int = 0
    """Samples in a row that showed the ground under a resting thing."""

    @property
    def living(self) -> bool:
        return self.votes.category in LIVING

    @property
    def seen_twice(self) -> bool:
        """In two samples, or in one and in a closer look."""
        return self.confirmed or self.sightings > 1

    def see(self, detection: Detection, time: float) -> None:
        box = detection.box
        if time > self.last_seen:
            (x0, y0), (x1, y1), seconds = centre(self.box), centre(box), time - self.last_seen
            self.velocity = ((x1 - x0) / seconds, (y1 - y0) / seconds) if seconds < FAR_APART else None
        # People shift their weight and wave their arms while they stay; a parked car does neither.
        if distance(self.anchor, box) > (0.5 if self.living else 0.2) or size_ratio(self.anchor, box) > 2.5:
            self.anchor, self.since, self.examined, self.votes_at_rest = box, time, False, Votes()
        self.travelled |= distance(self.first_box, box) > 0.75
        self.box, self.colour, self.last_seen, self.misses = box, detection.colour, time, 0
        self.change = detection.change
        self.sightings += 1
        self.vote(detection)

    def vote(self, detection: Detection) -> None:
        self.votes.add(detection)
        self.votes_at_rest.add(detection)
        self.confirmed |= detection.close


def assign(tracks: Sequence[Track], detections: Sequence[Detection], time: float) -> dict[int, Track]:
    """The track that each detection continues, by the detection's index: the cheapest matching as a whole."""
    if not tracks or not detections:
        return {}
    costs = np.array([[_cost(track, detection, time) for track in tracks] for detection in detections])
    # Each detection may also stay unmatched, or a crowd would be shifted along by one to give every track a partner.
    alone = np.where(np.eye(len(detections), dtype=bool), 3.0, NO_MATCH)
    rows, columns = linear_sum_assignment(np.hstack([costs, alone]))
    return {
        row: tracks[column] for row, column in zip(rows.tolist(), columns.tolist(), strict=True) if column < len(tracks)
    }


def height_at(row: int, walkers: Sequence[Box]) -> float:
    """About how tall someone would be who stood on this row of the picture; 0 if it cannot be told.

    Lower in the picture is nearer. Upwards the height is taken to shrink as fast as any camera makes it, so that a
    distant car never seems small.
    """
    nearest = sorted(walkers, key=lambda box: abs(box[3] - row))[:9]
    heights = [(y1 - y0) * min(2, row / y1) if row > y1 else row - y0 for _, y0, _, y1 in nearest]
    return float(np.median(heights)) if len(heights) > 1 else 0


def unlikeness(first: Colour, second: Colour) -> float:
    """0 for the same colour, and 1 from `OTHER_COLOUR`."""
    return min(1, math.dist(first, second) / OTHER_COLOUR)


def _cost(track: Track, detection: Detection, time: float) -> float:
    seconds, box = time - track.last_seen, detection.box
    other_kind = track.votes.category != detection.change.category
    ratio = size_ratio(track.box, box)
    if track.missing != detection.missing or (other_kind and ratio > 3):
        return NO_MATCH
    looks = unlikeness(track.colour, detection.colour) + 0.6 * other_kind + 0.4 * math.log(ratio)
    if track.missing or seconds >= FAR_APART:
        return looks if iou(track.box, box) > 0.3 else NO_MATCH
    (x, y), (dx, dy) = centre(track.box), track.velocity or (0, 0)
    off_course = min(math.dist((x + dx * seconds, y + dy * seconds), centre(box)), 1.5 * math.dist((x, y), centre(box)))
    # In lengths of the thing. Until it has been seen twice it may be going anywhere, and a vehicle goes fast.
    pace = 0.4 if track.velocity else 2.0 if track.votes.category not in LIVING else 1.0
    reach = (0.3 + pace * min(seconds, 3) + 0.1 * math.hypot(dx, dy) * seconds / longer_side(box)) * longer_side(
        track.box
    )
    return looks + off_course / reach + 0.2 * track.misses
