"""Every date seen once, small: for the stretch, the clouds and the report's map."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise

import numpy as np

from tabcap import InputError, SetupError
from tabcap.results import Box
from tabcap_clients.jobs.land.grid import Grid, look_up
from tabcap_clients.jobs.land.open.names import without_secrets
from tabcap_clients.jobs.land.prepare import infrared_clouds
from tabcap_clients.jobs.land.prepare.clouds import find_clouds, standing_out, with_shadows
from tabcap_clients.jobs.land.prepare.reader import DateReader, Shape
from tabcap_clients.jobs.land.prepare.reflectance import Reflectance
from tabcap_clients.jobs.land.prepare.selection import COARSE, Selection
from tabcap_clients.jobs.land.prepare.stretch import DisplayScale
from tabcap_clients.jobs.land.scene import Inputs

SIDE = 1024
STRIPS = 16


class Overview:
    """`pictures` and `valid` are by date, and the other lists by interval."""

    def __init__(self, dates: Sequence[DateReader], grid: Grid, selection: Selection, inputs: Inputs) -> None:
        self._dates, self._grid, self._metres, self._inputs = dates, grid, selection.metres, inputs
        self.step = max(1, max(grid.size) / SIDE)
        self.shape = max(1, round(grid.height / self.step)), max(1, round(grid.width / self.step))
        samples, masks = zip(*(self._sample(date, date.picture) for date in dates), strict=True)
        self.is_grey = len({len(sample) for sample in samples}) > 1
        if self.is_grey:
            samples = tuple(sample.mean(axis=0, keepdims=True) for sample in samples)
        self.valid = [np.isfinite(sample[0]) for sample in samples]
        self.shared = [first & second for first, second in pairwise(self.valid)]
        self.masked_clouds = [first | second for first, second in pairwise(masks)]
        self.found_clouds = [np.zeros(self.shape, bool) for _ in self.shared]
        self.reflectance: list[Reflectance] = []
        self.has_snow = False
        self.warnings: list[str] = []

        self._paint(samples)
        has_infrared = "nir" in selection.roles
        unread = np.zeros((len(selection.roles), 0))
        spectra = (self._sample(date, date.spectrum)[0] if has_infrared else unread for date in dates)
        for interval, pair in enumerate(pairwise(spectra)):
            values = np.concatenate(pair)
            fit = partial(Reflectance.fit, roles=selection.roles, is_8_bit=selection.is_8_bit(interval))
            for side in (0, 1):
                if inputs.clouds and not dates[interval + side].mask_kind:
                    self.found_clouds[interval] |= self._find_clouds(interval, side, values, fit(values))
            # Again, since a cloud's shadow is not the darkest ground.
            self.reflectance.append(fit(values[:, self.clear(interval)] if has_infrared else values))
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
        picture, other = self._pair(interval, side)
        covered = with_shadows(clouds, picture, other, self.shared[interval], self.step)
        in_snow = standing_out(covered, picture, self._metres * self.step)
        self.has_snow |= bool(in_snow.any())
        return covered & ~in_snow

    def _pair(self, interval: int, side: int) -> tuple[np.ndarray, np.ndarray]:
        return self.pictures[interval + side], self.pictures[interval + 1 - side]

    def _find_clouds(self, interval: int, side: int, spectra: np.ndarray, reflectance: Reflectance) -> np.ndarray:
        if self._metres >= COARSE and reflectance.is_calibrated and reflectance.has(*infrared_clouds.ROLES):
            if infrared_clouds.is_available():
                dates = reflectance.by_date(reflectance.scaled(spectra))
                return infrared_clouds.find_infrared_clouds(dates[side], dates[1 - side], self._metres * self.step)
            self.warnings = ['thin clouds may pass for changes, since finding them needs the "cpu" or "gpu" extra too']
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
            self.stretch = DisplayScale.fit(pixels, layers, self._inputs.titles)
        self.pictures = [self.stretch.colour(sample, date) for date, sample in enumerate(samples)]

    def _sample(self, date: DateReader, read: Callable[..., np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The whole grid and the product's clouds. It is read in strips, so that a damaged block costs only its own."""
        (width, height), (rows, columns) = self._grid.size, self.shape
        sample, clouded = None, np.zeros(self.shape, bool)
        for top, bottom in pairwise(np.unique(np.linspace(0, rows, STRIPS + 1).astype(int)).tolist()):
            box = 0, top * height // rows, width, bottom * height // rows
            with suppress(InputError):
                strip = read(box, (bottom - top, columns), quick=True)
                missing, clouded[top:bottom] = date.masks(box, (bottom - top, columns))
                if sample is None:
                    sample = np.full((len(strip), rows, columns), np.nan, np.float32)
                sample[:, top:bottom] = np.where(missing, np.nan, strip)
        if sample is None:
            raise SetupError(
                f"{without_secrets(date.picture_layers[0].dataset.name)} is damaged: no part of it can be read"
            )
        return sample, clouded
