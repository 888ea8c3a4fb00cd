"""What the grounded objective teaches about one pair: where to look, and what to say for each way of looking."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from tabcap_training.data.geometry import cover, fact, focus_map
from tabcap_training.data.pairs import Pair
from tabcap_training.data.wording import NO_CHANGE, REVERSED, describe


@dataclass(frozen=True)
class Truth:
    nouns: tuple[str, ...]
    events: tuple[str, ...]
    covers: np.ndarray  # [changes, 2, grid, grid]

    @classmethod
    def of(cls, pair: Pair, grid: int) -> Self:
        covers = np.array([cover(change, pair.size, grid) for change in pair.changes], np.float32)
        nouns, events = (tuple(getattr(change, key) for change in pair.changes) for key in ("object", "event"))
        return cls(nouns, events, covers.reshape(-1, 2, grid, grid))

    def reversed(self) -> Self:
        return replace(self, events=tuple(REVERSED.get(e, e) for e in self.events), covers=self.covers[:, ::-1])

    def mirrored(self, axes: tuple[int, ...]) -> Self:
        return replace(self, covers=np.flip(self.covers, axes))

    def caption(self) -> str:
        return describe([fact(*change) for change in zip(self.nouns, self.events, self.covers, strict=True)])

    def attention(self) -> np.ndarray:
        return focus_map(self.covers.sum(axis=0))

    def centres(self) -> np.ndarray:
        """x and y of all that changed in each image, as shares; NaN for an image that shows none of it."""
        sides = [
            fact("", "", shares[None].repeat(2, 0)) if shares.any() else None for shares in self.covers.sum(axis=0)
        ]
        return np.array([(side.x, side.y) if side else (np.nan, np.nan) for side in sides], np.float32)

    def region(self, rng: np.random.Generator) -> "Truth":
        """One region as serving might pass it: a change and those that touch it, on one side or, for a move, both."""
        first = rng.integers(len(self.nouns))
        sides = np.flatnonzero(self.covers[first].any(axis=(1, 2)))
        if len(sides) == 2 and self.events[first] == "moved" and rng.random() < 0.25:
            sides = sides[[rng.integers(2)]]
        covers = np.zeros_like(self.covers)
        for side in sides:
            solid = self.covers[:, side] > 0.1
            _, labels = cv2.connectedComponents(solid.any(axis=0).astype(np.uint8), connectivity=4)
            members = (solid & np.isin(labels, labels[solid[first]])).any(axis=(1, 2))
            members[first] = True
            covers[members, side] = self.covers[members, side]
        shown = covers.any(axis=(2, 3))
        kept = np.flatnonzero(shown.any(axis=1))
        # Seen from one side alone, a move is a departure or an arrival.
        events = [
            ("disappeared" if shown[i, 0] else "appeared")
            if self.events[i] == "moved" and not shown[i].all()
            else self.events[i]
            for i in kept
        ]
        return Truth(tuple(self.nouns[i] for i in kept), tuple(events), covers[kept])


@dataclass(frozen=True)
class Reading:
    """Maps [2, N] to read a pair through, and what should come out."""

    attention: np.ndarray
    caption: str
    centres: np.ndarray


def draw_readings(
    truth: Truth, captions: tuple[str, ...], own: np.ndarray, regions: int, rng: np.random.Generator
) -> list[Reading]:
    """The whole maps, the model's `own` or the true ones, then some regions.

    Below half the mass the sentence is always "no change", so that the caption and the score agree.
    """
    found = own[:, 0].min() < 0.5
    if not truth.nouns:
        return [Reading(own if not found and rng.random() < 0.8 else truth.attention(), NO_CHANGE, truth.centres())]
    whole = str(rng.choice(captions)) if captions else truth.caption()
    readings = [Reading(own if found and rng.random() < 0.8 else truth.attention(), whole, truth.centres())]
    for _ in range(min(regions, len(truth.nouns))):
        region = truth if captions else truth.region(rng)
        reading = Reading(region.attention(), whole if captions else region.caption(), region.centres())
        if rng.random() < 0.6:  # the model's own weights within the region, as serving passes them
            weights = (own + 1e-12) * (reading.attention > 0)
            reading = replace(reading, attention=weights / weights.sum(-1, keepdims=True))
        if rng.random() < 0.2:
            mass = rng.uniform(0.1, 0.9)
            faint = mass * reading.attention + (1 - mass) * np.eye(1, own.shape[-1], dtype=np.float32)
            reading = Reading(
                faint, reading.caption if mass >= 0.5 else NO_CHANGE, np.full_like(reading.centres, np.nan)
            )
        readings.append(reading)
    return readings
