"""The one pixel grid on which two rasters are compared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rasterio import Affine, warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.io import DatasetReader

from tabcap import SetupError

WGS84 = CRS.from_epsg(4326)
METRES_PER_DEGREE = 111_320
COARSER = 1.25  # from this ratio of pixel sizes, one image would be visibly sharper than the other
SPARE_PIXELS = 2  # by which two plain images may differ in size, as crops made by eye do


@dataclass(frozen=True)
class Grid:
    crs: CRS | None
    transform: Affine
    width: int
    height: int

    def locate(self, points: np.ndarray, crs: CRS | None = WGS84) -> np.ndarray:
        """Pixel positions [n, 2] as coordinates in `crs`. A grid without a CRS gives its own coordinates."""
        xs, ys = self.transform @ (points[:, 0], points[:, 1])
        if self.crs and crs and crs is not self.crs:
            xs, ys = warp.transform(self.crs, crs, xs, ys)
        return np.column_stack([xs, ys])

    def is_on_earth(self) -> bool:
        try:
            return bool(abs(self.locate(np.array([(self.width / 2, self.height / 2)]))[0, 1]) <= 90)
        except CPLE_BaseError:
            return False

    def ground_resolution(self) -> float | None:
        """Metres per pixel at the centre, measured on the ground, since a CRS may be in degrees, feet or Mercator."""
        if not self.crs:
            return None
        centre, *neighbours = self.locate(np.add([(0, 0), (1, 0), (0, 1)], (self.width / 2, self.height / 2)))
        steps = ((neighbours - centre + 180) % 360 - 180) * (math.cos(math.radians(centre[1])), 1)
        return math.sqrt(abs(np.linalg.det(steps))) * METRES_PER_DEGREE


def grid_of(dataset: DatasetReader) -> Grid:
    is_local = not (dataset.crs and (dataset.crs.is_projected or dataset.crs.is_geographic))
    return Grid(None if is_local else dataset.crs, dataset.transform, dataset.width, dataset.height)


def outline(box: Sequence[float], steps: int = 4) -> np.ndarray:
    """Points all over a box, because its edges are curves in another CRS."""
    xs, ys = np.meshgrid(np.linspace(box[0], box[2], steps + 1), np.linspace(box[1], box[3], steps + 1))
    return np.column_stack([xs.ravel(), ys.ravel()])


def common_grid(before: Grid, after: Grid, names: Sequence[str]) -> Grid:
    """The after raster's own pixels, cut to the overlap and enlarged to those of the coarser raster."""
    for has, lacks, (with_it, without) in ((before, after, names), (after, before, names[::-1])):
        if has.crs and not lacks.crs:
            raise SetupError(
                f"{with_it} has a CRS and {without} has none, so they cannot be aligned; give it one, "
                "for example with `rio edit-info --crs EPSG:… --transform …`"
            )
        if has.crs and not has.is_on_earth():
            raise SetupError(f"{with_it} has coordinates that its CRS places nowhere on Earth; check the CRS")
    if not after.crs and (before.transform.is_identity or after.transform.is_identity):
        if before.transform != after.transform:
            raise SetupError(f"only one of {names[0]} and {names[1]} is georeferenced, so they cannot be aligned")
        if max(abs(before.width - after.width), abs(before.height - after.height)) > SPARE_PIXELS:
            raise SetupError(
                f"{names[0]} is {before.width}×{before.height} and {names[1]} is {after.width}×{after.height}; "
                "images without a georeference must be of equal size"
            )

    # Pixels that are square in degrees are not square on the ground.
    only_before_is_projected = before.crs and after.crs and before.crs.is_projected and not after.crs.is_projected
    base, other = (before, after) if only_before_is_projected else (after, before)
    overlap = _overlap(base, other)
    if overlap is None:
        places = " and ".join(_whereabouts(grid) for grid in (before, after))
        raise SetupError(f"{names[0]} and {names[1]} do not overlap: their centres are at {places}; check each CRS")
    x0, y0, x1, y1 = overlap

    if base.crs:
        ratio = (other.ground_resolution() or 1) / (base.ground_resolution() or 1)
    else:
        ratio = math.sqrt(abs(other.transform.determinant / base.transform.determinant))
    width, height = (max(1, round(length / (ratio if ratio >= COARSER else 1))) for length in (x1 - x0, y1 - y0))
    transform = base.transform @ Affine.translation(x0, y0) @ Affine.scale((x1 - x0) / width, (y1 - y0) / height)
    return Grid(base.crs, transform, width, height)


def _overlap(base: Grid, other: Grid) -> tuple[int, int, int, int] | None:
    """In the pixels of `base`."""
    bounds = _bounds(other)
    if base.crs and base.crs != other.crs:
        # Cut first, in the other's CRS: a world-wide raster has no outline in a UTM zone.
        near = np.array(warp.transform_bounds(base.crs, other.crs, *_bounds(base)))
        if np.isfinite(near).all() and near[0] < near[2]:
            bounds = np.append(np.maximum(bounds[:2], near[:2]), np.minimum(bounds[2:], near[2:]))
        if (bounds[:2] >= bounds[2:]).any():
            return None
        bounds = np.array(warp.transform_bounds(other.crs, base.crs, *bounds))
        if not np.isfinite(bounds).all():
            return None
    xs, ys = ~base.transform @ tuple(outline(bounds.tolist(), 1).T)
    x0, y0 = max(0, round(xs.min())), max(0, round(ys.min()))
    x1, y1 = min(base.width, round(xs.max())), min(base.height, round(ys.max()))
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None


def _bounds(grid: Grid) -> np.ndarray:
    corners = grid.locate(outline((0, 0, grid.width, grid.height), 1), None)
    return np.append(corners.min(axis=0), corners.max(axis=0))


def _whereabouts(grid: Grid) -> str:
    x, y = grid.locate(np.array([(grid.width / 2, grid.height / 2)]))[0]
    return format_position(x, y) if grid.crs else f"{x:g}, {y:g}"


def format_position(longitude: float, latitude: float) -> str:
    longitude = (longitude + 180) % 360 - 180
    return f"{abs(latitude):.5f}°{'NS'[int(latitude < 0)]} {abs(longitude):.5f}°{'EW'[int(longitude < 0)]}"
