"""A thing's colour, read through its map. It is said only where the namer is sure and the pixels agree."""

import cv2
import numpy as np

from tabcap.categories import COLOURS
from tabcap.spec.rules import ColourRules

SIDE = 128  # pixels at which a picture's colours are judged
BANNER = 14  # of those rows, at the top and the bottom, may hold a coloured clock or logo


def colour_of(chances: np.ndarray, picture: np.ndarray, cells: np.ndarray, rules: ColourRules) -> str | None:
    """`chances` are the namer's for each of `COLOURS`, and `cells` the thing's mask over the picture."""
    name = COLOURS[int(chances.argmax())]
    if chances.max() < rules.sure:
        return None
    small = cv2.resize(picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA)[BANNER:-BANNER]
    if np.median(small.max(axis=-1)) < rules.darkest or colourfulness(small) < rules.least_colourful:
        return None
    inside = cv2.resize(cells.astype(np.uint8), picture.shape[1::-1], interpolation=cv2.INTER_NEAREST) > 0
    share = _could_be(name, picture[inside]).mean()
    return name if share >= rules.neutral_shares.get(name, rules.hue_share) else None


def upper_half(cells: np.ndarray) -> np.ndarray:
    """A person is said to be in the colour of their top, not of their jeans."""
    rows = np.flatnonzero(cells.any(axis=1))
    return cells & (np.arange(len(cells)) <= rows[len(rows) // 2])[:, None]


def colourfulness(picture: np.ndarray) -> float:
    """How far its most colourful pixels lie from the one tint that an infrared picture may have, in grey levels."""
    pixels = picture.reshape(-1, 3).astype(np.float64)
    brightness = np.vander(pixels.mean(axis=1) / 255, 3)
    tint = brightness @ np.linalg.lstsq(brightness, pixels, rcond=None)[0]
    return float(np.quantile(np.ptp(pixels - tint, axis=1), 0.99))


def _could_be(name: str, pixels: np.ndarray) -> np.ndarray:
    """Which pixels [count, 3] a person might call so. The ranges overlap, since light shifts a colour."""
    hue, saturation, value = cv2.cvtColor(pixels[None].astype(np.float32) / 255, cv2.COLOR_RGB2HSV)[0].T
    vivid = (saturation > 0.25) & (saturation * value > 0.08)
    pale = saturation < 0.25

    def hues(first: int, last: int) -> np.ndarray:
        return vivid & ((hue - first) % 360 <= (last - first) % 360)

    return {
        "black": value < 0.25,
        "white": pale & (value > 0.7),
        "grey": pale & (value > 0.25) & (value < 0.8),
        "red": hues(335, 15),
        "orange": hues(10, 40) & (value > 0.55),
        "yellow": hues(38, 70) & (value > 0.45),
        "green": hues(65, 180),
        "blue": hues(185, 255) & (saturation > 0.33),
        "purple": hues(255, 320),
        "pink": hues(305, 5) & (value > 0.55),
        "brown": hues(5, 45) & (value < 0.7),
    }[name]
