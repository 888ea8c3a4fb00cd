"""The one pixel grid on which the dates are compared."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import shapely
from rasterio import Affine, warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.io import DatasetReader
from rasterio.windows import Window

from tabcap import SetupError
from tabcap.results import Box

WGS84 = CRS.from_epsg(4326)
BLOCK = 1024  # pixels a side that are worked on at once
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

    def pixels(self, points: np.ndarray) -> np.ndarray:
        """Coordinates [n, 2] in its own CRS as pixel positions."""
        return np.column_stack(~self.transform @ (points[:, 0], points[:, 1]))

    def blocks(self, side: int = BLOCK) -> Iterator[Box]:
        for y, x in product(range(0, self.height, side), range(0, self.width, side)):
            yield clip((x, y, x + side, y + side), self.box)

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def box(self) -> Box:
        return 0, 0, self.width, self.height

    def cut(self, box: Box) -> Self:
        x0, y0, x1, y1 = box
        return type(self)(self.crs, self.transform @ Affine.translation(x0, y0), x1 - x0, y1 - y0)

    def north_up(self) -> Self:
        """The same pixels as a map shows them, which is how the model knows the ground and words its places."""
        westward, northward = (bool(self.crs and wrong) for wrong in (self.transform.a < 0, self.transform.e > 0))
        mirror = Affine(1 - 2 * westward, 0, westward * self.width, 0, 1 - 2 * northward, northward * self.height)
        return type(self)(self.crs, self.transform @ mirror, self.width, self.height)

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


def ground_areas(geometries: Sequence[shapely.Geometry], grid: Grid) -> list[float | None]:
    """Square metres on the ellipsoid, through an equal-area projection centred on the grid."""
    if not grid.crs or not geometries:
        return [None] * len(geometries)
    longitude, latitude = grid.locate(np.array([(grid.width / 2, grid.height / 2)]))[0]
    equal_area = CRS.from_dict(proj="laea", lon_0=float(longitude), lat_0=float(latitude), datum="WGS84")
    projected = shapely.transform(shapely.segmentize(geometries, 256), lambda points: grid.locate(points, equal_area))
    return np.round(shapely.area(projected), 2).tolist()


def outline(box: Sequence[float], steps: int = 4) -> np.ndarray:
    """Points all over a box, because its edges are curves in another CRS."""
    xs, ys = np.meshgrid(np.linspace(box[0], box[2], steps + 1), np.linspace(box[1], box[3], steps + 1))
    return np.column_stack([xs.ravel(), ys.ravel()])


def common_grid(grids: Sequence[Grid], names: Sequence[str], slack: Sequence[Sequence[float]] = ()) -> Grid:
    """The last raster's own pixels, north up, cut to the overlap and enlarged to those of the coarsest raster.

    `slack` gives, in the result's pixels, how far each raster's ground lies from where it says. Its overlap grows so.
    """
    for grid, name in zip(grids[:-1], names, strict=False):
        _check_comparable(grid, grids[-1], (name, names[-1]))
    # Pixels that are square in degrees are not square on the ground.
    base = next((grid for grid in reversed(grids) if grid.crs and grid.crs.is_projected), grids[-1]).north_up()
    if base.crs:
        ratio = max(grid.ground_resolution() or 1 for grid in grids) / (base.ground_resolution() or 1)
    else:
        ratio = math.sqrt(max(abs(grid.transform.determinant / base.transform.determinant) for grid in grids))
    ratio = ratio if ratio >= COARSER else 1

    x0, y0, x1, y1 = base.box
    for grid, shift in zip(grids, slack or [(0, 0)] * len(grids), strict=True):
        left, top, right, bottom = _overlap(base, grid, ratio * np.array(shift)) or (0, 0, 0, 0)
        x0, y0, x1, y1 = max(x0, left), max(y0, top), min(x1, right), min(y1, bottom)
    if x0 >= x1 or y0 >= y1:
        places = " and ".join(_whereabouts(grid) for grid in grids)
        raise SetupError(f"{' and '.join(names)} do not overlap: their centres are at {places}; check each CRS")
    width, height = (max(1, round(length / ratio)) for length in (x1 - x0, y1 - y0))
    transform = base.transform @ Affine.translation(x0, y0) @ Affine.scale((x1 - x0) / width, (y1 - y0) / height)
    return Grid(base.crs, transform, width, height)


def _check_comparable(before: Grid, after: Grid, names: Sequence[str]) -> None:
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


def _overlap(base: Grid, other: Grid, shift: np.ndarray) -> Box | None:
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
    xs, ys = np.append(xs, xs - shift[0]), np.append(ys, ys - shift[1])
    x0, y0 = max(0, round(xs.min())), max(0, round(ys.min()))
    x1, y1 = min(base.width, round(xs.max())), min(base.height, round(ys.max()))
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None


def _bounds(grid: Grid) -> np.ndarray:
    corners = grid.locate(outline((0, 0, grid.width, grid.height), 1), None)
    return np.append(corners.min(axis=0), corners.max(axis=0))


def _whereabouts(grid: Grid) -> str:
    x, y = grid.locate(np.array([(grid.width / 2, grid.height / 2)]))[0]
    return format_position(x, y) if grid.crs else f"{x:g}, {y:g}"


def clip(box: Sequence[float], limits: Box) -> Box:
    """The whole pixels that `box` reaches within `limits`; empty if there are none."""
    x0, y0 = (min(max(math.floor(box[axis]), limits[axis]), limits[axis + 2]) for axis in (0, 1))
    return x0, y0, max(x0, min(math.ceil(box[2]), limits[2])), max(y0, min(math.ceil(box[3]), limits[3]))


def widened(box: Box, margin: int) -> Box:
    return box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin


def shape_of(box: Box) -> tuple[int, int]:
    return box[3] - box[1], box[2] - box[0]


def window_of(box: Box) -> Window:
    return Window(box[0], box[1], box[2] - box[0], box[3] - box[1])


def slices(part: Box, whole: Box) -> tuple[slice, slice]:
    """Where a part lies in an array that shows the whole."""
    return slice(part[1] - whole[1], part[3] - whole[1]), slice(part[0] - whole[0], part[2] - whole[0])


def centres(box: Sequence[float], shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The x of each column and the y of each row of an array that shows `box`."""
    xs, ys = (
        box[axis] + (np.arange(count) + 0.5) * (box[axis + 2] - box[axis]) / count
        for axis, count in ((0, shape[1]), (1, shape[0]))
    )
    return xs, ys


def look_up(coarse: np.ndarray, size: Sequence[int], box: Sequence[float], shape: Sequence[int]) -> np.ndarray:
    """Part of a small array that shows a whole raster of this width and height, enlarged to `shape`."""
    xs, ys = centres(box, shape)
    rows, columns = (ys * len(coarse) / size[1]).astype(int), (xs * coarse.shape[1] / size[0]).astype(int)
    return coarse.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")


def format_position(longitude: float, latitude: float) -> str:
    longitude = (longitude + 180) % 360 - 180
    return f"{abs(latitude):.5f}°{'NS'[int(latitude < 0)]} {abs(longitude):.5f}°{'EW'[int(longitude < 0)]}"
