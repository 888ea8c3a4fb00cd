"""Yardsticks that a model must beat: distances between the two images that nothing was trained for.

Each gets the setting and the threshold that suit the scored pairs best, which favours it.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from tabcap.images import read_pair, resize
from tabcap_training.evaluation.cases import Case

SIDE = 112
_BLURS, _PERCENTILES = (1, 2, 4), (50, 90, 99, 99.8)
_LEVELS = np.geomspace(0.02, 4, 100)

Baseline = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Two images → a map of their distance for each setting, [settings, SIDE, SIDE]."""


def pixel_difference(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The blurred difference of the two images, each scaled to zero mean and unit spread."""
    images = [resize(image, SIDE).astype(np.float32) for image in (before, after)]
    first, second = ((image - image.mean((0, 1))) / (image.std((0, 1)) + 1) for image in images)
    return np.array([np.abs(cv2.GaussianBlur(first - second, (0, 0), blur)).mean(axis=2) for blur in _BLURS])


def feature_distance(source: str = "facebook/dinov2-small", size: int = 224, blocks: int = 9) -> Baseline:
    """The cosine distance, patch by patch, between the features that the bundled model starts from."""
    import torch

    from tabcap.spec import NORMALIZATIONS, Backbone
    from tabcap_training.models.dinov2 import Dinov2

    grid = size // 14
    backbone = Dinov2(Backbone(source=source, blocks=blocks), 14, grid).eval()
    mean, std = (np.array(NORMALIZATIONS["imagenet"][name]) for name in ("mean", "std"))

    def distance(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        pixels = (np.stack([resize(image, size) for image in (before, after)]) / 255 - mean) / std
        first, second = backbone(torch.from_numpy(pixels).float().permute(0, 3, 1, 2))
        apart = 1 - torch.cosine_similarity(first, second, dim=-1)
        return cv2.resize(apart.reshape(grid, grid).numpy(), (SIDE, SIDE))[None]

    return distance


@dataclass(frozen=True)
class Reading:
    """What is kept of a baseline's maps for one pair."""

    percentiles: np.ndarray
    pixel_counts: np.ndarray
    """[3, settings × levels]: as `location.pixel_counts`, with all that is above each level taken for outlined."""

    @classmethod
    def of(cls, baseline: Baseline, case: Case) -> Self:
        maps = baseline(*read_pair(case.pair.before, case.pair.after))
        labelled = cv2.resize(case.mask().astype(np.float32), (SIDE, SIDE), interpolation=cv2.INTER_AREA)
        edges = np.append(_LEVELS, np.inf)

        def above(weights: np.ndarray | None) -> np.ndarray:
            return np.concatenate([np.histogram(m, edges, weights=weights)[0][::-1].cumsum() for m in maps])

        counts = np.stack(np.broadcast_arrays(above(labelled), above(None), labelled.sum()))
        return cls(np.percentile(maps, _PERCENTILES, axis=(1, 2)).ravel(), counts * np.prod(case.pair.size) / SIDE**2)


def best_balanced_accuracy(values: Sequence[np.ndarray], changed: Sequence[bool]) -> float | None:
    table, labels = np.array(values), np.array(changed)
    if labels.all() or not labels.any():
        return None
    cuts = itertools.chain.from_iterable((column > cut for cut in np.unique(column)) for column in table.T)
    return max(float(said[labels].mean() + (~said[~labels]).mean()) / 2 for said in cuts)


def best_f1(counts: Sequence[np.ndarray]) -> float | None:
    """Over the pixels of all pairs together, from each pair's counts; None if no pixel is labelled."""
    if not counts:
        return None
    both, outlined, labelled = np.sum(counts, axis=0)
    return float(np.max(2 * both / (outlined + labelled))) if np.any(labelled) else None
