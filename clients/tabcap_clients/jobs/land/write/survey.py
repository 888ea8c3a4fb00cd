"""The findings as the files show them: under the verdicts, and through the filters."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

import shapely

from tabcap.results import Box
from tabcap_clients.jobs.judging import Judged
from tabcap_clients.jobs.land.categories import Legend
from tabcap_clients.jobs.land.grid import Grid, ground_areas
from tabcap_clients.jobs.land.scene import PolygonRecord, Scene
from tabcap_clients.jobs.land.shapes import from_outline, geometry_of, polygons_of, with_geometry
from tabcap_clients.jobs.land.tiles import TileChange, worded

DUPLICATE = 0.5  # the share of a polygon inside one that a reviewer added, from which it is that one


@dataclass(frozen=True)
class LandChange:
    id: str
    change: TileChange
    """Without its outline and its embedding."""
    geometry: shapely.MultiPolygon
    interval: int
    area_m2: float | None
    record: PolygonRecord
    review: str | None
    pictures: Sequence[str]
    window: Box | None
    """The part of the grid that the pictures show."""
    reason: str | None
    """Why it is set aside, if it is."""
    district: str | None = None

    @property
    def tiles(self) -> list[str]:
        return list(dict.fromkeys(tile for tile, _ in self.record.sightings))

    @property
    def indices(self) -> dict[str, float]:
        return self.record.indices


@dataclass
class Survey:
    scene: Scene
    legend: Legend
    warnings: list[str]
    changes: list[LandChange] = field(default_factory=list)
    """Strongest first."""
    left_out: list[LandChange] = field(default_factory=list)
    """What is set aside, or does not pass the filters."""
    districts: dict[str, shapely.MultiPolygon] = field(default_factory=dict)
    text: str = ""
    """The written summary."""

    @property
    def clouds(self) -> list[LandChange]:
        """What was taken for cloud without a product's mask."""
        return [one for one in self.left_out if one.record.is_cloud]


def survey_of(
    scene: Scene, findings: Iterable[Judged], shows: Callable[[Judged], bool], categories: Sequence[str]
) -> Survey:
    kept: list[LandChange] = []
    left_out: list[LandChange] = []
    for judged in findings:
        if one := _land_change(judged, scene):
            (kept if shows(judged) and not judged.reason else left_out).append(one)
    kept = _without_overlaps(kept, scene.grid)
    kept.sort(key=lambda one: (-one.change.score, one.change.box[1], one.change.box[0], one.interval))
    for one in (one for one in kept if one.record.is_cloud):  # a reviewer saw the ground there
        visibility = scene.intervals[one.interval].visibility
        visibility.cloud_share = max(0, visibility.cloud_share - one.geometry.area / visibility.pixels)
    legend = Legend([*categories, *sorted({one.change.category or "" for one in kept})])
    districts = {name: from_outline(outline) for name, outline in scene.districts.items()}
    return Survey(scene, legend, [], _with_districts(kept, districts), left_out, districts)


def _with_districts(changes: list[LandChange], districts: dict[str, shapely.MultiPolygon]) -> list[LandChange]:
    """Each is in the one that holds most of it. Of two that hold it whole, it is in the smaller."""
    places = shapely.STRtree([one.geometry for one in changes])
    held = [0.0] * len(changes)
    for name, district in sorted(districts.items(), key=lambda item: item[1].area):
        inside = set(places.query(district, "contains").tolist())
        for at in places.query(district, "intersects").tolist():
            geometry = changes[at].geometry
            if at not in inside:  # cutting first spares the work on a border of many corners
                geometry &= polygons_of([shapely.clip_by_rect(district, *geometry.bounds)])
            if geometry.area > held[at] + 1e-6:
                held[at], changes[at] = geometry.area, replace(changes[at], district=name)
    return changes


def _land_change(judged: Judged, scene: Scene) -> LandChange | None:
    """None for what a reviewer added to other dates, or to other ground."""
    finding, interval = judged.finding, scene.interval_named(judged.finding.scene)
    if finding.change is None or interval is None:
        return None
    record = PolygonRecord(**finding.record)
    change = worded(finding.change, scene.grid).model_copy(
        update={"id": finding.id, "outline": None, "embedding": None}
    )
    geometry = geometry_of(finding.change)
    one = LandChange(
        finding.id,
        change,
        geometry,
        interval,
        record.area_m2,
        record,
        judged.review,
        finding.pictures,
        finding.window,
        judged.reason,
    )
    if finding.added:
        inside = polygons_of([geometry & shapely.box(*scene.grid.box)])
        return None if inside.is_empty else _reshaped(one, inside, scene.grid)
    return one


def _without_overlaps(changes: list[LandChange], grid: Grid) -> list[LandChange]:
    """What a reviewer added takes its ground from whatever lay there, so that no ground counts twice."""
    places, duplicates = shapely.STRtree([one.geometry for one in changes]), set()
    for at in reversed(range(len(changes))):  # the latest first
        added = changes[at]
        if added.review != "added" or at in duplicates:
            continue
        for near in places.query(added.geometry, "intersects").tolist():
            other = changes[near]
            shared = (other.geometry & added.geometry).area
            if near == at or other.interval != added.interval or not shared:
                continue
            if shared >= DUPLICATE * other.geometry.area:
                duplicates.add(near)
            else:
                changes[near] = _reshaped(other, polygons_of([other.geometry - added.geometry]), grid)
    return [one for at, one in enumerate(changes) if at not in duplicates]


def _reshaped(one: LandChange, geometry: shapely.MultiPolygon, grid: Grid) -> LandChange:
    change = with_geometry(one.change, geometry).model_copy(update={"outline": None})
    return replace(one, change=change, geometry=geometry, area_m2=ground_areas([geometry], grid)[0])
