"""One stretch from physical values to 8-bit colour, for all dates, so that only the ground can differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tabcap import SetupError
from tabcap_clients.jobs.land.open.layers import Layer

PERCENTILES = (1, 99)
SUSPECT_UNITS, UNLIKE_UNITS = 3, 10  # ratios of brightness that season or haze seldom explain, and never
FULL_SCALE = {"uint8": 255, "uint16": 65535}
REFLECTANCE_SCALE = 10_000  # by which whole numbers usually hold it


@dataclass(frozen=True)
class DisplayScale:
    units: Sequence[float]
    """Each date's divisor."""
    low: np.ndarray
    high: np.ndarray
    description: str = "none"
    warnings: Sequence[str] = ()

    @classmethod
    def none(cls, dates: int) -> Self:
        return cls([1] * dates, np.zeros(1, np.float32), np.full(1, 255, np.float32))

    @classmethod
    def fit(cls, samples: Sequence[np.ndarray], layers: Sequence[Layer], names: Sequence[str]) -> Self:
        """From each date's pixels [bands, n] and one of its layers."""
        units = _common_units(np.array([_level(sample) for sample in samples]), layers, names)
        samples = [sample / unit for sample, unit in zip(samples, units, strict=True)]
        dim, *_, bright = sorted(map(_level, samples))
        warnings = []
        if bright > SUSPECT_UNITS * dim:
            warnings.append(
                f"one date is {bright / dim:.2g} times as bright as the other; if their units or bit depths differ, "
                "declare each one's scale, or the dim one will show too little"
            )
        values = np.hstack(samples)
        low, high = np.percentile(values, PERCENTILES, axis=1).astype(np.float32)
        low, high = np.where(high <= low, values.min(axis=1), low), np.where(high <= low, values.max(axis=1), high)
        description = ", ".join(f"{least:.5g} to {most:.5g}" for least, most in zip(low, high, strict=True))
        return cls(units, low, high, description, warnings)

    def colour(self, values: np.ndarray, date: int) -> np.ndarray:
        gain = 255 / np.maximum(self.high - self.low, 1e-12)
        levels = (values / self.units[date] - self.low[:, None, None]) * gain[:, None, None] + 0.5
        pixels = np.fmin(np.fmax(levels, 0), 255).astype(np.uint8)  # fmax also turns NaN into 0
        return np.stack(list(pixels) * (3 // len(pixels)), axis=-1)


def _common_units(levels: np.ndarray, layers: Sequence[Layer], names: Sequence[str]) -> list[float]:
    """Divisors that bring an 8-bit, a 16-bit and a 0-to-1 picture to one scale."""
    ones = [1.0] * len(layers)
    # Files of one type differ in units only past what snow or a flood could do to a scene's brightness.
    if len({(layer.dtype, layer.is_scaled) for layer in layers}) == 1 and (
        layers[0].dtype == "uint8" or not 100 < levels.max() / levels.min() < 1e6
    ):
        return ones
    choices = [
        [1.0 if layer.is_scaled else float(scales.get(layer.dtype, 1)) for layer in layers]
        for scales in ({}, FULL_SCALE, dict.fromkeys(("uint16", "int16"), REFLECTANCE_SCALE))
    ]
    if not any(layer.is_scaled for layer in layers):
        choices.pop()
    spreads = [(levels / units).max() / (levels / units).min() for units in choices]
    if min(spreads) < UNLIKE_UNITS:
        return ones if spreads[0] < UNLIKE_UNITS else choices[np.argmin(spreads)]
    dim, *_, bright = (
        f"{names[at]} ({layers[at].dtype}, values near {levels[at]:.4g})" for at in levels.argsort().tolist()
    )
    raise SetupError(
        f"{dim} and {bright} are in different units, and one stretch must serve both; convert one, or declare its "
        "scale, for example with `gdal_edit -scale 0.0001`"
    )


def _level(values: np.ndarray) -> float:
    return max(float(np.percentile(np.abs(values), 90)), 1e-12)
