"""The map that the first stroke of the brush starts from."""

import numpy as np
from PIL import Image, ImageDraw

from tabcap import Result
from tabcap.edits import touched_patches
from tabcap.results import Outline

FAINT = 0.1  # of a change's strongest patch
CELLS = 8  # along a patch, when an outline is drawn


def starting_map(result: Result, side: str) -> list[float]:
    """Weights from 0 to 1, rows first, that ask for the same changes as the model's own map of that image.

    A painted map replaces the model's, and the model's gives a sure change many times the attention of a fair one. So
    each change is weighed against its own strongest patch, and none is lost for being faint beside another.
    """
    attention = np.array(getattr(result.attention, side))
    grid = len(attention)
    parts = [attention] if attention.sum() >= 0.5 else []  # a map that rests on CLS is noise
    for change in result.changes:
        if box := getattr(change, f"{side}_box"):
            shares = _covered(change.outline, result.size, grid) if change.outline else attention
            parts.append(shares * touched_patches(box, grid, result.size))
    weights = np.zeros((grid, grid))
    for part in filter(np.any, parts):
        weights = np.maximum(weights, part / part.max())
    return list(np.where(weights < FAINT, 0, weights).ravel().tolist())


def _covered(outline: Outline, size: tuple[int, int], grid: int) -> np.ndarray:
    """The share of each patch that lies inside."""
    side = grid * CELLS
    mask = Image.new("F", (side, side))
    for polygon in outline:
        for number, ring in enumerate(polygon):
            corners = np.array(ring) / size * side
            corners -= 1e-6 * np.sign(corners - corners.mean(axis=0))  # or a far edge would fill the cells beyond it
            ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), fill=0 if number else 1)
    return np.asarray(mask.reduce(CELLS))
