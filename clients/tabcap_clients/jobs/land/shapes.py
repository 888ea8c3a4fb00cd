"""Between outlines, geometries and masks, all in pixels."""

import math
from collections.abc import Iterable, Iterator
from typing import TypeVar

import numpy as np
import shapely
from rasterio import Affine, features
from scipy import ndimage

from tabcap import Change
from tabcap.results import Box, Outline
from tabcap_clients.jobs.land.grid import Grid, shape_of

MAP_DETAIL = 8192  # steps across the grid, to which what only a map shows is simplified
C = TypeVar("C", bound=Change)


def polygons_of(geometries: Iterable[shapely.Geometry | None]) -> shapely.MultiPolygon:
    """All the area that they cover, mended where a ring crosses itself, and without points or lines."""
    mended = shapely.make_valid(np.array(list(geometries), object), method="structure", keep_collapsed=False)
    parts = shapely.get_parts(shapely.get_parts(mended))
    parts = parts[shapely.area(parts) > 0]
    return shapely.MultiPolygon(list(parts if len(parts) < 2 else shapely.get_parts(shapely.union_all(parts))))


def geometry_of(change: Change) -> shapely.MultiPolygon:
    """A model that gives no outline gives a box."""
    if not change.outline:
        return polygons_of([shapely.box(*change.box)])
    return from_outline(change.outline)


def with_geometry(change: C, geometry: shapely.Geometry) -> C:
    x0, y0, x1, y1 = np.round(geometry.bounds, 2)
    box = math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1)
    fields = {"outline": outline_of(geometry), "box": box, "area": round(geometry.area, 1)}
    return change.model_copy(update=fields | {"before_box": None, "after_box": None})


def from_outline(outline: Outline) -> shapely.MultiPolygon:
    return polygons_of(shapely.Polygon(outer, holes) for outer, *holes in outline if len(outer) >= 4)


def outline_of(geometry: shapely.Geometry) -> Outline:
    return [
        [[(round(x, 2), round(y, 2)) for x, y in ring.coords] for ring in (part.exterior, *part.interiors)]
        for part in shapely.get_parts(geometry)
    ]


def coarse_outline(geometry: shapely.Geometry, grid: Grid) -> Outline:
    return outline_of(polygons_of([geometry.simplify(max(grid.size) / MAP_DETAIL, preserve_topology=False)]))


def shape_of_mask(mask: np.ndarray, grid: Grid) -> shapely.MultiPolygon:
    """From a small mask of the whole grid."""
    patches = shapely.MultiPolygon([polygon for polygon, _ in trace(mask.astype(np.uint8), grid.box)])
    return shapely.transform(patches, lambda points: points * np.divide(grid.size, mask.shape[::-1]))


def burn(shapes: Iterable[tuple[shapely.Geometry, int]], box: Box, shape: tuple[int, int] | None = None) -> np.ndarray:
    """Each geometry's value, on the pixels whose centres it covers."""
    (height, width), (rows, columns) = shape_of(box), shape or shape_of(box)
    shapes = [(geometry, value) for geometry, value in shapes if not geometry.is_empty]
    if not shapes:
        return np.zeros((rows, columns), np.uint8)
    transform = Affine.translation(*box[:2]) @ Affine.scale(width / columns, height / rows)
    return features.rasterize(shapes, (rows, columns), transform=transform, dtype="uint8")


def trace(labels: np.ndarray, box: Box) -> Iterator[tuple[shapely.Polygon, int]]:
    """Each patch of one label other than 0, along the edges of its pixels."""
    for shape, label in features.shapes(labels, labels > 0, transform=Affine.translation(*box[:2])):
        yield shapely.geometry.shape(shape), int(label)


def large_parts(mask: np.ndarray, least: float) -> np.ndarray:
    """Its connected parts of at least so many pixels."""
    parts, _ = ndimage.label(mask)
    return mask & (np.bincount(parts.ravel()) >= least)[parts]
