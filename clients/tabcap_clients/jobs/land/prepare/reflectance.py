"""From the bands' values to the ground's reflectance, and the usual indices of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

INDICES = {"ndvi": ("nir", "red"), "ndwi": ("green", "nir"), "nbr": ("nir", "swir2")}
"""Vegetation, open water (McFeeters) and the burn ratio. Each is the difference of two bands over their sum."""
MOST_HAZE = {"blue": 0.11, "green": 0.08, "red": 0.05, "nir": 0.03, "swir1": 0.01, "swir2": 0.005}
DARKEST_GROUND, LEAST = 0.02, 0.005
COUNTS, LANDSAT_COUNTS = 10_000, 50_000  # by which whole numbers hold reflectance: usually, and at Landsat's Level 1

Bands = Mapping[str, np.ndarray]
"""One date's values by the role of their band."""


@dataclass(frozen=True)
class Reflectance:
    """The scene's darkest ground tells its haze. Values are [2 × bands, ...], one date after the other."""

    roles: Sequence[str]
    units: np.ndarray
    haze: np.ndarray
    is_calibrated: bool
    """False for a sensor's own counts, whose bands each have an unknown gain."""

    @classmethod
    def fit(cls, sample: np.ndarray, roles: Sequence[str], is_8_bit: Sequence[bool]) -> Self:
        """From a sample of the scene, with NaN where unseen. `is_8_bit` is by date."""
        pixels = sample[:, np.isfinite(sample).all(axis=0)][:, ::7]
        darkest, levels = np.percentile(pixels, [0.5, 90], axis=1) if pixels.size else np.zeros((2, len(pixels)))
        is_landsat = darkest.min(initial=np.inf) > 0.45 * COUNTS  # no scene is that bright in every band on both dates
        whole_numbers = levels.reshape(2, len(roles)).max(axis=1, initial=0) > 2
        by_date = np.select([is_8_bit, whole_numbers], [255, LANDSAT_COUNTS if is_landsat else COUNTS], 1)
        units, is_raw = np.repeat(by_date, len(roles)), is_landsat or any(is_8_bit)
        most = np.inf if is_raw else np.array([MOST_HAZE.get(role, 0) for role in [*roles, *roles]])
        haze = np.clip(darkest / units - DARKEST_GROUND, 0, most)
        return cls(roles, units.astype(np.float32), haze.astype(np.float32), not is_raw)

    def has(self, *roles: str) -> bool:
        return set(roles) <= set(self.roles)

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """With the haze."""
        return (values.T / self.units).T

    def ground(self, values: np.ndarray) -> tuple[Bands, Bands]:
        return self.by_date(np.maximum((self.scaled(values).T - self.haze).T, LEAST))

    def by_date(self, values: np.ndarray) -> tuple[Bands, Bands]:
        before, after = np.split(values, 2)
        return dict(zip(self.roles, before, strict=True)), dict(zip(self.roles, after, strict=True))

    def indices(self, values: np.ndarray) -> dict[str, float]:
        """Their means over these pixels [2 × bands, n], from the values as the files give them."""
        dates = dict(zip(("before", "after"), self.by_date(np.maximum(self.scaled(values), 1e-4)), strict=True))
        return {
            f"{name}_{date}": round(float(index(name, bands).mean()), 3)
            for name, roles in INDICES.items()
            if self.has(*roles)
            for date, bands in dates.items()
        }


def index(name: str, bands: Bands) -> np.ndarray:
    return contrast(*(bands[role] for role in INDICES[name]))


def contrast(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first - second) / (first + second)
