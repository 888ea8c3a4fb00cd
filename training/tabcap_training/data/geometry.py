"""A labelled change on the patch grid."""

import cv2
import numpy as np

from tabcap_training.data.pairs import LabelledChange, Pair
from tabcap_training.data.wording import Fact


def cover(change: LabelledChange, size: tuple[int, int], grid: int) -> np.ndarray:
    """The share of each patch that the changed object covers, in the before and the after image: [2, grid, grid]."""
    shares = np.zeros((2, grid, grid), np.float32)
    for side, part in enumerate((change.before, change.after)):
        if part is not None:
            shares[side] = cv2.resize(part.pixels(size).astype(np.float32), (grid, grid), interpolation=cv2.INTER_AREA)
    return shares


def fact(noun: str, event: str, shares: np.ndarray) -> Fact:
    shown = shares[1] if shares[1].any() else shares[0]
    total = float(shown.sum())
    if not total:
        return Fact(noun, event, 1e-9, 0.5, 0.5)
    centres = (np.arange(len(shown)) + 0.5) / len(shown)
    x, y = float(shown.sum(0) @ centres), float(shown.sum(1) @ centres)
    return Fact(noun, event, total / shown.size, x / total, y / total)


def facts(pair: Pair, grid: int = 32) -> list[Fact]:
    return [fact(change.object, change.event, cover(change, pair.size, grid)) for change in pair.changes]


def focus_map(shares: np.ndarray) -> np.ndarray:
    """The attention that the compact model should pay to covers [..., 2, grid, grid], as maps [..., 2, N].

    A patch counts fully once it is half covered, so that a thin figure is not drowned by a lorry.
    """
    weights = np.minimum(1, 2 * shares).reshape(*shares.shape[:-2], -1)
    total = weights.sum(-1, keepdims=True)
    return np.concatenate([total == 0, weights / np.maximum(total, 1e-9)], axis=-1, dtype=np.float32)
