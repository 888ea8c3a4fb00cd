"""Storing the scene, and each polygon as a finding with its id, its pictures and its spectrum."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import shapely

from tabcap import Change, InputError
from tabcap_clients.jobs.findings import Finding
from tabcap_clients.jobs.job import Workspace
from tabcap_clients.jobs.land.detect.ids import earlier_ids, move_findings
from tabcap_clients.jobs.land.detect.pictures import PictureCutter, window_around
from tabcap_clients.jobs.land.detect.polygons import IntervalTracer
from tabcap_clients.jobs.land.detect.tracing import Polygon
from tabcap_clients.jobs.land.grid import clip, ground_areas, shape_of
from tabcap_clients.jobs.land.prepare.stack import Stack
from tabcap_clients.jobs.land.scene import PolygonRecord, Scene, StoredGrid
from tabcap_clients.jobs.land.shapes import burn, coarse_outline, geometry_of, outline_of, with_geometry
from tabcap_clients.jobs.land.tiles import TileChange, TileRow, Tiles, worded

SURROUNDINGS = {"model": 1, "spectral": 0.375}  # the least side of a finding's pictures, in tiles
MEASURED_SIDE = 256  # pixels to which a larger polygon is shrunk for its mean spectrum


@dataclass(frozen=True)
class _Draft:
    """A finding that lacks its id, and its outline and embedding, which are too large to hold for all at once."""

    finding: Finding
    polygon: Polygon

    @property
    def family(self) -> tuple[str, bool]:
        return _family(self.finding)


class Concluder:
    def __init__(self, stack: Stack, tiles: Tiles, workspace: Workspace[TileRow], key: object) -> None:
        self._stack, self._tiles, self._workspace = stack, tiles, workspace
        self._cutter = PictureCutter(stack, workspace.pictures, key)
        self._driving = workspace.captioner.info().driving

    def store(self, districts: dict[str, shapely.MultiPolygon]) -> None:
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

    def _draft(self, polygon: Polygon, area_m2: float | None, interval: int, scene: str) -> _Draft:
        stack = self._stack
        record = PolygonRecord(area_m2=area_m2, sightings=[(one.tile, one.place) for one in polygon.sightings])
        record.is_cloud = not polygon.sightings
        finding = Finding(id="", scene=scene, doubt=self._doubt(polygon.change))
        box = clip(polygon.geometry.bounds, stack.grid.box)
        least_side = round(SURROUNDINGS[stack.selection.method] * self._tiles.side)
        # Where the surroundings are damaged, a tile that saw the change can still be read.
        tiles = [clip(one.window, stack.grid.box) for one in polygon.sightings[:1]]
        for window in (window_around(box, least_side, stack.grid), *tiles):
            with suppress(InputError):
                finding.pictures, finding.window = self._cutter.pair(interval, window), window
                break
        with suppress(InputError):
            finding.spectrum = self._spectrum(polygon, interval)
        finding.record = record.model_dump(exclude_defaults=True)
        return _Draft(finding, polygon)

    def _doubt(self, change: TileChange) -> str | None:
        is_named = self._workspace.only.matching(change.category, change.object)
        if change.category in self._driving and not is_named:
            return "a vehicle, which is no change of the land; --only vehicle keeps them"
        return change.doubt

    def _spectrum(self, polygon: Polygon, interval: int) -> list[float] | None:
        box = clip(polygon.geometry.bounds, self._stack.grid.box)
        rows, columns = np.minimum(shape_of(box), MEASURED_SIDE).tolist()
        if not self._stack.selection.spectra[0]:
            return None
        values = self._stack.spectra(interval, box, (rows, columns))
        inside = (burn([(polygon.geometry, 1)], box, (rows, columns)) > 0) & np.isfinite(values).all(axis=0)
        return np.log(values[:, inside].clip(1e-3)).mean(axis=1).round(4).tolist() if inside.any() else None

    def _ids(self, drafts: Sequence[_Draft]) -> Iterator[str]:
        findings = self._workspace.findings
        earlier = defaultdict[tuple[str, bool], dict[str, shapely.Geometry]](dict)
        for finding in findings.ever():
            if finding.change and not finding.added:
                earlier[_family(finding)][finding.id] = geometry_of(finding.change)
        known = {}
        for family in {draft.family for draft in drafts}:
            places = [at for at, draft in enumerate(drafts) if draft.family == family]
            found = earlier_ids([drafts[at].polygon.geometry for at in places], earlier[family])
            known |= {places[at]: id for at, id in found.items()}
        for at, draft in enumerate(drafts):
            yield known.get(at) or findings.new_id("cloud" if _is_cloud(draft.finding) else "change")

    def _finished(self, draft: _Draft, id: str) -> Finding:
        polygon = draft.polygon
        change = worded(with_geometry(polygon.change, polygon.geometry), self._stack.grid)
        fields = change.model_dump(exclude={"id", "doubt"}) | {"embedding": self._embedding(polygon)}
        return draft.finding.model_copy(update={"id": id, "change": Change(**fields)})

    def _embedding(self, polygon: Polygon) -> list[float] | None:
        """From the tile that had the best view."""
        for sighting in polygon.sightings[:1]:
            if row := self._workspace.answers.get(sighting.tile):
                return row.changes[sighting.place].embedding
        return None


def _is_cloud(finding: Finding) -> bool:
    return bool(finding.record.get("is_cloud"))


def _family(finding: Finding) -> tuple[str, bool]:
    """An id never passes to other dates, nor between a cloud and a change."""
    return finding.scene, _is_cloud(finding)
