"""All the dates on one grid, aligned, with one stretch. An interval is two dates that follow each other."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Literal

import numpy as np
import shapely
from rasterio.enums import ColorInterp
from scipy import ndimage

from tabcap import InputError, SetupError
from tabcap.results import Box
from tabcap_clients.jobs.land.acquisition import date_labels, open_acquisition
from tabcap_clients.jobs.land.aoi import AreaOfInterest
from tabcap_clients.jobs.land.bands import choose_picture, choose_spectrum, describe, is_guess, titles
from tabcap_clients.jobs.land.clouds import find_clouds, with_shadows
from tabcap_clients.jobs.land.grid import Grid, common_grid, grid_of, look_up, shape_of
from tabcap_clients.jobs.land.reader import DateReader, Shape
from tabcap_clients.jobs.land.registration import LARGEST_SHIFT, Shift, measure_shift
from tabcap_clients.jobs.land.stretch import DisplayScale

OVERVIEW_SIDE = 1024
OVERVIEW_STRIPS = 16
COARSE = 5  # metres for each pixel, from which a house is a few pixels and the spectrum tells more than the picture
USUAL_METRES = 0.5  # taken for images that do not say
LEEWAY = {"model": 1.0, "spectral": 0.15}  # pixels of misalignment that are not worth resampling for
THIN_GAP = 8  # pixels
PICTURE_COLOURS = {ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.palette}

Method = Literal["model", "spectral"]


@dataclass
class Reading:
    """An interval over a box of the grid."""

    before: np.ndarray
    after: np.ndarray
    missing: np.ndarray
    clouded: np.ndarray
    blank: np.ndarray
    """What is missing, and was not painted over either."""


@dataclass(frozen=True)
class Alignment:
    """What became of one date's shift from the next."""

    state: Literal["corrected", "not needed", "not measurable", "too large", "off"]
    shift: Shift | None = None


