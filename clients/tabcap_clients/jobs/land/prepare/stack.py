"""All the dates on one grid, aligned, with one stretch. An interval is two dates that follow each other."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np
import shapely
from scipy import ndimage

from tabcap import InputError
from tabcap.results import Box
from tabcap_clients.jobs.land.grid import Grid, common_grid, shape_of
from tabcap_clients.jobs.land.open.acquisition import Acquisition, date_labels, open_acquisition
from tabcap_clients.jobs.land.open.polygons import AreaOfInterest
from tabcap_clients.jobs.land.prepare.alignment import align, shift_warnings
from tabcap_clients.jobs.land.prepare.offsets import correct_offsets
from tabcap_clients.jobs.land.prepare.overview import Overview
from tabcap_clients.jobs.land.prepare.reader import DateReader, Shape
from tabcap_clients.jobs.land.prepare.selection import Selection
from tabcap_clients.jobs.land.scene import Inputs, ShiftReport

THIN_GAP = 8  # pixels
SAMPLE_SIDE, SAMPLES = 128, 64


@dataclass
class Reading:
    """An interval over a box of the grid."""

    before: np.ndarray
    after: np.ndarray
    missing: np.ndarray
    clouded: np.ndarray
    blank: np.ndarray
    """What is missing, and was not painted over either."""


@dataclass
class Stack:
    """Safe to read from several threads."""

    inputs: Inputs
    acquisitions: Sequence[Acquisition]
    labels: list[str]
    selection: Selection
    grid: Grid
    area: shapely.Geometry
    """Of interest."""
    dates: Sequence[DateReader]
    shifts: Sequence[ShiftReport]
    overview: Overview
    warnings: list[str]
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def intervals(self) -> range:
        return range(len(self.dates) - 1)

    def read(self, interval: int, box: Box, shape: Shape) -> Reading:
        with self._lock:
            before, after = (date.picture(box, shape) for date in self.dates[interval : interval + 2])
            masked, clouded = self._masks(interval, box, shape)
        if self.overview.is_grey:
            before, after = before.mean(axis=0, keepdims=True), after.mean(axis=0, keepdims=True)
        clouded |= self.taken_for_cloud(interval, box, shape)
        missing = masked | np.isnan(before[0]) | np.isnan(after[0])
        if len(self.intervals) > 1:
            # Blanking the strip that a shift leaves would make a middle date two pictures, and both would be encoded.
            before, after = _without_thin_gaps(before), _without_thin_gaps(after)
        blank = masked | np.isnan(before[0]) | np.isnan(after[0])
        colour = self.overview.stretch.colour
        return Reading(colour(before, interval), colour(after, interval + 1), missing, clouded & ~missing, blank)

    def spectra(self, interval: int, box: Box, shape: Shape | None = None, through_clouds: bool = False) -> np.ndarray:
        """Both dates' bands, one date after the other, with NaN where either is unseen.

        `through_clouds` keeps what is only taken for cloud or shadow, without a product's mask.
        """
        shape = shape or shape_of(box)
        with self._lock:
            values = np.concatenate([date.spectrum(box, shape) for date in self.dates[interval : interval + 2]])
            masked, clouded = self._masks(interval, box, shape)
        values[:, masked | clouded] = np.nan
        if not through_clouds:
            values[:, self.taken_for_cloud(interval, box, shape)] = np.nan
        return values

    def samples(self, interval: int) -> list[np.ndarray]:
        """`spectra` of the whole grid if it is small, and otherwise of windows spread over the clear part of it."""
        clear, windows = self.overview.clear(interval), []
        boxes = [box for box in self.grid.blocks(SAMPLE_SIDE) if self.overview.enlarged(clear, box, (8, 8)).any()]
        for at in np.sort(np.random.default_rng(0).permutation(len(boxes))[:SAMPLES]):
            with suppress(InputError):  # the tile that holds the damage reports it
                windows.append(self.spectra(interval, boxes[at]))
        return windows

    def taken_for_cloud(self, interval: int, box: Box, shape: Shape) -> np.ndarray:
        return self.overview.enlarged(self.overview.found_clouds[interval], box, shape)

    def _masks(self, interval: int, box: Box, shape: Shape) -> np.ndarray:
        """What the products' own masks call missing, and clouded."""
        return np.any([date.masks(box, shape) for date in self.dates[interval : interval + 2]], axis=0)


def open_stack(inputs: Inputs, files: ExitStack) -> Stack:
    aoi = AreaOfInterest(Path(inputs.aoi)) if inputs.aoi else None
    acquisitions = [open_acquisition(name, files) for name in inputs.names]
    selection = Selection(acquisitions, inputs)

    def grid_with(slack: Sequence[Sequence[float]]) -> Grid:
        whole = common_grid(selection.grids, inputs.titles, slack)
        return aoi.crop(whole) if aoi else whole

    def readers_on(grid: Grid) -> list[DateReader]:
        chosen = zip(acquisitions, selection.pictures, selection.spectra, strict=True)
        return [DateReader(*bands, grid, inputs.nodata) for bands in chosen]

    grid = grid_with(())
    if correct_offsets(acquisitions, selection, grid, inputs.titles):
        selection = Selection(acquisitions, inputs)
    dates = readers_on(grid)
    shifts = align(dates, grid, selection) if inputs.align else [ShiftReport()] * (len(dates) - 1)
    # Where it was a georeference that was off, the dates share more ground than their extents say.
    wider = grid_with([date.shift.typical.tolist() if date.shift else (0, 0) for date in dates])
    if wider != grid:
        grid, dates = wider, readers_on(wider)
        shifts = align(dates, grid, selection)

    area = aoi.on(grid) if aoi else shapely.box(*grid.box)
    labels = date_labels(acquisitions, inputs.names)
    overview = Overview(dates, grid, selection, inputs)
    stack = Stack(inputs, acquisitions, labels, selection, grid, area, dates, shifts, overview, [])
    stack.warnings = [*_warnings(stack), *(aoi.file.warnings(grid) if aoi else ())]
    return stack


def _warnings(stack: Stack) -> Iterator[str]:
    for acquisition in stack.acquisitions:
        yield from acquisition.warnings
    if any(one.day and two.day and one.day > two.day for one, two in pairwise(stack.acquisitions)):
        yield f"the dates are not in order of time, and are compared as given: {', '.join(stack.labels)}"
    yield from stack.selection.warnings
    yield from shift_warnings(stack.shifts, stack.labels)
    for name, date in zip(stack.inputs.titles, stack.dates, strict=True):
        borders = [layer.border for layer in date.picture_layers if layer.border]
        yield from dict.fromkeys(border.warning(name) for border in borders if not border.is_declared)
    if stack.overview.is_grey:
        yield "one raster is grey and the other has colour, so both are compared in grey"
    yield from stack.overview.warnings
    yield from stack.overview.stretch.warnings
    if not all(shared.any() for shared in stack.overview.shared):
        yield "the rasters have no data in common"
    if not stack.grid.crs:
        yield "the images have no CRS, so the polygons are in their own coordinates, with no area_m2"


def _without_thin_gaps(values: np.ndarray) -> np.ndarray:
    """Filled from the nearest pixels, if all its gaps are thin."""
    gaps = np.isnan(values[0])
    if gaps.all() or not gaps.any():
        return values
    depths, (rows, columns) = ndimage.distance_transform_edt(gaps, return_indices=True)
    return values[:, rows, columns] if depths.max() <= THIN_GAP else values
