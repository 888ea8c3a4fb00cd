"""MCCFormers' pointing game: does each sentence's attention peak on a change?"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from tabcap.results import PatchValues, Result
from tabcap_training.data.pairs import LabelledChange, Pair


def pointing_game(pairs: Sequence[Pair], results: Sequence[Result]) -> float | None:
    """The share of all boxed changes that some map points at, times 100; None if no change has a box.

    The paper does not say how sentences are matched with changes, so any sentence's map may find any change. A
    model with no map per sentence plays with its two whole maps.
    """
    found = [
        any(_points_at(grid, change, pair.size) for grid in _maps(result))
        for pair, result in zip(pairs, results, strict=True)
        for change in pair.changes
        if change.before or change.after
    ]
    return 100 * float(np.mean(found)) if found else None


def _maps(result: Result) -> list[PatchValues]:
    own = [grid for change in result.changes if (grid := dict(change).get("attention"))]
    return own or ([result.attention.before, result.attention.after] if result.changed and result.attention else [])


def _points_at(grid: PatchValues, change: LabelledChange, size: tuple[int, int]) -> bool:
    """The top pixel counts for a change with one box, and the top two for a change with a box in each image."""
    boxes = [part.box for part in (change.before, change.after) if part]
    enlarged = np.asarray(Image.fromarray(np.array(grid, np.float32)).resize(size, Image.Resampling.BILINEAR))
    ys, xs = np.unravel_index(np.argpartition(-enlarged, len(boxes), axis=None)[: len(boxes)], enlarged.shape)
    return any(((xs >= x0) & (xs < x1) & (ys >= y0) & (ys < y1)).any() for x0, y0, x1, y1 in boxes)
