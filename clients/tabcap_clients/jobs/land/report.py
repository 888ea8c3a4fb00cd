"""The raster report: the summary, the map, and a card for each change."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
import shapely

from tabcap.results import Box
from tabcap_clients.jobs.answers import Answers
from tabcap_clients.jobs.land.grid import clip, format_position, shape_of
from tabcap_clients.jobs.land.report_map import RasterMap
from tabcap_clients.jobs.land.scene import Interval
from tabcap_clients.jobs.land.shapes import outline_of
from tabcap_clients.jobs.land.tiles import TileRow, attention_over
from tabcap_clients.jobs.land.write.survey import LandChange, Survey
from tabcap_clients.jobs.land.write.words import format_area, headline
from tabcap_clients.reports.page import Comparison, Entry, Page, count

MOST_LISTED = 10_000  # changes with an outline on the map and a card
MOST_PICTURED = 2000
HEAT_CELLS = 28

Fact = tuple[str, str]


class RasterReport:
    def __init__(self, survey: Survey, answers: Answers[TileRow], rows: Iterable[TileRow]) -> None:
        """`rows` are as the results show them."""
        self._survey = survey
        self._scene = survey.scene
        self._rows = rows
        self._map = RasterMap(survey)
        self._row = lru_cache(256)(answers.get)  # neighbouring cards show the same tiles
        by_size = sorted(survey.changes, key=lambda one: -one.geometry.area)
        self._listed = by_size[:MOST_LISTED]
        self._unlisted = by_size[MOST_LISTED:]
        self._pictured = {one.id for one in by_size[:MOST_PICTURED]}

    def page(self) -> Page:
        return Page(
            subject=" → ".join(self._scene.dates),
            headline=headline(self._survey),
            unit="tile",
            overview=self._map.overview(self._unlisted),
            entries=self._entries(),
            facts=list(self._facts()),
            order="Top to bottom",
            summary=self._survey.text,
        )

    def _facts(self) -> Iterator[Fact]:
        scene = self._scene
        yield "Compared", f"{scene.grid.width:,} × {scene.grid.height:,} pixels"
        if scene.resolution and scene.grid.crs:
            yield "Area", f"{scene.intervals[0].visibility.pixels * scene.resolution**2 / 1e6:,.2f} km²"
            yield "Resolution", f"{float(f'{scene.resolution:.2g}'):g} m"
            yield "CRS", ":".join(scene.grid.crs.to_authority() or ["custom"])
        yield "Bands", scene.bands
        yield "Stretch", scene.stretch or "not recorded"
        if scene.method == "spectral":
            yield "Found by", f"the spectrum: {scene.spectrum}"
        yield "Tile", f"{scene.tiles.side} pixels"
        for interval in scene.intervals:
            yield f"Shift of {interval.from_date}" if len(scene.intervals) > 1 else "Shift", _shift(interval)
        for name, share in (("Cloud and shadow", scene.cloud_share), ("No data", scene.no_data_share)):
            if share >= 0.001:
                yield name, f"{share:.1%} of the area"
        if self._unlisted:
            yield "Shown here", f"the {MOST_LISTED:,} largest changes; the totals and the files hold all"

    def _entries(self) -> Iterator[Entry]:
        for one in sorted(self._listed, key=lambda one: (one.change.box[1], one.change.box[0], one.interval)):
            yield self._card(one)
        for row in self._rows:
            if row.status in ("error", "no_data"):
                yield self._unseen_tile(row)

    def _unseen_tile(self, row: TileRow) -> Entry:
        title = row.error.message if row.error else row.caption or ""
        if row.score is not None:
            title += f" in {(row.no_data or 0) + (row.cloud or 0):.0%} of the tile, and no change in the rest"
        when = self._map.when(row.interval)
        entry = Entry("error" if row.error else "no_data", row.id, title, facets=[{**when}])
        entry.facts = [*when.items(), *self._whereabouts(row.window)]
        entry.place = {"box": clip(row.window, self._scene.grid.box), "interval": row.interval}
        return entry

    def _card(self, one: LandChange) -> Entry:
        entry = Entry("change", one.id, one.change.label, one.change.score, review=one.review)
        entry.facets = [self._map.facet(one)]
        entry.place = self._map.place(one)
        entry.facts = [("area", format_area(one.area_m2, one.geometry.area)), *self._map.when(one.interval).items()]
        entry.facts += [*_indices(one), *self._whereabouts(one.change.box)]
        if one.tiles:
            entry.facts.append(("seen by", count(len(one.tiles), "tile")))
            if row := self._row(one.tiles[0]):
                entry.warnings = [notice.message for notice in row.warnings if not notice.code.startswith("partly_")]
        if one.id not in self._pictured:
            entry.warnings.append(f"only the {MOST_PICTURED:,} largest changes have pictures; the map shows this one")
        elif one.window and one.pictures:
            entry.comparisons = [self._comparison(one, one.window)]
        else:
            entry.warnings.append("there are no pictures, since the ground around it could not be read")
        return entry

    def _whereabouts(self, box: Sequence[int]) -> Iterator[Fact]:
        x0, y0, x1, y1 = box
        if resolution := self._scene.resolution:
            (centre,) = self._scene.grid.locate(np.array([[(x0 + x1) / 2, (y0 + y1) / 2]]))
            yield "position", format_position(*centre)
            yield "extent", f"{(x1 - x0) * resolution:,.0f} × {(y1 - y0) * resolution:,.0f} m"
        yield "pixels", f"{x0}, {y0}, {x1}, {y1}"

    def _comparison(self, one: LandChange, window: Box) -> Comparison:
        corner = np.array(window[:2])
        drawn = {
            "box": tuple((one.change.box - np.tile(corner, 2)).tolist()),
            "before_box": None,
            "after_box": None,
            "caption": one.change.label,
            "outline": outline_of(shapely.transform(one.geometry, lambda points: points - corner)),
        }
        tiles = filter(None, (self._row(id) for id, _ in self._scene.tiles.within(window, one.interval)))
        heat = list(attention_over(tiles, window, (HEAT_CELLS, HEAT_CELLS)))
        labels = self._scene.dates[one.interval : one.interval + 2]
        return Comparison(one.pictures, shape_of(window)[::-1], [one.change.model_copy(update=drawn)], heat, labels)


def _shift(interval: Interval) -> str:
    shift = interval.shift
    if shift.state not in ("corrected", "too large") or shift.pixels is None:
        return {"not needed": "none", "off": "not measured"}.get(shift.state, shift.state)
    varies = (shift.largest_pixels or 0) > shift.pixels + 1
    most = f", up to {shift.largest_pixels:.1f}" if varies else ""
    return f"{shift.pixels:.1f} pixels{most}, {shift.state}"


def _indices(one: LandChange) -> Iterator[Fact]:
    for name in ("ndvi", "ndwi", "nbr"):
        before, after = (one.indices.get(f"{name}_{side}") for side in ("before", "after"))
        if before is not None and after is not None:
            yield name.upper(), f"{before:.2f} → {after:.2f}"
