"""From a sensor's counts, reflectance or degrees to the 256 tones that a model sees."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from tabcap.errors import InputError
from tabcap.images.picture import Picture, strips

BIT_DEPTHS = (8, 10, 11, 12, 14, 16)
FILLS = (0, -9999, -32768, -32767, 65535)  # what borders are filled with, in files that declare no no-data value
FILL_BEYOND = 1e30
SAMPLE_PIXELS = 2**16


@dataclass(frozen=True)
class Stretch:
    """The values that become black and white. All bands share them, so that colours keep their balance."""

    low: float
    high: float

    @classmethod
    def fit(cls, pictures: Iterable[Picture]) -> Self | None:
        """One stretch for all the deep pictures, if there are any: one for each would invent change.

        Values that fill half of a usual scale keep that scale, and so the look of their 8-bit twin. Others, such as
        a thermal camera's, are spread over the tones. Only a sample of each picture is held.
        """
        samples = [(picture.name, _sample(picture)) for picture in pictures if picture.is_deep]
        if not samples:
            return None
        values = np.concatenate([sample for _, sample in samples])
        low, high = _range(values)
        if values.dtype.kind != "f":
            top = next((2**bits for bits in BIT_DEPTHS if high < 2**bits), math.inf)
            if low >= 0 and (top == 256 or high - low >= top / 2):
                return cls(0, 255 * top / 256)
            spare = max(0, 255 - (high - low)) / 2  # over one tone a count, a flat scene's noise would be a picture
            return cls(low - spare, high + spare)
        for top in (1, 255):
            if low >= 0 and high <= top and (high - low >= top / 2 or (low == high and top == 1)):
                return cls(0, top)
        if low == high:
            raise InputError(
                f"{samples[0][0]} holds nothing but {low:g}, which could be any tone; give floats from 0 to 1",
                "unreadable_image",
            )
        return cls(low, high)

    def tones(self, values: np.ndarray) -> np.ndarray:
        tones, gain = np.empty(values.shape, np.uint8), 255 / (self.high - self.low)
        # Counts are cut as a shift of their bits would cut them; floats are rounded.
        rounding = 0.5 if values.dtype.kind == "f" else 0
        for rows in strips(values.shape[1], len(values)):
            levels = values[rows].astype(np.result_type(values, np.float32))
            with np.errstate(over="ignore", invalid="ignore"):
                levels -= self.low - rounding / gain
                levels *= gain
            tones[rows] = np.fmin(np.fmax(levels, 0, out=levels), 255, out=levels)  # fmax also turns NaN into 0
        return tones


def share_units(first: Picture, second: Picture) -> bool:
    """False for counts beside reflectance. Files of one type always do, since a scene may simply have gone dark."""
    if first.values.dtype == second.values.dtype:
        return True
    dim, bright = sorted(max(map(abs, _range(_sample(picture)))) for picture in (first, second))
    return bright <= 10 * dim


def _sample(picture: Picture) -> np.ndarray:
    step = math.ceil(math.sqrt(math.prod(picture.size) / SAMPLE_PIXELS))
    values = picture.values[::step, ::step]
    return (values if picture.hidden is None else values[~picture.hidden[::step, ::step]]).ravel()


def _range(values: np.ndarray) -> tuple[float, float]:
    """The least and greatest value, short of fill, glints and hot pixels: the whiskers of a box plot."""
    values = values.astype(np.float64)
    values = values[np.abs(values) < FILL_BEYOND]
    if not values.size:
        return 0, 0
    measured = values[~np.isin(values, FILLS)]
    if measured.size:
        low, high = np.percentile(measured, (1, 99))
        usual = measured[np.abs(measured - (low + high) / 2) <= high - low]
        for kept in (usual, measured):
            if kept.size and kept.min() < kept.max():
                return float(kept.min()), float(kept.max())
    return float(values.min()), float(values.max())
