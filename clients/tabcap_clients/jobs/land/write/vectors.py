"""The changes as polygons: changes.geojson as RFC 7946 has it, and changes.gpkg in the rasters' own CRS."""

import io
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from rasterio import warp

from tabcap.files import replacing
from tabcap_clients.jobs.land.grid import WGS84, Grid
from tabcap_clients.jobs.land.write.survey import LandChange, Survey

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
    "review": object,
    "district": object,
}


def write_geojson(survey: Survey, path: Path) -> None:
    grid = survey.scene.grid
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        notes = json.dumps(survey.warnings)
        file.write(f'{{"type": "FeatureCollection", "format_version": 1, "warnings": {notes}, "features": [')
        for index, (one, geometry) in enumerate(zip(survey.changes, _placed(survey.changes, grid), strict=True)):
            properties = _properties(one, survey) | {"tiles": " ".join(one.tiles)}
            feature = {"type": "Feature", "id": index + 1, "properties": properties, "geometry": _rfc(geometry, grid)}
            file.write(("," if index else "") + "\n" + json.dumps(feature))
        file.write("\n]}\n")


def write_geopackage(survey: Survey, path: Path) -> None:
    """Every field is a number or a short text, so that it survives as a shapefile."""
    grid = survey.scene.grid
    rows = [_properties(one, survey) | {"box": ",".join(map(str, one.change.box))} for one in survey.changes]
    fields = FIELDS | dict.fromkeys(_indices(survey), float)
    content = io.BytesIO()  # GDAL does not say when it is a full disk that stops it
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of plain images, which have no CRS
        pyogrio.raw.write(
            content,
            shapely.to_wkb(_placed(survey.changes, grid)),
            [np.array([row[name] for row in rows], kind) for name, kind in fields.items()],
            list(fields),
            layer="changes",
            driver="GPKG",
            geometry_type="MultiPolygon",
            crs=grid.crs.to_wkt() if grid.crs else None,
            promote_to_multi=True,
            layer_metadata={"WARNINGS": json.dumps(survey.warnings)},
            dataset_options={"VERSION": "1.2"},  # GDAL before 3.7 warns of later ones
        )
    with replacing(path) as draft:
        draft.write_bytes(content.getbuffer())


def _properties(one: LandChange, survey: Survey) -> dict[str, Any]:
    interval = survey.scene.intervals[one.interval]
    own = {"from_date": interval.from_date, "to_date": interval.to_date}
    own |= {name: getattr(one, name) for name in ("area_m2", "review", "district")}
    properties = {name: own[name] if name in own else getattr(one.change, name) for name in FIELDS}
    return properties | {name: one.indices.get(name) for name in _indices(survey)}


def _indices(survey: Survey) -> list[str]:
    return [f"{name}_{date}" for name in survey.scene.indices for date in ("before", "after")]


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
