"""Training of an outliner's footprints on single tiles. The rest of the model stays as it is."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tabcap.documents import Strict
from tabcap.errors import SetupError
from tabcap.spec import ModelSpec, OutlinerSpec
from tabcap_training.data.pairs import Pair
from tabcap_training.data.sources.footprints import UNSURE
from tabcap_training.models.footprints import CELLS, FootprintHead
from tabcap_training.models.outliner import Outliner
from tabcap_training.objectives.base import Example, Objective, Start, word_model

CORE = 0.3  # a thing's core begins at this share of its greatest depth …
DEEPEST_RIM = 5  # … or this many pixels in, whichever is less
UNLABELLED = 0.03  # the weight of ground on which a kind was not looked for, and is seldom there


class FootprintsConfig(Strict):
    kind: Literal["footprints"]
    kinds: tuple[str, ...] = ("building", "vehicle")
    """A tile's `domain` names the one of these that is labelled in it."""

    def build(self, start: Start) -> Objective:
        if not isinstance(start.origin().architecture, OutlinerSpec):
            raise SetupError("the footprints objective needs an outliner")
        return Footprinting(start, self.kinds)


class Footprinting(Objective):
    model: Outliner

    def __init__(self, start: Start, kinds: tuple[str, ...]) -> None:
        def with_footprints(spec: ModelSpec) -> ModelSpec:
            return spec.model_copy(update={"architecture": spec.architecture.model_copy(update={"footprints": kinds})})

        super().__init__(word_model(start, [], with_footprints), start.cache)
        self.kinds, self.side = kinds, CELLS * self.model.spec.grid
        self.model.requires_grad_(False)
        self.head.requires_grad_(True)
        self._labels: dict[str, np.ndarray] = {}

    @property
    def head(self) -> FootprintHead:
        head = self.model.get_submodule("pair_encoder.footprints")
        assert isinstance(head, FootprintHead)
        return head

    def learns_from(self, pair: Pair) -> bool:
        return pair.before == pair.after

    def forward(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        tiles = [pair for pair, _ in examples]
        patches, colours = self.head.laid_out(self.features([tile.after for tile in tiles]))
        labels = self._labels_of(tiles)
        # Cached features cannot be computed again for a mirrored tile, but their grid can be mirrored.
        rng = examples[0][1]
        if rng.random() < 0.5:
            patches, colours, labels = patches.transpose(1, 2), colours.transpose(2, 3), labels.transpose(3, 4)
        for axis in (1, 2):
            if rng.random() < 0.5:
                patches, colours, labels = patches.flip(axis), colours.flip(axis + 1), labels.flip(axis + 2)
        logits = self.head(patches, colours.contiguous(memory_format=torch.channels_last)).float().contiguous()
        shares, weights = labels.unbind(1)
        drawn = logits.sigmoid() * weights
        overlap, total = (drawn * shares).sum((0, 2, 3)), (drawn + shares * weights).sum((0, 2, 3))
        return {
            "cells": 6 * F.binary_cross_entropy_with_logits(logits, shares, weights),
            "dice": (1 - (2 * overlap + 1) / (total + 1)).mean(),
        }

    def validate(self, pairs: Sequence[Pair]) -> dict[str, float]:
        """The pixel F1 of each kind, and of the cores."""
        tallies: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        for first in range(0, len(pairs), 16):
            tiles = pairs[first : first + 16]
            logits = self.head(*self.head.laid_out(self.features([tile.after for tile in tiles])))
            shares, weights = self._labels_of(tiles).unbind(1)
            drawn, true = (logits > 0) & (weights > 0.5), (shares > 0.5) & (weights > 0.5)
            for index, name in enumerate((*self.kinds, "core")):
                own, wanted = drawn[:, index], true[:, index]
                tallies[f"{name}_f1"] += (2 * int((own & wanted).sum()), int(own.sum() + wanted.sum()))
        figures = {name: float(hits / count) for name, (hits, count) in tallies.items() if count}
        return figures | {"quality": float(np.mean(list(figures.values())))}

    def _labels_of(self, tiles: Sequence[Pair]) -> Tensor:
        for tile in tiles:
            if tile.after not in self._labels:
                self._labels[tile.after] = footprint_labels(tile, self.kinds, self.side)
        levels = np.stack([self._labels[tile.after] for tile in tiles])
        return torch.as_tensor(levels, device=self.model.mean.device) / 255


def footprint_labels(tile: Pair, kinds: tuple[str, ...], side: int) -> np.ndarray:
    """[2, kinds + 1, side, side], to 255: each cell's share of each kind and of a core; and how far that is known."""
    shares, weights = labels = np.zeros((2, len(kinds) + 1, *tile.size[::-1]), np.float32)
    weights[:] = np.array([1 if kind == tile.domain else UNLABELLED for kind in kinds] + [1])[:, None, None]
    masks = [(change.object, change.after.pixels(tile.size)) for change in tile.changes if change.after]
    unsure = np.any([np.zeros(shares.shape[1:]), *(mask for noun, mask in masks if noun == UNSURE)], axis=0)
    near_unsure = cv2.dilate(unsure.astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
    for noun, mask in masks:
        if noun in kinds:
            inside = mask > 0
            depth = cv2.distanceTransform(np.ascontiguousarray(mask), cv2.DIST_L2, 3)
            # What is labelled in the middle of an unsure box is all core.
            rim = 0 if near_unsure[inside].any() else np.clip(CORE * depth.max(), 1, DEEPEST_RIM)
            shares[kinds.index(noun), inside] = 1
            shares[-1, depth > rim] = 1
            weights[:, inside] = 1
    weights[-1, ~shares.any(axis=0)] = 0.6
    weights[:, unsure] = 0
    planes = [cv2.resize(plane, (side, side), interpolation=cv2.INTER_AREA) for plane in np.concatenate(labels)]
    return (255 * np.array(planes)).round().astype(np.uint8).reshape(2, -1, side, side)
