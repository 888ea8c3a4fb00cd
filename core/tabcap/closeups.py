"""What the namer is shown of a change, and how names are put to it. Training and serving share both."""

import numpy as np
from PIL import Image

from tabcap.categories import Viewpoint
from tabcap.spec.rules import CloseupRules
from tabcap.wording import one

Window = tuple[float, float, float, float]
"""x0, y0, x1, y1 as shares of the image."""

WHOLE: Window = (0, 0, 1, 1)

_PHRASINGS: dict[Viewpoint, tuple[str, ...]] = {
    "cameras": ("a photo of {}", "{}"),
    "land": ("an aerial photo of {}", "a satellite image of {}"),
}


def phrasings(noun: str, view: Viewpoint) -> list[str]:
    return [phrasing.format(one(noun.replace("_", " "))) for phrasing in _PHRASINGS[view]]


def window_around(region: np.ndarray, size: tuple[int, int], rules: CloseupRules) -> Window:
    """Around the cells of a mask, and square in an image of this width and height as far as its edges allow."""
    cells, extent = np.argwhere(region)[:, ::-1], np.array(size, float)
    low, high = cells.min(axis=0) / region.shape[::-1], (cells.max(axis=0) + 1) / region.shape[::-1]
    sides = np.minimum(1, max(rules.margin * ((high - low) * extent).max(), rules.smallest * extent.max()) / extent)
    start = np.clip((low + high - sides) / 2, 0, 1 - sides)
    x0, y0, x1, y1 = np.clip([*start, *(start + sides)], 0, 1).tolist()
    return x0, y0, x1, y1


def closeup(pixels: np.ndarray, window: Window, side: int) -> np.ndarray:
    return _cut(pixels, window, side, Image.Resampling.BICUBIC)


def closeup_map(region: np.ndarray, window: Window, grid: int) -> np.ndarray:
    """The share of each of a close-up's patches that the region covers, rows first."""
    return _cut(region.astype(np.float32), window, grid, Image.Resampling.BOX).ravel()


def _cut(values: np.ndarray, window: Window, side: int, resampling: Image.Resampling) -> np.ndarray:
    height, width = values.shape[:2]
    box = window[0] * width, window[1] * height, window[2] * width, window[3] * height
    return np.asarray(Image.fromarray(values).resize((side, side), resampling, box))
