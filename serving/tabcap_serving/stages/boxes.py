"""From patches of the attention's grid to boxes in an image."""

import cv2
import numpy as np

from tabcap.results import Box


def strongest_region(attention: np.ndarray, grid: int) -> np.ndarray:
    """For checkpoints without regions: the patches [2, grid, grid] around the strongest one of maps [2, N]."""
    maps = attention[:, 1:].reshape(2, grid, grid)
    side, row, column = np.unravel_index(maps.argmax(), maps.shape)
    _, labels = cv2.connectedComponents((maps[side] >= maps.max() / 2).astype(np.uint8))
    region = np.zeros(maps.shape, bool)
    region[side] = labels == labels[row, column]
    return region


def patch_box(patches: np.ndarray, size: tuple[int, int]) -> Box | None:
    """The box, in an image of this width and height, around the true cells of a grid."""
    rows, columns = np.nonzero(patches)
    if not len(rows):
        return None
    x, y = size[0] / patches.shape[1], size[1] / patches.shape[0]
    x0, y0 = min(round(columns.min() * x), size[0] - 1), min(round(rows.min() * y), size[1] - 1)
    return x0, y0, max(x0 + 1, round((columns.max() + 1) * x)), max(y0 + 1, round((rows.max() + 1) * y))


def box_share(cells: np.ndarray) -> float:
    """The area of the box around a grid's cells that are not zero, as a share of the grid."""
    _, _, width, height = cv2.boundingRect((cells != 0).view(np.uint8))
    return width * height / cells.size
