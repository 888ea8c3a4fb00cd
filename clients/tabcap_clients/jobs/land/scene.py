"""Two dates on one grid, with one stretch, as 8-bit colour."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from itertools import groupby, pairwise

import numpy as np
from rasterio.enums import ColorInterp

from tabcap import InputError, SetupError
from tabcap.results import Box
from tabcap_clients.jobs.land.bands import Band, choose_bands, describe, open_bands
from tabcap_clients.jobs.land.grid import common_grid, grid_of
from tabcap_clients.jobs.land.layers import Layer

OVERVIEW_SIDE = 1024
OVERVIEW_STRIPS = 16
PERCENTILES = (1, 99)
SUSPECT_UNITS, UNLIKE_UNITS = 3, 10  # ratios of brightness that season or haze seldom explain, and never
FULL_SCALE = {"uint8": 255, "uint16": 65535}
PICTURE_COLOURS = {ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.palette}


class Scene:
    def __init__(self, names: Sequence[str], wanted: Sequence[str], nodata: float | None, files: ExitStack) -> None:
        self.warnings: list[str] = []
        self._lock = threading.Lock()
        chosen, descriptions = [], []
        for name in names:
            available = open_bands(name, files)
            bands, guessed = choose_bands(available, wanted, name)
            chosen.append(bands)
            descriptions.append(describe(available, bands))
            if guessed:
                self.warnings.append(
                    f"{name} does not say which of its {len(available)} bands are red, green and blue; "
                    f"using {descriptions[-1]} (choose with --bands)"
                )
        self.bands = " and ".join(dict.fromkeys(descriptions))
        self.grid = common_grid(grid_of(chosen[0][0].dataset), grid_of(chosen[1][0].dataset), names)
        self.dates = [self._layers(bands, nodata, name) for bands, name in zip(chosen, names, strict=True)]

        samples = [self._sample(layers) for layers in self.dates]
        valid = [np.isfinite(sample[0]) for sample in samples]
        self._grey = len(samples[0]) != len(samples[1])
        if self._grey:
            self.warnings.append("one raster is grey and the other has colour, so both are compared in grey")
            samples = [sample.mean(axis=0, keepdims=True) for sample in samples]
        both = valid[0] & valid[1]
        self.coverage = float(both.mean())
        self._units = self._common_units([sample[:, both] for sample in samples], names)
        is_picture = all(
            band.colour in PICTURE_COLOURS or band.dataset.count == 1 for bands in chosen for band in bands
        )
        if not both.any() or (is_picture and all(self._is_plain_8_bit(layers) for layers in self.dates)):
            self._low, self._high, self.stretch = np.zeros(1, np.float32), np.full(1, 255, np.float32), "none"
        else:
            self._fit_stretch([sample[:, both] / unit for sample, unit in zip(samples, self._units, strict=True)])
        self.overview = [self._colour(sample, side) for side, sample in enumerate(samples)]
        self.overview_valid = both

    def read(self, box: Box, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The before and the after pixels over a box of the grid, and where both have data."""
        with self._lock:
            values = [_read(layers, box, shape) for layers in self.dates]
        valid = np.isfinite(values[0][0]) & np.isfinite(values[1][0])
        return self._colour(values[0], 0), self._colour(values[1], 1), valid

    def _layers(self, bands: list[Band], nodata: float | None, name: str) -> list[Layer]:
        layers = [Layer(list(group), self.grid, nodata) for _, group in groupby(bands, lambda band: band.dataset)]
        for value in {layer.assumed_nodata for layer in layers} - {None}:
            self.warnings.append(
                f"{name} declares no no-data value but has a corner filled with {value:g}, which is taken as "
                "no data (--nodata nan turns this off)"
            )
        return layers

    def _sample(self, layers: list[Layer]) -> np.ndarray:
        """The whole overlap, small. It is read in strips, so that a damaged block costs only its own."""
        width, height = self.grid.width, self.grid.height
        step = max(1, max(width, height) / OVERVIEW_SIDE)
        rows, columns = max(1, round(height / step)), max(1, round(width / step))
        sample = None
        for top, bottom in pairwise(np.unique(np.linspace(0, rows, OVERVIEW_STRIPS + 1).astype(int)).tolist()):
            with suppress(InputError):
                box = (0, top * height // rows, width, bottom * height // rows)
                strip = _read(layers, box, (bottom - top, columns), quick=True)
                sample = np.full((len(strip), rows, columns), np.nan, np.float32) if sample is None else sample
                sample[:, top:bottom] = strip
        if sample is None:
            raise SetupError(f"{layers[0].dataset.name} is damaged: no part of it can be read")
        return sample

    def _common_units(self, samples: list[np.ndarray], names: Sequence[str]) -> list[float]:
        """Divisors that bring an 8-bit, a 16-bit and a 0-to-1 picture to one scale, which one stretch needs."""
        first, second = (layers[0] for layers in self.dates)
        if not samples[0].size:
            return [1, 1]
        levels = np.array([_level(sample) for sample in samples])
        same_type = (first.dtype, first.is_scaled) == (second.dtype, second.is_scaled)
        # Files of one type differ in units only past what snow or a flood could do to a scene's brightness.
        if same_type and (first.dtype == "uint8" or not 100 < levels.max() / levels.min() < 1e6):
            return [1, 1]
        for units in ([1, 1], [1 if layer.is_scaled else FULL_SCALE.get(layer.dtype, 1) for layer in (first, second)]):
            scaled = levels / units
            if scaled.max() < UNLIKE_UNITS * scaled.min():
                return [float(unit) for unit in units]
        raise SetupError(
            f"{names[0]} ({first.dtype}, values near {levels[0]:.4g}) and {names[1]} ({second.dtype}, near "
            f"{levels[1]:.4g}) are in different units, and one stretch must serve both; convert one, or declare its "
            "scale, for example with `gdal_edit -scale 0.0001`"
        )

    def _fit_stretch(self, dates: list[np.ndarray]) -> None:
        dim, bright = sorted(map(_level, dates))
        if bright > SUSPECT_UNITS * dim:
            self.warnings.append(
                f"one date is {bright / dim:.2g} times as bright as the other; if their units or bit depths differ, "
                "declare each one's scale, or the dim one will show too little"
            )
        values = np.hstack(dates)
        low, high = np.percentile(values, PERCENTILES, axis=1).astype(np.float32)
        flat = high <= low
        self._low, self._high = np.where(flat, values.min(axis=1), low), np.where(flat, values.max(axis=1), high)
        self.stretch = ", ".join(f"{low:.5g} to {high:.5g}" for low, high in zip(self._low, self._high, strict=True))

    def _colour(self, values: np.ndarray, side: int) -> np.ndarray:
        values = values.mean(axis=0, keepdims=True) if self._grey else values
        gain = 255 / np.maximum(self._high - self._low, 1e-12)
        levels = (values / self._units[side] - self._low[:, None, None]) * gain[:, None, None] + 0.5
        pixels = np.fmin(np.fmax(levels, 0), 255).astype(np.uint8)  # fmax also turns NaN into 0
        return np.stack(list(pixels) * (3 // len(pixels)), axis=-1)

    @staticmethod
    def _is_plain_8_bit(layers: list[Layer]) -> bool:
        return len(layers) == 1 and layers[0].dtype == "uint8" and not layers[0].is_scaled


def _level(values: np.ndarray) -> float:
    return max(float(np.percentile(np.abs(values), 90)), 1e-12)


def _read(layers: list[Layer], box: Box, shape: tuple[int, int], quick: bool = False) -> np.ndarray:
    if len(layers) == 1:
        return layers[0].read(box, shape, quick)
    values = np.concatenate([layer.read(box, shape, quick) for layer in layers])
    values[:, np.isnan(values).any(axis=0)] = np.nan
    return values
