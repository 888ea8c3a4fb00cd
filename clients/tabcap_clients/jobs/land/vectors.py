"""The changes as polygons: changes.geojson as RFC 7946 has it, and changes.gpkg in the rasters' own CRS."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from rasterio import warp

from tabcap_clients.jobs.land.findings import LandChange
from tabcap_clients.jobs.land.grid import WGS84, Grid

FIELDS: dict[str, type] = {
    "id": object,
    "label": object,
    "category": object,
    "event": object,
    "object": object,
    "object_score": float,
    "before_object": object,
    "after_object": object,
    "area_m2": float,
    "from_date": object,
    "to_date": object,
    "score": float,
    "caption": object,
    "area": float,
    "box": object,
}


def write_geojson(
    changes: Sequence[LandChange], grid: Grid, dates: Sequence[str], notes: list[str], path: Path
) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.write(
            f'{{"type": "FeatureCollection", "format_version": 1, "warnings": {json.dumps(notes)}, "features": ['
        )
        for index, (one, geometry) in enumerate(zip(changes, _placed(changes, grid), strict=True)):
            properties = _properties(one, dates) | {"tiles": " ".join(one.tiles)}
            feature = {"type": "Feature", "id": index + 1, "properties": properties, "geometry": _rfc(geometry, grid)}
            file.write(("," if index else "") + "\n" + json.dumps(feature))
        file.write("\n]}\n")


def write_geopackage(
    changes: Sequence[LandChange], grid: Grid, dates: Sequence[str], notes: list[str], path: Path
) -> None:
    """Every field is a number or a short text, so that it survives as a shapefile."""
    rows = [_properties(one, dates) | {"box": ",".join(map(str, one.change.box))} for one in changes]
    draft = path.with_name(f".partial.{path.name}")
    draft.unlink(missing_ok=True)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of plain images, which have no CRS
        pyogrio.raw.write(
            draft,
            shapely.to_wkb(_placed(changes, grid)),
            [np.array([row[name] for row in rows], kind) for name, kind in FIELDS.items()],
            list(FIELDS),
            layer="changes",
            driver="GPKG",
            geometry_type="MultiPolygon",
            crs=grid.crs.to_wkt() if grid.crs else None,
            promote_to_multi=True,
            layer_metadata={"WARNINGS": json.dumps(notes)},
            dataset_options={"VERSION": "1.2"},  # GDAL before 3.7 warns of later ones
        )
    draft.replace(path)


def _properties(one: LandChange, dates: Sequence[str]) -> dict[str, Any]:
    own = {"area_m2": one.area_m2, "from_date": dates[one.interval], "to_date": dates[one.interval + 1]}
    return {name: own[name] if name in own else getattr(one.change, name) for name in FIELDS}


def _placed(changes: Sequence[LandChange], grid: Grid) -> np.ndarray:
    return shapely.transform(
        np.array([one.geometry for one in changes], object), lambda points: grid.locate(points, None)
    )


def _rfc(geometry: shapely.Geometry, grid: Grid) -> dict[str, Any]:
    """Longitude and latitude on WGS84, outer rings anticlockwise."""
    if grid.crs:  # this also cuts a polygon that crosses the antimeridian
        geometry = shapely.geometry.shape(warp.transform_geom(grid.crs, WGS84, geometry, precision=9))
        if geometry.bounds[0] >= 180:  # some grids count longitude from 0 to 360
            geometry = shapely.transform(geometry, lambda points: points - (360, 0))
    parts = shapely.get_parts(shapely.orient_polygons(geometry))
    return shapely.geometry.mapping(parts[0] if len(parts) == 1 else shapely.MultiPolygon(list(parts)))
