"""Storing the scene, and each polygon as a finding with its id, its pictures and its spectrum."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import shapely

from tabcap import Change, InputError
from tabcap_clients.jobs.findings import Finding
from tabcap_clients.jobs.job import Workspace
from tabcap_clients.jobs.land.detect.covers import NEEDED, Naming, is_contradicted, name_change
from tabcap_clients.jobs.land.detect.ids import earlier_ids, move_findings
from tabcap_clients.jobs.land.detect.pictures import PictureCutter, window_around
from tabcap_clients.jobs.land.detect.polygons import IntervalTracer
from tabcap_clients.jobs.land.detect.tracing import Polygon
from tabcap_clients.jobs.land.grid import clip, ground_areas, shape_of
from tabcap_clients.jobs.land.prepare.reflectance import INDICES, Reflectance
from tabcap_clients.jobs.land.prepare.stack import Stack
from tabcap_clients.jobs.land.scene import PolygonRecord, Scene, StoredGrid
from tabcap_clients.jobs.land.shapes import burn, coarse_outline, geometry_of, outline_of, with_geometry
from tabcap_clients.jobs.land.tiles import TileChange, TileRow, Tiles, worded

SURROUNDINGS = {"model": 1, "spectral": 0.375}  # the least side of a finding's pictures, in tiles
CLOUD_WARNING = (
    "{share:.0%} of the area was taken for cloud or its shadow, as snow can be, and was not compared; the map shows "
    "where, `tabcap review` brings a part back, and --no-clouds compares it all"
)
DARKEST = 0.004  # reflectance, below which a logarithm would measure only noise
MEASURED_SIDE = 256  # pixels to which a larger polygon is shrunk for its mean spectrum


@dataclass(frozen=True)
class _Draft:
    """A finding that lacks its id, and its outline and embedding, which are too large to hold for all at once."""

    finding: Finding
    polygon: Polygon


class Concluder:
    def __init__(self, stack: Stack, tiles: Tiles, workspace: Workspace[TileRow], key: object) -> None:
        self._stack, self._tiles, self._workspace = stack, tiles, workspace
        self._cutter = PictureCutter(stack, workspace.pictures, key)
        self._driving = workspace.captioner.info().driving

    def store(self, districts: dict[str, shapely.MultiPolygon]) -> list[str]:
        """It returns what the user should be warned of."""
        stack, store = self._stack, self._workspace.store
        intervals, drafts = [], []
        for at in stack.intervals:
            tracer = IntervalTracer(stack, self._tiles, self._workspace.answers, at)
            intervals.append(tracer.described())
            # From top to bottom, which is how files in strips are quick to read.
            polygons = sorted([*tracer.polygons(), *tracer.clouds()], key=lambda one: one.geometry.bounds[1::-1])
            areas = ground_areas([one.geometry for one in polygons], stack.grid)
            drafts += [self._draft(*one, at, intervals[at].name) for one in zip(polygons, areas, strict=True)]
        drafts.sort(key=lambda draft: -draft.polygon.change.score)
        is_whole = stack.area.covers(shapely.box(*stack.grid.box))
        scene = Scene(
            inputs=stack.inputs.absolute(),
            stored_grid=StoredGrid.of(stack.grid),
            tiles=self._tiles,
            intervals=intervals,
            resolution=stack.selection.resolution,
            method=stack.selection.method,
            bands=stack.selection.picture_titles,
            spectrum=stack.selection.spectrum_titles,
            indices=[name for name, roles in INDICES.items() if set(roles) <= set(stack.selection.roles)],
            stretch=stack.overview.stretch.description,
            overviews=self._cutter.overviews(),
            has_gaps=not all(valid.all() for valid in stack.overview.valid),
            area=[] if is_whole else coarse_outline(stack.area, stack.grid),
            districts={name: outline_of(geometry) for name, geometry in districts.items()},
        )
        with store.transaction(durable=True):
            store.save("scene", scene)
            move_findings(store, stack.grid)
            ids = self._ids(drafts)
            self._workspace.findings.replace(map(self._finished, drafts, ids))
        clouded = sum(draft.polygon.geometry.area for draft in drafts if _is_cloud(draft.finding))
        share = clouded / max(1, sum(interval.visibility.pixels for interval in intervals))
        return [CLOUD_WARNING.format(share=share)] if share >= 0.01 else []

    def _draft(self, polygon: Polygon, area_m2: float | None, interval: int, scene: str) -> _Draft:
        stack = self._stack
        record = PolygonRecord(area_m2=area_m2, sightings=[(one.tile, one.place) for one in polygon.sightings])
        record.is_cloud = not polygon.sightings
        finding = Finding(id="", scene=scene)
        box = clip(polygon.geometry.bounds, stack.grid.box)
        least_side = round(SURROUNDINGS[stack.selection.method] * self._tiles.side)
        # Where the surroundings are damaged, a tile that saw the change can still be read.
        tiles = [clip(one.window, stack.grid.box) for one in polygon.sightings[:1]]
        for window in (window_around(box, least_side, stack.grid), *tiles):
            with suppress(InputError):
                finding.pictures, finding.window = self._cutter.pair(interval, window), window
                break
        with suppress(InputError):
            if (values := self._pixels(polygon, interval)).size:
                reflectance = stack.overview.reflectance[interval]
                finding.spectrum = np.log(reflectance.scaled(values).clip(DARKEST)).mean(axis=1).round(4).tolist()
                record.indices = reflectance.indices(values)
                polygon = self._vetoed(polygon, reflectance, values.mean(axis=1), record.indices)
        finding.doubt = self._doubt(polygon.change)
        finding.record = record.model_dump(exclude_defaults=True)
        return _Draft(finding, polygon)

    def _doubt(self, change: TileChange) -> str | None:
        is_named = self._workspace.only.matching(change.category, change.object)
        if change.category in self._driving and not is_named:
            return "a vehicle, which is no change of the land; --only vehicle keeps them"
        return change.doubt

    def _pixels(self, polygon: Polygon, interval: int) -> np.ndarray:
        """[2 × bands, n]: those of its pixels that were seen."""
        if not self._stack.selection.roles:
            return np.zeros((0, 0))
        box = clip(polygon.geometry.bounds, self._stack.grid.box)
        rows, columns = np.clip(shape_of(box), 1, MEASURED_SIDE).tolist()
        values = self._stack.spectra(interval, box, (rows, columns), through_clouds=True)
        return values[:, (burn([(polygon.geometry, 1)], box, (rows, columns)) > 0) & np.isfinite(values).all(axis=0)]

    def _vetoed(
        self, polygon: Polygon, reflectance: Reflectance, mean: np.ndarray, indices: dict[str, float]
    ) -> Polygon:
        """Under the spectrum's own name, if it rules out the one that the tiles gave."""
        before, after = reflectance.ground(mean)
        if not reflectance.has(*NEEDED) or not is_contradicted(polygon.change, before, after, indices):
            return polygon
        naming = name_change(before, after, "difference", polygon.geometry.area * self._stack.selection.metres**2)
        change = naming.given_to(polygon.change)
        if is_contradicted(change, before, after, indices):
            change = Naming().given_to(change)
        return replace(polygon, change=change)

    def _ids(self, drafts: Sequence[_Draft]) -> Iterator[str]:
        findings = self._workspace.findings
        earlier = defaultdict[tuple[str, bool], dict[str, shapely.Geometry]](dict)
        for finding in findings.ever():
            if finding.change and not finding.added:
                earlier[_family(finding)][finding.id] = geometry_of(finding.change)
        known: dict[int, str] = {}
        for family in {_family(draft.finding) for draft in drafts}:
            places = [at for at, draft in enumerate(drafts) if _family(draft.finding) == family]
            found = earlier_ids([drafts[at].polygon.geometry for at in places], earlier[family])
            known |= {places[at]: id for at, id in found.items()}
        for at, draft in enumerate(drafts):
            yield known.get(at) or findings.new_id("cloud" if _is_cloud(draft.finding) else "change")

    def _finished(self, draft: _Draft, id: str) -> Finding:
        polygon = draft.polygon
        change = worded(with_geometry(polygon.change, polygon.geometry), self._stack.grid)
        fields = change.model_dump(exclude={"id", "doubt"}) | {"embedding": self._embedding(polygon)}
        return draft.finding.model_copy(update={"id": id, "change": Change.model_validate(fields)})

    def _embedding(self, polygon: Polygon) -> list[float] | None:
        """From the tile that had the best view."""
        row = self._workspace.answers.get(polygon.sightings[0].tile) if polygon.sightings else None
        return row.changes[polygon.sightings[0].place].embedding if row else None


def _is_cloud(finding: Finding) -> bool:
    return bool(finding.record.get("is_cloud"))


def _family(finding: Finding) -> tuple[str, bool]:
    """An id never passes to other dates, nor between a cloud and a change."""
    return finding.scene, _is_cloud(finding)
