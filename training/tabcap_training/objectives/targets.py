"""What the grounded objective teaches about one pair: where to look, and what to say for each way of looking."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from tabcap_training.data.geometry import cover, fact, focus_map
from tabcap_training.data.pairs import Pair
from tabcap_training.data.wording import REVERSED, describe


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
