"""Reading any part of the common grid from one file, with NaN where it has no data."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
from rasterio import Affine, warp
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import RasterioIOError

from tabcap import InputError
from tabcap.results import Box
from tabcap_clients.jobs.land.grid import Grid, clip, grid_of, outline, window_of
from tabcap_clients.jobs.land.open.bands import Band
from tabcap_clients.jobs.land.open.borders import WHITE, find_border
from tabcap_clients.jobs.land.open.names import is_address, without_secrets

SMALL_BLOCK = 512  # rows; such blocks are cheap to decode twice, and JPEG 2000's larger ones are not
_ANY_CRS = CRS.from_epsg(3857)  # the warper insists on one, even where only the transforms differ


class Layer:
    """Some bands of one file. Not safe to read from several threads."""

    def __init__(self, bands: list[Band], grid: Grid, nodata: float | None) -> None:
        dataset, indexes = bands[0].dataset, [band.index for band in bands]
        self.dataset, self._indexes, self._grid = dataset, indexes, grid
        own = grid_of(dataset)
        # Comparing two CRSs is slow, so it is done once, and from here on an equal one is the same object.
        self._own = replace(own, crs=grid.crs) if own.crs == grid.crs else own
        self._to_own = ~own.transform @ grid.transform
        self.dtype = dataset.dtypes[indexes[0] - 1]
        self._scales = np.array([band.scale for band in bands], np.float32)[:, None, None]
        self._offsets = np.array([band.offset for band in bands], np.float32)[:, None, None]
        self.is_scaled = bool((self._scales != 1).any() or self._offsets.any())
        flags = dataset.mask_flag_enums[indexes[0] - 1]
        self._has_mask = MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags
        self._alpha = bands[0].alpha if nodata is None else None  # --nodata overrules it
        self._palette = None
        if bands[0].colour == ColorInterp.palette:
            self._palette = np.array(list(dataset.colormap(indexes[0]).values()), np.float32)[:, :3]
        self._nodata = bands[0].nodata if nodata is None else nodata
        is_placed = own.crs and not self._has_mask and not self._alpha and self._palette is None
        # Over HTTP only the part that is compared is looked at.
        part = clip(self._find(grid.box)[0], own.box) if is_address(dataset.name) else own.box
        self.border = find_border(dataset, indexes, part, self._nodata) if is_placed else None
        if self.border and self.border.value != WHITE:
            self._nodata = self.border.value

    def read(self, box: Box, shape: tuple[int, int], quick: bool = False) -> np.ndarray:
        """Physical values [bands, *shape] over a box of the grid. `quick` samples pixels instead of averaging."""
        (x0, y0, x1, y1), on_own_pixels = self._find(box)
        width, height = self._own.width, self._own.height
        if on_own_pixels and x0 >= 0 and y0 >= 0 and x1 <= width and y1 <= height:
            return self._pixels((x0, y0, x1, y1), shape, quick)

        values = np.full((len(self._indexes) if self._palette is None else 3, *shape), np.nan, np.float32)
        step = min((x1 - x0) / shape[1], (y1 - y0) / shape[0])
        margin = 2 * math.ceil(max(step, 1)) + 1  # for the resampling kernel
        x0, y0, x1, y1 = max(0, x0 - margin), max(0, y0 - margin), min(width, x1 + margin), min(height, y1 + margin)
        if x0 >= x1 or y0 >= y1:
            return values
        rows, columns = (math.ceil(length / max(1, step / 2)) for length in (y1 - y0, x1 - x0))
        warp.reproject(
            self._pixels((x0, y0, x1, y1), (rows, columns), quick),
            values,
            src_transform=_transform(self._own, (x0, y0, x1, y1), (rows, columns)),
            src_crs=self._own.crs or _ANY_CRS,
            src_nodata=np.nan,
            dst_transform=_transform(self._grid, box, shape),
            dst_crs=self._grid.crs or _ANY_CRS,
            dst_nodata=np.nan,
            resampling=Resampling.nearest if quick else Resampling.cubic,
        )
        return values

    def row_bytes(self, rows: float) -> int:
        """What must stay cached for tiles this high, side by side, to decode each strip or large block once."""
        block_height, block_width = self.dataset.block_shapes[self._indexes[0] - 1]
        if block_width < self.dataset.width and block_height <= SMALL_BLOCK:
            return 0
        scale = (self._grid.ground_resolution() or 1) / (self._own.ground_resolution() or 1)
        height = min(self.dataset.height, rows * scale + 2 * block_height)
        width = max(block_width, min(self.dataset.width, self._grid.width * scale))
        return int(height * width * self.dataset.count * np.dtype(self.dtype).itemsize)

    def _find(self, box: Box) -> tuple[Box, bool]:
        """The file's pixels under a box of the grid, and whether the box is exactly those, the same way up."""
        if self._own.crs is not self._grid.crs:
            xs, ys = ~self._own.transform @ tuple(self._grid.locate(outline(box), self._own.crs).T)
            return (round(xs.min()), round(ys.min()), round(xs.max()), round(ys.max())), False
        xs, ys = zip(*(self._to_own @ corner for corner in product(box[::2], box[1::2])), strict=True)
        x0, y0, x1, y1 = found = round(min(xs)), round(min(ys)), round(max(xs)), round(max(ys))
        return found, math.dist((*xs, *ys), (x0, x0, x1, x1, y0, y1, y0, y1)) < 0.02

    def _pixels(self, box: Box, shape: tuple[int, int], quick: bool) -> np.ndarray:
        window = window_of(box)
        # GDAL's average leaves out only the no-data that the file itself declares.
        blends = not quick and self._palette is None and self._nodata == self.dataset.nodata
        resampling = Resampling.average if blends else Resampling.nearest
        try:
            raw = self.dataset.read(self._indexes, window=window, out_shape=shape, resampling=resampling)
            mask = self.dataset.read_masks(self._indexes[0], window=window, out_shape=shape) if self._has_mask else 255
            if self._alpha:
                mask *= self.dataset.read(self._alpha.index, window=window, out_shape=shape) >= self._alpha.least
        except RasterioIOError as error:
            cause = "cannot be read" if is_address(self.dataset.name) else "is damaged"
            message = without_secrets(f"{self.dataset.name} {cause}: {error.__cause__ or error}")
            raise InputError(message, "unreadable_image") from error
        missing = ~np.isfinite(raw) if raw.dtype.kind == "f" else np.zeros(raw.shape, bool)
        if self._nodata is not None:
            with np.errstate(over="ignore"):
                missing |= raw == (raw.dtype.type(self._nodata) if raw.dtype.kind == "f" else self._nodata)
        # In 8-bit colour one band at the no-data value is a deep shadow; elsewhere it is a band that ends early.
        invalid = (missing.all(axis=0) if self.dtype == "uint8" else missing.any(axis=0)) | (mask == 0)
        if self.border:
            invalid |= self.border.covers(raw, box, self._own.size)
        raw[:, invalid] = 0
        if self._palette is None:
            values = np.abs(raw) if raw.dtype.kind == "c" else raw.astype(np.float32)
            values = values * self._scales + self._offsets if self.is_scaled else values
        else:
            values = self._palette.take(raw[0], axis=0, mode="clip").transpose(2, 0, 1).copy()
        values[:, invalid] = np.nan
        return values


def _transform(grid: Grid, box: Box, shape: tuple[int, int]) -> Affine:
    x0, y0, x1, y1 = box
    return grid.transform @ Affine.translation(x0, y0) @ Affine.scale((x1 - x0) / shape[1], (y1 - y0) / shape[0])
