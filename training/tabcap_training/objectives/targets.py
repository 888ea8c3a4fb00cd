"""What the grounded objective teaches about one pair: where to look, and what to say for each way of looking."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from tabcap_training.data.geometry import cover, fact, focus_map
from tabcap_training.data.pairs import Pair
from tabcap_training.data.wording import NO_CHANGE, REVERSED, Fact, describe

FINE = 4  # centres are measured on a grid this much finer than the patches


@dataclass(frozen=True)
class GroundTruth:
    nouns: tuple[str, ...]
    events: tuple[str, ...]
    covers: np.ndarray  # [changes, 2, grid, grid]
    centres: np.ndarray  # [changes, 2, 2]: x and y in each image, as shares

    @classmethod
    def of(cls, pair: Pair, grid: int) -> Self:
        fine = np.array([cover(change, pair.size, FINE * grid) for change in pair.changes], np.float32)
        parts = [fact("", "", np.stack([shares, shares])) for shares in fine.reshape(-1, FINE * grid, FINE * grid)]
        return cls(
            tuple(change.object for change in pair.changes),
            tuple(change.event for change in pair.changes),
            fine.reshape(-1, 2, grid, FINE, grid, FINE).mean(axis=(3, 5)),
            np.array([(part.x, part.y) for part in parts], np.float32).reshape(-1, 2, 2),
        )

    def reversed(self) -> Self:
        events = tuple(REVERSED.get(event, event) for event in self.events)
        return replace(self, events=events, covers=self.covers[:, ::-1], centres=self.centres[:, ::-1])

    def mirrored(self, axes: tuple[int, ...]) -> Self:
        centres = np.where([-1 in axes, -2 in axes], 1 - self.centres, self.centres)
        return replace(self, covers=np.flip(self.covers, axes), centres=centres)

    def caption(self) -> str:
        areas = self.covers.mean(axis=(2, 3))
        sides = (areas[:, 1] > 0).astype(int)
        return describe(
            [Fact(self.nouns[i], self.events[i], areas[i, s] + 1e-9, *self.centres[i, s]) for i, s in enumerate(sides)]
        )

    def attention(self) -> np.ndarray:
        return focus_map(self.covers.sum(axis=0))

    def region(self, rng: np.random.Generator) -> "GroundTruth":
        """One region as serving might pass it: a change, often with those that touch it, on one side or both."""
        first, alone = rng.integers(len(self.nouns)), rng.random() < 0.4
        sides = np.flatnonzero(self.covers[first].any(axis=(1, 2)))
        if len(sides) == 2 and self.events[first] == "moved" and rng.random() < 0.25:
            sides = sides[[rng.integers(2)]]
        members = np.zeros(self.covers.shape[:2], bool)
        for side in () if alone else sides:
            solid = self.covers[:, side] > 0.1
            _, labels = cv2.connectedComponents(solid.any(axis=0).astype(np.uint8), connectivity=4)
            members[:, side] = (solid & np.isin(labels, labels[solid[first]])).any(axis=(1, 2))
        members[first, sides] = True
        return self._only(members)

    def some(self, rng: np.random.Generator) -> "GroundTruth":
        """A few of the changes, as a patch mask leaves them."""
        members = np.zeros(self.covers.shape[:2], bool)
        members[rng.permutation(len(members))[: rng.integers(2, 4)]] = True
        return self._only(members)

    def _only(self, members: np.ndarray) -> "GroundTruth":
        covers = self.covers * members[..., None, None]
        shown = covers.any(axis=(2, 3))
        kept = np.flatnonzero(shown.any(axis=1))
        # Seen from one side alone, a move is a departure or an arrival.
        events = [
            ("disappeared" if shown[i, 0] else "appeared")
            if self.events[i] == "moved" and not shown[i].all()
            else self.events[i]
            for i in kept
        ]
        return GroundTruth(tuple(self.nouns[i] for i in kept), tuple(events), covers[kept], self.centres[kept])


@dataclass(frozen=True)
class Reading:
    """Maps [2, N] to read a pair through, and what should come out."""

    attention: np.ndarray
    caption: str


def draw_readings(
    truth: GroundTruth, captions: tuple[str, ...], own: np.ndarray, regions: int, rng: np.random.Generator
) -> list[Reading]:
    """The whole maps, the model's `own` or the true ones, then some regions.

    Below half the mass the sentence is always "no change", so that the caption and the score agree.
    """
    found = own[:, 0].min() < 0.5
    if not truth.nouns:
        return [Reading(own if not found and rng.random() < 0.8 else truth.attention(), NO_CHANGE)]
    whole = str(rng.choice(captions)) if captions else truth.caption()
    readings = [Reading(own if found and rng.random() < 0.8 else truth.attention(), whole)]
    for index in range(min(regions, len(truth.nouns))):
        region = truth if captions else truth.region(rng) if index < 2 else truth.some(rng)
        reading = Reading(region.attention(), whole if captions else region.caption())
        if rng.random() < 0.6:  # the model's own weights within the region, as serving passes them
            weights = (own + 1e-12) * (reading.attention > 0)
            reading = replace(reading, attention=weights / weights.sum(-1, keepdims=True))
        if rng.random() < 0.2:
            mass = rng.uniform(0.1, 0.9)
            faint = mass * reading.attention + (1 - mass) * np.eye(1, own.shape[-1], dtype=np.float32)
            reading = Reading(faint, reading.caption if mass >= 0.5 else NO_CHANGE)
        readings.append(reading)
    return readings
