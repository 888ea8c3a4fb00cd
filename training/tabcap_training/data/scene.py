"""A scene is a few views of one place. Any two make a pair, whose labels follow from what each view shows."""

from dataclasses import dataclass, field

import numpy as np

from tabcap_training.data.pairs import LabelledChange, Part

VIEWS = 4
SMALLEST = 0.001  # the share of the image below which an object is too small to count
CLEAR = 0.003  # a changed pair has at least one change this large
STILL, MOVED = 0.85, 0.6  # overlaps of an object with itself; between them, people would disagree


@dataclass(frozen=True)
class Thing:
    name: str
    mask: np.ndarray


@dataclass
class View:
    pixels: np.ndarray
    things: dict[int, Thing] = field(default_factory=dict)  # one key is one object in every view


@dataclass(frozen=True)
class Scene:
    origin: str
    views: list[View]


def changes_between(before: View, after: View) -> tuple[LabelledChange, ...] | None:
    """None where the answer is debatable, so that the pair is left out."""
    first, second = (
        {key: thing for key, thing in view.things.items() if thing.mask.mean() >= SMALLEST} for view in (before, after)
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
                before=Part.from_mask(old.mask) if old else None,
                after=Part.from_mask(new.mask) if new else None,
            )
        )
    return None if changes and largest < CLEAR else tuple(changes)
