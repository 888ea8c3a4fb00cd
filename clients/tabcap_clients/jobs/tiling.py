"""Looking at a large picture through overlapping tiles."""

import math

import numpy as np

OVERLAP = 0.25
FILL = 127
"""Both images get this grey where they must not count. A patch mask alone would leave the pixels in view of the
encoder, and the neighbouring patches would report them."""
HIDDEN_PATCH = 0.9  # the share of filled pixels from which a patch is also masked


def tile_starts(length: int, tile: int, overlap: float = OVERLAP) -> list[int]:
    """As few tiles as cover `length` with at least this overlap, spread evenly from edge to edge."""
    steps = math.ceil(max(0, length - tile) / (tile * (1 - overlap)) - 1e-9)
    return np.rint(np.linspace(0, max(0, length - tile), steps + 1)).astype(int).tolist()


def visible_patches(hidden: np.ndarray, grid: int) -> np.ndarray:
    """Which patches of a tile still show something, given its hidden pixels."""
    rows, columns = (np.linspace(0, length, grid + 1).astype(int) for length in hidden.shape)
    sums = np.add.reduceat(np.add.reduceat(hidden, rows[:-1], 0, np.int64), columns[:-1], 1)
    return sums / np.outer(np.diff(rows), np.diff(columns)).clip(1) < HIDDEN_PATCH
