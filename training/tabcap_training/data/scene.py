"""A scene is a few views of one place. Any two make a pair, whose labels follow from what each view shows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations

import cv2
import numpy as np

from tabcap.categories import lead
from tabcap_training.data.pairs import LabelledChange, Part

VIEWS = 4
CLEAR = 0.003  # a changed pair has at least one change of this share of the image; a third of it does not count at all
STILL, MOVED = 0.85, 0.6  # overlaps of an object with itself; between them, people would disagree
SMALLEST_PARCEL = 16  # pixels


@dataclass(frozen=True)
class Thing:
    name: str
    mask: np.ndarray


@dataclass(frozen=True)
class Parcel:
    """A piece of land. It has changed between two views that differ in its cover or its `state`."""

    cover: str  # empty where it is not known
    mask: np.ndarray
    state: int = 0


@dataclass
class View:
    pixels: np.ndarray
    things: dict[int, Thing] = field(default_factory=dict)  # one key is one object in every view
    parcels: dict[int, Parcel] = field(default_factory=dict)  # every view has them all
    warp: np.ndarray | None = None
    """How the camera had shaken: an affine matrix that `pixels` has been through, and the masks have not."""

    def part(self, mask: np.ndarray) -> Part:
        if self.warp is not None:
            shown = cv2.warpAffine(mask.astype(np.uint8), self.warp, mask.shape[::-1], flags=cv2.INTER_NEAREST)
            mask = shown if shown.any() else mask
        return Part.from_mask(mask)


@dataclass(frozen=True)
class Scene:
    origin: str
    views: list[View]
    clear: float = CLEAR
    disturbance: tuple[float, float, float] = (0.25, 0.35, 0.4)
    """The odds that its views are relit and degraded slightly, moderately and strongly."""

    def pairs(self, rng: np.random.Generator) -> Iterator[tuple[int, int, tuple[LabelledChange, ...] | None]]:
        """Each two views in a random order, with their changes. A lone view meets itself, and lists its things."""
        if len(self.views) == 1:
            yield 0, 0, changes_between(View(self.views[0].pixels), self.views[0], self.clear)
        for indices in combinations(range(len(self.views)), 2):
            first, second = rng.permutation(indices)
            yield first, second, changes_between(self.views[first], self.views[second], self.clear)


def changes_between(before: View, after: View, clear: float = CLEAR) -> tuple[LabelledChange, ...] | None:
    """None where the answer is debatable, so that the pair is left out."""
    first, second = (
        {key: thing for key, thing in view.things.items() if thing.mask.mean() >= clear / 3} for view in (before, after)
    )
    changes, largest = [], 0.0
    for key in sorted(first.keys() | second.keys()):
        old, new = first.get(key), second.get(key)
        if old and new:
            overlap = (old.mask & new.mask).sum() / (old.mask | new.mask).sum()
            if overlap >= STILL:
                continue
            if overlap > MOVED:
                return None
        largest = max(largest, *(thing.mask.mean() for thing in (old, new) if thing))
        changes.append(
            LabelledChange(
                event="moved" if old and new else "disappeared" if old else "appeared",
                object=(new or first[key]).name,
                before=before.part(old.mask) if old else None,
                after=after.part(new.mask) if new else None,
            )
        )
    land = 0.0
    for key, was in before.parcels.items():
        now = after.parcels[key]
        if (was.cover, was.state) != (now.cover, now.state) and np.count_nonzero(was.mask) >= SMALLEST_PARCEL:
            land += was.mask.mean()
            cover, event = lead(was.cover, now.cover)
            parts = {"before": before.part(was.mask), "after": after.part(now.mask)}
            changes.append(
                LabelledChange(event=event, object=cover, before_object=was.cover, after_object=now.cover, **parts)
            )
    return None if changes and max(largest, land) < clear else tuple(changes)
