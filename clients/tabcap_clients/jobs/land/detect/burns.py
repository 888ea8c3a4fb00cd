"""Burnt ground, by the fall in the normalised burn ratio (dNBR) at the usual limits of severity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from scipy import ndimage

from tabcap_clients.jobs.land.prepare.reflectance import Bands, Reflectance, contrast, index

ROLES = ("red", "nir", "swir1", "swir2")
LOW, MODERATE = 0.1, 0.27
REACH = 12  # pixels that a burn of low severity may lie from a moderate one


@dataclass(frozen=True)
class Burns:
    reflectance: Reflectance
    offset: float
    """The dNBR of the scene as a whole, which the season causes."""

    @classmethod
    def fit(cls, windows: Sequence[np.ndarray], reflectance: Reflectance) -> Self:
        falls = np.concatenate([_fall(*reflectance.ground(window)).ravel() for window in windows])
        return cls(reflectance, float(np.clip(np.nanmedian(falls), -LOW, LOW)))  # the fire may be most of the scene

    def scores(self, values: np.ndarray) -> np.ndarray:
        """For each pixel: 0 if it did not burn, and otherwise from 0.5 to 1 by the severity."""
        before, after = self.reflectance.ground(values)
        fall = np.nan_to_num(_fall(before, after) - self.offset)
        # A harvest or a clearing lowers the ratio too, but it leaves the ground brighter; and water is darker still.
        may_be_ash = (after["red"] < before["red"] + 0.06) & (after["red"] < 0.15) & (after["swir2"] > 0.05)
        is_charred = (contrast(after["swir1"], after["swir2"]) < 0.08) & (index("nbr", after) < 0.05)
        was_shaded = before["nir"] < 0.1
        had_fuel = (index("ndvi", before) >= 0.25) & ((after["nir"] < before["nir"]) | was_shaded)
        sure = ndimage.binary_opening(may_be_ash & is_charred & had_fuel & (fall >= MODERATE), np.ones((3, 3)))
        if not sure.any():
            return np.zeros_like(fall)
        fall = cv2.GaussianBlur(fall, (5, 5), 1)
        # A shadow raises the earlier ratio a little, so there the later one must be low by itself.
        may_be_burnt = may_be_ash & (fall >= LOW) & (~was_shaded | (index("nbr", after) < 0.15))
        burnt = ndimage.binary_dilation(sure, np.ones((3, 3)), REACH, mask=may_be_burnt)
        burnt |= ndimage.binary_closing(burnt, np.ones((3, 3))) & np.isfinite(values).all(axis=0)
        return burnt * np.interp(fall, (LOW, 0.66), (0.5, 1))


def _fall(before: Bands, after: Bands) -> np.ndarray:
    return index("nbr", before) - index("nbr", after)
