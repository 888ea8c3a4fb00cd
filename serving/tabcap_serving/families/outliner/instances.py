"""From the logits of a mask and of its inner borders to a numbered instance in each cell."""

import cv2
import numpy as np

FINER = 2  # instances are drawn on a grid this much finer than the masks, whose logits say where in a cell an edge lies
_NEIGHBOURS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def enlarged(values: np.ndarray, side: int) -> np.ndarray:
    return cv2.resize(values, (side, side), interpolation=cv2.INTER_LINEAR)


def number_instances(changed: np.ndarray, border: np.ndarray, kinds: np.ndarray, smallest: int) -> np.ndarray:
    """Numbers from 1, and 0 outside `changed`. Cells of different `kinds`, or with a border between them, are apart.

    What lies within the borders seeds the instances, which then grow over the rest.
    """
    numbers = np.zeros(changed.shape, np.uint16)
    for kind in np.unique(kinds[changed]):
        _add_components(numbers, changed & ~border & (kinds == kind), 2 * smallest)
    while (reached := np.where(changed & (numbers == 0), cv2.dilate(numbers, _NEIGHBOURS), 0)).any():
        numbers += reached
    _add_components(numbers, changed & (numbers == 0), smallest)
    return numbers


def each_instance(numbers: np.ndarray) -> list[np.ndarray]:
    return [numbers == number for number in range(1, int(numbers.max()) + 1)]


def on_patches(cells: np.ndarray, grid: int) -> np.ndarray:
    """The share of each patch that the true cells cover, rows first."""
    return cv2.resize(cells.astype(np.float32), (grid, grid), interpolation=cv2.INTER_AREA).ravel()


def on_cells(patches: np.ndarray, side: int) -> np.ndarray:
    """Booleans [patches] as [side, side]."""
    grid = round(len(patches) ** 0.5)
    return patches.reshape(grid, grid).repeat(side // grid, 0).repeat(side // grid, 1)


def _add_components(numbers: np.ndarray, cells: np.ndarray, smallest: int) -> None:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(cells.astype(np.uint8), connectivity=4)
    kept = np.append(False, stats[1:, cv2.CC_STAT_AREA] >= smallest)
    numbers += (kept * (numbers.max() + kept.cumsum()))[labels].astype(np.uint16)
