"""What the tiles add up to: each change once, measured and filtered, and the tiles' rows brought into line."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely
from rasterio.crs import CRS

from tabcap.classes import Only
from tabcap.results import Box, Notice
from tabcap_clients.jobs.answers import Answers
from tabcap_clients.jobs.land.grid import Grid, clip
from tabcap_clients.jobs.land.shapes import geometry_of
from tabcap_clients.jobs.land.stack import Stack
from tabcap_clients.jobs.land.tiles import TileChange, TileRow, Tiles
from tabcap_clients.jobs.land.tracing import Sighting, trace_changes
from tabcap_clients.jobs.land.visibility import Coverage, Visibility

MOSTLY = 0.5  # a tile of which more than this is unseen can show a change, but cannot vouch for "no change"
NO_CHANGE = "there is no change"


@dataclass(frozen=True)
class Filters:
    min_area: float | None = None
    threshold: float | None = None
    only: Only = Only()  # noqa: RUF009


@dataclass(frozen=True)
class LandChange:
    change: TileChange
    """With its id, and with the box, score and area of the whole."""
    geometry: shapely.MultiPolygon
    area_m2: float | None
    interval: int
    sightings: Sequence[Sighting]

    @property
    def tiles(self) -> list[str]:
        return list(dict.fromkeys(one.tile for one in self.sightings))


@dataclass(frozen=True)
class Survey:
    changes: list[LandChange]
    """Strongest first."""
    visibility: list[Visibility]
    """For each interval."""

    @property
    def cloud_share(self) -> float:
        return float(np.mean([one.cloud_share for one in self.visibility]))

    @property
    def no_data_share(self) -> float:
        return float(np.mean([one.no_data_share for one in self.visibility]))


def gather(stack: Stack, tiles: Tiles, journal: Answers[TileRow], filters: Filters) -> Survey:
    sightings = defaultdict[int, list[Sighting]](list)
    clouds = defaultdict[tuple[int, int], list[shapely.Geometry]](list)
    windows, coverage = defaultdict[int, list[Box]](list), {}
    for row in journal:
        coverage[row.id] = Coverage(row.status != "error", bool(row.no_data or row.cloud))
        if row.score is not None:
            windows[row.interval].append(row.window)
        for place, change in enumerate(row.changes):
            geometry, side = geometry_of(change), change.clouded_side()
            if side is not None:
                clouds[row.interval, side].append(geometry)
            elif not geometry.is_empty:
                light = change.model_copy(update={"outline": None})
                sightings[row.interval].append(Sighting(row.id, place, row.window, light, geometry))

    visibility = [Visibility(stack, tiles, at, coverage, [clouds[at, 0], clouds[at, 1]]) for at in stack.intervals]
    found = []
    for interval in stack.intervals:
        traced = trace_changes(
            sightings[interval], windows[interval], stack.grid, visibility[interval], smooth=stack.method == "model"
        )
        for one, area in zip(traced, ground_areas([one.geometry for one in traced], stack.grid), strict=True):
            whole = {
                "box": clip(one.geometry.bounds, stack.grid.box),
                "score": max(sighting.change.score for sighting in one.sightings),
                "area": round(one.geometry.area, 1),
            }
            change = _worded(one.sightings[0].change.model_copy(update=whole))
            is_large = area is None or area >= (filters.min_area or 0)
            if is_large and change.score >= (filters.threshold or 0) and filters.only.keeps(change):
                found.append(LandChange(change, one.geometry, area, interval, one.sightings))
    found.sort(key=lambda one: (-one.change.score, one.change.box[1], one.change.box[0], one.interval))
    found = [
        replace(one, change=one.change.model_copy(update={"id": f"change-{number}"}))
        for number, one in enumerate(found, 1)
    ]
    roles = {
        (sighting.tile, sighting.place): (one.change.id, sighting is one.sightings[0])
        for one in found
        for sighting in one.sightings
    }
    journal.revise(lambda row: _settled(row, roles, stack, visibility[row.interval]))
    return Survey(found, visibility)


def ground_areas(geometries: Sequence[shapely.Geometry], grid: Grid) -> list[float | None]:
    """Square metres on the ellipsoid, through an equal-area projection centred on the grid."""
    if not grid.crs or not geometries:
        return [None] * len(geometries)
    longitude, latitude = grid.locate(np.array([(grid.width / 2, grid.height / 2)]))[0]
    equal_area = CRS.from_dict(proj="laea", lon_0=float(longitude), lat_0=float(latitude), datum="WGS84")
    projected = shapely.transform(shapely.segmentize(geometries, 256), lambda points: grid.locate(points, equal_area))
    return np.round(shapely.area(projected), 2).tolist()


def _worded(change: TileChange) -> TileChange:
    """An older model's decoder can deny the very change that its attention found."""
    if change.caption != NO_CHANGE:
        return change
    words = change.label if change.label not in ("", NO_CHANGE) else "something has changed"
    return change.model_copy(update={"caption": words, "label": words})


def _settled(
    row: TileRow, roles: dict[tuple[str, int], tuple[str | None, bool]], stack: Stack, visibility: Visibility
) -> TileRow:
    """A tile has changed if it saw part of a polygon, and each polygon is in the `changes` of one tile."""
    dates = {"from_date": stack.labels[row.interval], "to_date": stack.labels[row.interval + 1]}
    if row.status == "error":
        return row.model_copy(update=dates)
    lists: dict[str, list[TileChange]] = {"changes": [], "also_seen": [], "set_aside": []}
    for place, change in enumerate(row.changes):
        id, leads = roles.get((row.id, place), (None, False))
        name = "changes" if leads else "also_seen" if id else "set_aside"
        lists[name].append(_worded(change.model_copy(update={"id": id})))
    kept = sorted([*lists["changes"], *lists["also_seen"]], key=lambda change: -change.score)

    no_data, cloud = row.no_data or 0, row.cloud or 0
    clouds = visibility.named_clouds | stack.overview_clouds[row.interval] if visibility.named_clouds.any() else None
    if clouds is not None:
        share = stack.enlarged(clouds, clip(row.window, stack.grid.box), (64, 64)).mean()
        cloud = max(cloud, round(min(float(share), 1 - no_data), 4))
    if kept:
        stands = row.status == "changed" and not lists["set_aside"] and row.caption not in (None, NO_CHANGE)
        verdict = "changed", True, row.caption if stands else kept[0].caption
    elif no_data + cloud > MOSTLY or row.score is None:
        verdict = "no_data", None, "hidden by cloud" if cloud > no_data else "no data"  # type: ignore[assignment]
    else:
        verdict = "unchanged", False, NO_CHANGE

    notices = [notice for notice in row.warnings if notice.code not in ("partly_no_data", "partly_clouded")]
    for code, share, words in (("partly_no_data", no_data, "has no data"), ("partly_clouded", cloud, "is under cloud")):
        if share >= 0.01 and row.score is not None:
            notices.append(
                Notice(code=code, message=f"{share:.0%} of this tile {words}; the result holds for the rest")
            )
    fields = dict(zip(("status", "changed", "caption"), verdict, strict=True))
    filled = {name: changes for name, changes in lists.items() if row.changes or name == "changes"}
    return row.model_copy(update=dates | fields | filled | {"cloud": cloud, "warnings": notices})
