"""A labelled change on the patch grid."""

from functools import lru_cache

import cv2
import numpy as np
from PIL import Image

from tabcap.results import Box
from tabcap_training.data.pairs import LabelledChange, Pair, Part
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
    """The attention that a model should pay to covers [..., 2, grid, grid], as maps [..., 2, N].

    A patch counts fully once it is half covered, so that a thin figure is not drowned by a lorry.
    """
    weights = np.minimum(1, 2 * shares).reshape(*shares.shape[:-2], -1)
    total = weights.sum(-1, keepdims=True)
    return np.concatenate([total == 0, weights / np.maximum(total, 1e-9)], axis=-1, dtype=np.float32)


def paper_map(pair: Pair, size: int, patch: int) -> np.ndarray:
    """The TAB paper's true maps [2, N]: a 1 on the patch of each box, or on CLS for an image that has no box."""
    target = np.zeros((2, (size // patch) ** 2 + 1), np.float32)
    for side, parts in enumerate(([c.before for c in pair.changes], [c.after for c in pair.changes])):
        target[side, [1 + target_patch(part.box, pair.size, size, patch) for part in parts if part] or 0] = 1
    return target


@lru_cache(maxsize=2**17)
def target_patch(box: Box, original: tuple[int, int], size: int, patch: int) -> int:
    """The patch that overlaps the box most, by the authors' rule: on the resized mask, and the first among equals."""
    mask = np.asarray(Image.fromarray(Part(box=box).pixels(original)).resize((size, size), Image.Resampling.BICUBIC))
    grid, cells = size // patch, []
    for axis in (1, 0):  # the row, then the column
        covered = np.flatnonzero(mask.any(axis=axis))
        if not len(covered):  # the box vanished in the resize
            covered = np.array([max(0, box[axis] + box[axis + 2]) * size // (2 * original[axis])])
        candidates = np.arange(covered[0] // patch, covered[-1] // patch + 1)
        overlaps = np.minimum(covered[-1], (candidates + 1) * patch) - np.maximum(covered[0], candidates * patch)
        cells.append((candidates.clip(max=grid - 1), overlaps))
    (rows, heights), (columns, widths) = cells
    row, column = np.unravel_index(np.outer(heights, widths).argmax(), (len(rows), len(columns)))
    return int(rows[row] * grid + columns[column])