class Stack:
    """Safe to read from several threads."""

    def __init__(
        self,
        names: Sequence[str],
        files: ExitStack,
        *,
        bands: Sequence[str] = (),
        nodata: float | None = None,
        aoi: AreaOfInterest | None = None,
        align: bool = True,
        method: Method | None = None,
    ) -> None:
        self.names, self._nodata, self._aoi, self._lock = names, nodata, aoi, threading.Lock()
        self.intervals = range(len(names) - 1)
        self._acquisitions = [open_acquisition(name, files) for name in names]
        self.labels = date_labels(self._acquisitions, names)
        self.warnings = [warning for one in self._acquisitions for warning in one.warnings]
        if any(one.day and two.day and one.day > two.day for one, two in pairwise(self._acquisitions)):
            self.warnings.append(
                f"the dates are not in order of time, and are compared as given: {', '.join(self.labels)}"
            )
        self._choose_bands(bands, method)

        self.alignments = [Alignment("off")] * len(self.intervals)
        self._place(self._grid_with())
        if align:
            self._align()
        self.area = aoi.on(self.grid) if aoi else shapely.box(*self.grid.box)
        self.warnings += aoi.warnings(self.grid) if aoi else []
        for name, date in zip(names, self.dates, strict=True):
            self.warnings += {layer.border.warning(name): None for layer in date.picture_layers if layer.border}
        self._survey()

    @property
    def metres(self) -> float:
        return self.resolution or USUAL_METRES

    def read(self, interval: int, box: Box, shape: Shape) -> Reading:
        dates = interval, interval + 1
        with self._lock:
            values = [self._picture(date, box, shape) for date in dates]
            masked, clouded = self._masks(interval, box, shape)
        missing = masked | np.isnan(values[0][0]) | np.isnan(values[1][0])
        # Blanking the strip that a shift leaves would make a middle date two pictures, and both would be encoded.
        values = list(map(_without_thin_gaps, values)) if len(self.intervals) > 1 else values
        blank = masked | np.isnan(values[0][0]) | np.isnan(values[1][0])
        before, after = (self.stretch.colour(one, date) for one, date in zip(values, dates, strict=True))
        return Reading(before, after, missing, clouded & ~missing, blank)

    def spectra(self, interval: int, box: Box) -> np.ndarray:
        """Both dates' bands, one date after the other, with NaN where either is unseen."""
        with self._lock:
            values = np.concatenate([date.spectrum(box) for date in self.dates[interval : interval + 2]])
            values[:, np.logical_or(*self._masks(interval, box, shape_of(box)))] = np.nan
        return values

    def enlarged(self, mask: np.ndarray, box: Box, shape: Shape) -> np.ndarray:
        """Part of a mask of the overview."""
        return look_up(mask, (self.grid.width, self.grid.height), box, shape)

    def covered_by(self, clouds: np.ndarray, date: int, other: int) -> np.ndarray:
        """What these clouds of one date's overview and their shadows hide."""
        valid = self.overview_valid[date] & self.overview_valid[other]
        return with_shadows(clouds, self.overviews[date], self.overviews[other], valid, self._step)

    def treatment(self) -> dict[str, object]:
        """What decides a tile's pixels besides the files and the choice of bands; empty if they are as stored."""
        stored = [grid_of(bands[0].dataset) for bands in self._pictures]
        is_whole = self.grid == common_grid(stored, self.names) and all(grid == grid.north_up() for grid in stored)
        shifts = [
            date.shift.at(date.shift.xs, date.shift.ys).round(2).tolist() if date.shift else None for date in self.dates
        ]
        borders = [layer.border for date in self.dates for layer in date.picture_layers if layer.border]
        steps = {
            "grid": not is_whole and (self.grid.transform[:6], self.grid.box),
            "shifts": any(shifts) and shifts,
            "white border": any(border.region is not None for border in borders),
            "product": any(one.is_product for one in self._acquisitions) and self.stretch.description,
            "clouds": self.found_clouds or any(date.mask_kind for date in self.dates),
            "spectral": self.method == "spectral",
        }
        return {name: step for name, step in steps.items() if step}

    def _choose_bands(self, wanted: Sequence[str], method: Method | None) -> None:
        available = [one.bands for one in self._acquisitions]
        self._pictures = choose_picture(available, wanted, self.names)
        descriptions = [describe(*date) for date in zip(available, self._pictures, strict=True)]
        self.bands = " and ".join(dict.fromkeys(descriptions))
        self.band_titles = " and ".join(dict.fromkeys(map(titles, available, self._pictures)))
        for name, bands, picture, description in zip(self.names, available, self._pictures, descriptions, strict=True):
            if not wanted and is_guess(bands, picture):
                self.warnings.append(
                    f"{name} does not say which of its {len(bands)} bands are red, green and blue; "
                    f"using {description} (choose with --bands)"
                )
        self.resolution = self._grid_with().ground_resolution()
        spectra = choose_spectrum(available, self.names)
        self.method: Method = method or ("spectral" if self.metres >= COARSE and len(spectra[0]) > 3 else "model")
        self._spectra = spectra if self.method == "spectral" else [[] for _ in spectra]
        self.spectrum_titles = titles(available[-1], self._spectra[-1])
        if self.method == "spectral" and not spectra[0]:
            raise SetupError("--method spectral needs bands that all the dates have, and none are known to be alike")

    def _grid_with(self, slack: Sequence[Sequence[float]] = ()) -> Grid:
        grid = common_grid([grid_of(bands[0].dataset) for bands in self._pictures], self.names, slack)
        return self._aoi.crop(grid) if self._aoi else grid

    def _place(self, grid: Grid) -> None:
        self.grid, self._step = grid, max(1, max(grid.width, grid.height) / OVERVIEW_SIDE)
        chosen = zip(self._acquisitions, self._pictures, self._spectra, strict=True)
        self.dates = [DateReader(*date, grid, self._nodata) for date in chosen]

    def _align(self) -> None:
        self._measure()
        # Where it was a georeference that was off, the dates share more ground than their extents say.
        grid = self._grid_with([date.shift.typical.tolist() if date.shift else (0, 0) for date in self.dates])
        if grid != self.grid:
            self._place(grid)
            self._measure()
        for (earlier, later), alignment in zip(pairwise(self.labels), self.alignments, strict=True):
            if alignment.shift is None:
                self.warnings.append(
                    f"the shift between {earlier} and {later} could not be measured, since they show too little "
                    "detail in common; they are compared as they lie"
                )
            elif alignment.state == "too large":
                self.warnings.append(
                    f"{earlier} is shifted from {later} by {np.hypot(*alignment.shift.typical):.0f} pixels, and at "
                    f"most {LARGEST_SHIFT} are corrected; mend its georeference, or the changes will be false"
                )

    def _measure(self) -> None:
        """The last date stays in its place. Each other is measured against the next, which resembles it most."""
        for date in reversed(self.intervals):
            shift = measure_shift(partial(self._greys, date), self.grid.width, self.grid.height)
            if shift is None:
                self.alignments[date] = Alignment("not measurable")
            elif shift.is_too_large:
                self.alignments[date] = Alignment("too large", shift)
            elif shift.largest < LEEWAY[self.method]:
                self.alignments[date] = Alignment("not needed", shift)
            else:
                self.alignments[date] = Alignment("corrected", shift)
                self.dates[date].shift = shift.rounded(LEEWAY[self.method])

    def _greys(self, earlier: int, box: Box) -> tuple[np.ndarray, np.ndarray]:
        reference, other = (
            np.where(np.logical_or(*date.masks(box, shape_of(box))), np.nan, date.picture(box, shape_of(box)).mean(0))
            for date in (self.dates[earlier + 1], self.dates[earlier])
        )
        return reference, other

    def _survey(self) -> None:
        """Look at everything once, small: for the stretch, the clouds and the report's map."""
        samples, masks = zip(*map(self._sample, self.dates), strict=True)
        self._is_grey = len({len(sample) for sample in samples}) > 1
        if self._is_grey:
            self.warnings.append("one raster is grey and the other has colour, so both are compared in grey")
            samples = tuple(sample.mean(axis=0, keepdims=True) for sample in samples)
        self.overview_valid = [np.isfinite(sample[0]) for sample in samples]
        self.overview_clouds = [masks[date] | masks[date + 1] for date in self.intervals]
        self._paint(samples)
        self._found_clouds = [
            self._find_clouds(date, date + 1) | self._find_clouds(date + 1, date) for date in self.intervals
        ]
        self.found_clouds = any(clouds.any() for clouds in self._found_clouds)
        if self.found_clouds:  # they would take the top of the stretch, and leave the ground dark
            self.overview_clouds = [
                own | found for own, found in zip(self.overview_clouds, self._found_clouds, strict=True)
            ]
            self._paint(samples)
        self.warnings += self.stretch.warnings

    def _paint(self, samples: Sequence[np.ndarray]) -> None:
        shared = [self.overview_valid[at] & self.overview_valid[at + 1] for at in self.intervals]
        self.coverage = min(float(mask.mean()) for mask in shared)
        clear = [mask & ~clouds for mask, clouds in zip(shared, self.overview_clouds, strict=True)]
        picks = [np.any(clear[max(0, date - 1) : date + 1], axis=0) for date in range(len(samples))]
        picks = [pick if pick.any() else valid for pick, valid in zip(picks, self.overview_valid, strict=True)]
        if all(map(self._is_plain_picture, range(len(samples)))) or not all(pick.any() for pick in picks):
            self.stretch = DisplayScale.none(len(samples))
        else:
            pixels = [sample[:, pick] for sample, pick in zip(samples, picks, strict=True)]
            self.stretch = DisplayScale.fit(pixels, [date.picture_layers[0] for date in self.dates], self.names)
        self.overviews = [self.stretch.colour(sample, date) for date, sample in enumerate(samples)]

    def _find_clouds(self, date: int, other: int) -> np.ndarray:
        valid = self.overview_valid[date] & self.overview_valid[other]
        if self.dates[date].mask_kind:
            return np.zeros_like(valid)
        clouds = find_clouds(self.overviews[date], self.overviews[other], valid, self._step, self.metres)
        return self.covered_by(clouds, date, other)

    def _sample(self, date: DateReader) -> tuple[np.ndarray, np.ndarray]:
        """The whole grid and the product's clouds. It is read in strips, so that a damaged block costs only its own."""
        width, height = self.grid.width, self.grid.height
        rows, columns = max(1, round(height / self._step)), max(1, round(width / self._step))
        sample, clouded = None, np.zeros((rows, columns), bool)
        for top, bottom in pairwise(np.unique(np.linspace(0, rows, OVERVIEW_STRIPS + 1).astype(int)).tolist()):
            with suppress(InputError):
                box, shape = (0, top * height // rows, width, bottom * height // rows), (bottom - top, columns)
                strip = date.picture(box, shape, quick=True)
                missing, clouded[top:bottom] = date.masks(box, shape)
                sample = np.full((len(strip), rows, columns), np.nan, np.float32) if sample is None else sample
                sample[:, top:bottom] = np.where(missing, np.nan, strip)
        if sample is None:
            raise SetupError(f"{date.layers[0].dataset.name} is damaged: no part of it can be read")
        return sample, clouded

    def _picture(self, date: int, box: Box, shape: Shape) -> np.ndarray:
        values = self.dates[date].picture(box, shape)
        return values.mean(axis=0, keepdims=True) if self._is_grey else values

    def _masks(self, interval: int, box: Box, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
        first, second = (date.masks(box, shape) for date in self.dates[interval : interval + 2])
        return first[0] | second[0], first[1] | second[1] | self.enlarged(self._found_clouds[interval], box, shape)

    def _is_plain_picture(self, date: int) -> bool:
        (layer, *others), bands = self.dates[date].picture_layers, self._pictures[date]
        is_picture = all(band.colour in PICTURE_COLOURS or band.dataset.count == 1 for band in bands)
        return is_picture and not others and layer.dtype == "uint8" and not layer.is_scaled


def _without_thin_gaps(values: np.ndarray) -> np.ndarray:
    """Filled from the nearest pixels, if all its gaps are thin."""
    gaps = np.isnan(values[0])
    if gaps.all() or not gaps.any():
        return values
    depths, (rows, columns) = ndimage.distance_transform_edt(gaps, return_indices=True)
    return values[:, rows, columns] if depths.max() <= THIN_GAP else values
