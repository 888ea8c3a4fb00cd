"""Rebuilds the scene and the findings of a folder that has no store, from its files, so that its ids last."""

import json
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import shapely
from rasterio import warp
from rasterio.errors import NotGeoreferencedWarning

from tabcap import Change, SetupError
from tabcap_clients.jobs.answers import Answers
from tabcap_clients.jobs.findings import Finding, Findings
from tabcap_clients.jobs.land.detect.ids import move_findings
from tabcap_clients.jobs.land.grid import WGS84, Grid, grid_of, ground_areas, window_of
from tabcap_clients.jobs.land.open.acquisition import date_labels, open_acquisition
from tabcap_clients.jobs.land.scene import NO_DATA, SEEN, Inputs, Interval, PolygonRecord, Scene, StoredGrid, Visibility
from tabcap_clients.jobs.land.shapes import geometry_of, polygons_of, with_geometry
from tabcap_clients.jobs.land.tiles import TileChange, TileRow, Tiles
from tabcap_clients.jobs.migrate import skip_given_ids
from tabcap_clients.jobs.rows import to_json
from tabcap_clients.jobs.run import Run
from tabcap_clients.jobs.store import Store

_UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError)
"""Any file may be missing, cut short or edited. What it would have told comes back when the job is run again."""


def adopt(store: Store, run: Run, answers: Answers[TileRow]) -> None:
    folder, findings = store.folder, Findings(store)
    skip_given_ids(store)
    if not len(answers):
        return
    summary = _json_in(folder / "summary.json", r"(?s)(.*)", {})
    overview = _json_in(folder / "report.html", r"const OVERVIEW = (.*);", {})
    entries = _json_in(folder / "report.html", r'(?s)id="entries">(.*?)</script>', [])
    store.write("warnings", to_json([text for text in summary.get("warnings", ()) if "tiles failed" not in text]))

    inputs = _inputs(run)
    dates = summary.get("dates") or _dates(inputs.names)
    scene, drawn = None, {}
    with suppress(*_UNREADABLE):
        scene = _scene(folder, run, dates, summary, overview)
        store.save("scene", scene)
        move_findings(store, scene.grid)
        drawn = dict(_features(folder / "changes.geojson", scene.grid))

    cards = {entry["id"]: entry for entry in entries if entry.get("comparisons")}
    for id, sightings in _sightings(answers).items():
        properties, geometry = drawn.get(id) or ({}, polygons_of(geometry_of(one) for _, _, one in sightings))
        best_view = str(properties.get("tiles")).split(" ")[0]
        sightings.sort(key=lambda sighting: sighting[0].id != best_view)
        row, _, change = sightings[0]
        told = {name: value for name, value in properties.items() if name in TileChange.model_fields}
        fields = change.model_dump() | told
        del fields["id"]
        record = PolygonRecord(
            area_m2=ground_areas([geometry], scene.grid)[0] if scene else None,
            sightings=[(row.id, place) for row, place, _ in sightings],
        )
        period = " to ".join(dates[row.interval : row.interval + 2])
        finding = Finding(id=id, scene=period, record=record.model_dump(exclude_defaults=True))
        finding.change = with_geometry(Change(**fields), geometry)
        with suppress(*_UNREADABLE):
            _take_pictures(finding, cards[id])
        findings.put(finding)


def _scene(folder: Path, run: Run, dates: list[str], summary: dict[str, Any], overview: dict[str, Any]) -> Scene:
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.open(folder / "attention.tif") as attention,
    ):
        grid, intervals = grid_of(attention), []
        for band, told in enumerate(summary.get("intervals") or [{}], 1):
            visibility = _visibility(attention, band, grid)
            shares = {name: told[name] for name in ("cloud_share", "no_data_share") if name in told}
            fields = {"from_date": dates[band - 1], "to_date": dates[band], "shift": told.get("shift", {})}
            intervals.append(Interval(**fields, visibility=visibility.model_copy(update=shares)))
    settings = run.settings
    return Scene(
        inputs=_inputs(run),
        stored_grid=StoredGrid.of(grid),
        tiles=Tiles.on(grid, settings["tile"], settings["overlap"]),
        intervals=intervals,
        resolution=grid.ground_resolution(),
        method=summary.get("method", "model"),
        bands=summary.get("bands", settings["bands"]),
        overviews=[date["picture"] for date in overview.get("dates", ())],
        has_gaps=overview.get("gaps", False),
    )


def _visibility(attention: rasterio.DatasetReader, band: int, grid: Grid) -> Visibility:
    return Visibility.from_states(
        grid, lambda block: np.where(attention.read(band, window=window_of(block)) < 0, NO_DATA, SEEN)
    )


def _inputs(run: Run) -> Inputs:
    settings = run.settings
    return Inputs(
        names=[settings["before"], settings["after"], *(settings.get("later") or ())],
        align=bool(run.output_settings.get("align")),
        nodata=settings.get("nodata"),
        aoi=settings.get("aoi"),
        method=settings.get("method"),
    )


def _dates(names: list[str]) -> list[str]:
    with suppress(SetupError), ExitStack() as files:
        return date_labels([open_acquisition(name, files) for name in names], names)
    return [Path(name).name for name in names]


def _sightings(answers: Answers[TileRow]) -> dict[str, list[tuple[TileRow, int, TileChange]]]:
    """By the id of their polygon."""
    sightings = defaultdict(list)
    for row in answers:
        light = row.model_copy(update={"attention": None})
        for place, change in enumerate(row.changes):
            if change.id:
                sightings[change.id].append((light, place, change))
    return sightings


def _features(path: Path, grid: Grid) -> Iterator[tuple[str, tuple[dict[str, Any], shapely.MultiPolygon]]]:
    for feature in json.loads(path.read_bytes())["features"]:
        shape = warp.transform_geom(WGS84, grid.crs, feature["geometry"]) if grid.crs else feature["geometry"]
        geometry = shapely.transform(shapely.geometry.shape(shape), lambda points: grid.pixels(points).round(2))
        if geometry.intersects(shapely.box(*grid.box)):
            yield feature["properties"]["id"], (feature["properties"], polygons_of([geometry]))


def _take_pictures(finding: Finding, card: dict[str, Any]) -> None:
    """The card says where the change lies in its pictures, and so where those lie on the grid."""
    comparison = card["comparisons"][0]
    x, y = np.subtract(card["place"]["box"], comparison["changes"][0]["box"])[:2].tolist()
    width, height = comparison["size"]
    finding.pictures, finding.window = comparison["pictures"], (x, y, x + width, y + height)


def _json_in(path: Path, pattern: str, otherwise: Any) -> Any:
    with suppress(*_UNREADABLE):
        return json.loads(re.findall(pattern, path.read_text("utf-8"))[0])
    return otherwise
