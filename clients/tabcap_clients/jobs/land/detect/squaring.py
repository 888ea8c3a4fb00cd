"""Buildings with straight walls at right angles, where that fits what was traced."""

from collections.abc import Sequence

import numpy as np
import shapely
from scipy import ndimage
from shapely import affinity

from tabcap_clients.jobs.land.shapes import polygons_of

FIT = 0.85  # intersection over union with the traced outline; a square and a circle reach 0.83
STRAIGHT = 0.15  # how far its walls share two directions at right angles, from 0 for a circle to 1
JOG = 1 / 10  # of its side; a smaller step in a wall is noise
SMOOTHING = 2  # pixels
GAP = 0.25  # pixels that are left between it and a neighbour


def squared_apart(
    geometries: Sequence[shapely.MultiPolygon], wanted: Sequence[bool], area: shapely.Geometry
) -> list[shapely.MultiPolygon]:
    """The wanted ones squared. None comes to overlap another, or to leave `area`."""
    found, places = list(geometries), shapely.STRtree(geometries)
    for at in np.flatnonzero(wanted):
        traced = found[at]
        square = polygons_of(map(squared, shapely.get_parts(traced)))
        if _overlap(square, traced) > 0.999:
            continue
        around = square.buffer(JOG * 4 * np.sqrt(square.area))  # a neighbour may have grown since it was indexed
        others = [found[near] for near in places.query(around) if near != at]
        square = polygons_of([square - shapely.union_all(shapely.buffer(others, GAP, join_style="mitre"))])
        if (
            len(square.geoms) == shapely.get_num_geometries(traced)
            and area.covers(square)
            and _overlap(square, traced) >= FIT
        ):
            found[at] = square
    return found


def squared(polygon: shapely.Polygon) -> shapely.Polygon:
    """A rectangle if that fits, else walls along its two directions, else itself."""
    jog = max(1, JOG * np.sqrt(polygon.area))
    places = np.linspace(0, 1, max(16, round(polygon.exterior.length)), endpoint=False)
    points = shapely.get_coordinates(shapely.line_interpolate_point(polygon.exterior, places, normalized=True))
    # Smoothed, or the steps of its pixels would point along the grid.
    sides = ndimage.gaussian_filter1d(points, SMOOTHING, axis=0, order=1, mode="wrap") @ (1, 1j)
    direction = np.average(np.exp(4j * np.angle(sides)), weights=np.abs(sides))
    if abs(direction) < STRAIGHT:
        return polygon
    angle, origin = np.angle(direction) / 4, polygon.centroid
    if abs(angle) * np.sqrt(polygon.area) < 0.5:  # a turn of under half a pixel along a wall is noise
        angle = 0
    upright = affinity.rotate(polygon, -angle, origin, use_radians=True)
    walls = [_walls(ring, jog) for ring in (upright.exterior, *upright.interiors)]
    candidates = [shapely.Polygon(walls[0], walls[1:])]
    if not polygon.interiors:
        shrink = np.sqrt(upright.area / upright.envelope.area)
        candidates.insert(0, affinity.scale(upright.envelope, shrink, shrink))
    fits = [_overlap(one, upright) if one.is_valid else 0 for one in candidates]
    best = 0 if fits[0] >= max(fits) - 0.02 else -1
    return affinity.rotate(candidates[best], angle, origin, use_radians=True) if fits[best] >= FIT else polygon


def _walls(ring: shapely.LinearRing, jog: float) -> np.ndarray:
    """The corners of a ring whose sides are in turn level and upright. Each lies where the traced wall does."""
    corners = np.array(ring.simplify(jog).coords)
    steps = np.abs(np.diff(corners, axis=0))
    is_upright = steps[:, 1] > steps[:, 0]
    starts = np.flatnonzero(is_upright != np.roll(is_upright, 1))
    if len(starts) < 4:
        return np.array(ring.coords)
    lines = []
    for start, end in zip(starts, np.roll(starts, -1), strict=True):
        first, last = (ring.project(shapely.Point(corners[at])) for at in (start, end))
        along = (first + np.linspace(0.1, 0.9, 17) * ((last - first) % ring.length)) % ring.length
        points = shapely.get_coordinates(shapely.line_interpolate_point(ring, along))
        lines.append(np.median(points[:, 0 if is_upright[start] else 1]))
    pairs = np.column_stack([lines, np.roll(lines, -1)])
    return np.where(is_upright[starts, None], pairs, pairs[:, ::-1])


def _overlap(first: shapely.Geometry, second: shapely.Geometry) -> float:
    return (first & second).area / (first | second).area
