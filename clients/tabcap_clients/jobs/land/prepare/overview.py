"""Every date seen once, small: for the stretch, the clouds and the report's map."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np

from tabcap import InputError, SetupError
from tabcap.results import Box
from tabcap_clients.jobs.land.grid import Grid, look_up
from tabcap_clients.jobs.land.prepare.clouds import find_clouds, with_shadows
from tabcap_clients.jobs.land.prepare.reader import DateReader, Shape
from tabcap_clients.jobs.land.prepare.stretch import DisplayScale
from tabcap_clients.jobs.land.scene import Inputs

SIDE = 1024
STRIPS = 16


class Overview:
    """`pictures` and `valid` are by date, and the other lists by interval."""

    def __init__(self, dates: Sequence[DateReader], grid: Grid, metres: float, inputs: Inputs) -> None:
        self._dates, self._grid, self._metres, self._inputs = dates, grid, metres, inputs
        self.step = max(1, max(grid.size) / SIDE)
        self.shape = max(1, round(grid.height / self.step)), max(1, round(grid.width / self.step))
        samples, masks = zip(*map(self._sample, dates), strict=True)
        self.is_grey = len({len(sample) for sample in samples}) > 1
        if self.is_grey:
            samples = tuple(sample.mean(axis=0, keepdims=True) for sample in samples)
        self.valid = [np.isfinite(sample[0]) for sample in samples]
        self.shared = [first & second for first, second in pairwise(self.valid)]
        self.masked_clouds = [first | second for first, second in pairwise(masks)]
        self.found_clouds = [np.zeros(self.shape, bool) for _ in self.shared]

        self._paint(samples)
        self.found_clouds = [self._find_clouds(at, 0) | self._find_clouds(at, 1) for at in range(len(self.shared))]
        if self.has_found_clouds:  # they would take the top of the stretch, and leave the ground dark
            self._paint(samples)

    @property
    def has_found_clouds(self) -> bool:
        return any(clouds.any() for clouds in self.found_clouds)

    def clear(self, interval: int) -> np.ndarray:
        return self.shared[interval] & ~self.masked_clouds[interval] & ~self.found_clouds[interval]

    def enlarged(self, mask: np.ndarray, box: Box, shape: Shape) -> np.ndarray:
        """The part of one of its masks that lies over a box of the grid."""
        return look_up(mask, self._grid.size, box, shape)

    def covered_by(self, clouds: np.ndarray, interval: int, side: int) -> np.ndarray:
        """What these clouds and their shadows hide. `side` is 0 for the interval's earlier date, 1 for its later."""
        return with_shadows(clouds, *self._pair(interval, side), self.shared[interval], self.step)

    def _pair(self, interval: int, side: int) -> tuple[np.ndarray, np.ndarray]:
        return self.pictures[interval + side], self.pictures[interval + 1 - side]

    def _find_clouds(self, interval: int, side: int) -> np.ndarray:
        if self._dates[interval + side].mask_kind:
            return np.zeros(self.shape, bool)
        clouds = find_clouds(*self._pair(interval, side), self.shared[interval], self.step, self._metres)
        return self.covered_by(clouds, interval, side)

    def _paint(self, samples: Sequence[np.ndarray]) -> None:
        clear = [self.clear(interval) for interval in range(len(self.shared))]
        pixels = []
        for date, sample in enumerate(samples):
            compared = np.any(clear[max(0, date - 1) : date + 1], axis=0)
            pixels.append(sample[:, compared if compared.any() else self.valid[date]])
        if all(date.is_plain_picture for date in self._dates) or not all(values.size for values in pixels):
            self.stretch = DisplayScale.none(len(samples))
        else:
            layers = [date.picture_layers[0] for date in self._dates]
            self.stretch = DisplayScale.fit(pixels, layers, self._inputs.names)
        self.pictures = [self.stretch.colour(sample, date) for date, sample in enumerate(samples)]

    def _sample(self, date: DateReader) -> tuple[np.ndarray, np.ndarray]:
        """The whole grid and the product's clouds. It is read in strips, so that a damaged block costs only its own."""
        (width, height), (rows, columns) = self._grid.size, self.shape
        sample, clouded = None, np.zeros(self.shape, bool)
        for top, bottom in pairwise(np.unique(np.linspace(0, rows, STRIPS + 1).astype(int)).tolist()):
            box = 0, top * height // rows, width, bottom * height // rows
            with suppress(InputError):
                strip = date.picture(box, (bottom - top, columns), quick=True)
                missing, clouded[top:bottom] = date.masks(box, (bottom - top, columns))
                if sample is None:
                    sample = np.full((len(strip), rows, columns), np.nan, np.float32)
                sample[:, top:bottom] = np.where(missing, np.nan, strip)
        if sample is None:
            raise SetupError(f"{date.picture_layers[0].dataset.name} is damaged: no part of it can be read")
        return sample, clouded
