"""changes.geojson, as RFC 7946 has it: longitude and latitude on WGS84, outer rings anticlockwise."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from rasterio import features, warp

from tabcap_clients.jobs.land.grid import WGS84, Grid
from tabcap_clients.jobs.rows import Record


def write_geojson(changes: Iterable[tuple[Record, list[Sequence[int]]]], grid: Grid, path: Path) -> None:
    """One feature for each change's properties and the boxes that make it up."""
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "format_version": 1, "features": [')
        for index, (properties, boxes) in enumerate(changes):
            feature = {"type": "Feature", "id": index + 1, "properties": properties, "geometry": _geometry(boxes, grid)}
            file.write(("," if index else "") + "\n" + json.dumps(feature))
        file.write("\n]}\n")


def _geometry(boxes: list[Sequence[int]], grid: Grid) -> Record:
    """The outline of the boxes together, traced on a small raster whose cells lie between their edges."""
    corners = np.array(boxes)
    xs, ys = np.unique(corners[:, ::2]), np.unique(corners[:, 1::2])
    covered = np.zeros((len(ys) - 1, len(xs) - 1), np.uint8)
    for x0, y0, x1, y1 in boxes:
        covered[slice(*np.searchsorted(ys, [y0, y1])), slice(*np.searchsorted(xs, [x0, x1]))] = 1
    polygons = [
        [
            grid.locate(np.array([(xs[int(column)], ys[int(row)]) for column, row in ring]), None).tolist()
            for ring in shape["coordinates"]
        ]
        for shape, _ in features.shapes(covered, covered > 0)
    ]
    if grid.crs:  # this also cuts a polygon that crosses the antimeridian
        moved = warp.transform_geom(grid.crs, WGS84, {"type": "MultiPolygon", "coordinates": polygons}, precision=8)
        polygons = moved["coordinates"] if moved["type"] == "MultiPolygon" else [moved["coordinates"]]
        if min(x for rings in polygons for x, _ in rings[0]) >= 180:  # some grids count longitude from 0 to 360
            polygons = [[[(x - 360, y) for x, y in ring] for ring in rings] for rings in polygons]
    polygons = [[_turned(ring, anticlockwise=not index) for index, ring in enumerate(rings)] for rings in polygons]
    if len(polygons) == 1:
        return {"type": "Polygon", "coordinates": polygons[0]}
    return {"type": "MultiPolygon", "coordinates": polygons}


def _turned(ring: list[Sequence[float]], anticlockwise: bool) -> list[Sequence[float]]:
    x, y = (np.array(ring) - ring[0]).T
    return ring if (x[:-1] @ y[1:] > x[1:] @ y[:-1]) == anticlockwise else ring[::-1]
