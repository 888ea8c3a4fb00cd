"""The raster report: the totals, the map, and a card for each change."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import starmap, zip_longest
from typing import Any

import numpy as np
import shapely

from tabcap.results import Box
from tabcap_clients.jobs.answers import Answers
from tabcap_clients.jobs.land.grid import clip, format_position, shape_of
from tabcap_clients.jobs.land.shapes import MAP_DETAIL, from_outline, outline_of
from tabcap_clients.jobs.land.tiles import TileRow, attention_over
from tabcap_clients.jobs.land.write.survey import LandChange, Survey
from tabcap_clients.jobs.land.write.words import format_area, headline
from tabcap_clients.reports.page import Comparison, Entry, Overview, Page, count, facets_of

MOST_LISTED = 10_000  # changes with an outline on the map and a card
MOST_PICTURED = 2000
HEAT_CELLS = 28


class RasterReport:
    def __init__(self, survey: Survey, answers: Answers[TileRow], rows: Iterable[TileRow]) -> None:
        """`rows` are as the results show them."""
        self._survey, self._scene, self._legend, self._rows = survey, survey.scene, survey.legend, rows
        self._row = lru_cache(256)(answers.get)  # neighbouring cards show the same tiles
        by_size = sorted(survey.changes, key=lambda one: -one.geometry.area)
        self._listed, self._unlisted = by_size[:MOST_LISTED], by_size[MOST_LISTED:]
        self._pictured = {one.change.id for one in by_size[:MOST_PICTURED]}

    def page(self) -> Page:
        subject = " → ".join(self._scene.dates)
        return Page(
            subject,
            headline(self._survey),
            "tile",
            self._map(),
            self._entries(),
            self._facts(),
            order="Top to bottom",
            summary=self._survey.text,
        )

    def _facts(self) -> list[tuple[str, str]]:
        scene = self._scene
        facts = [("Compared", f"{scene.grid.width:,} × {scene.grid.height:,} pixels")]
        if scene.resolution and scene.grid.crs:
            facts += [
                ("Area", f"{scene.intervals[0].visibility.pixels * scene.resolution**2 / 1e6:,.2f} km²"),
                ("Resolution", f"{float(f'{scene.resolution:.2g}'):g} m"),
                ("CRS", ":".join(scene.grid.crs.to_authority() or ["custom"])),
            ]
        facts += [("Bands", scene.bands), ("Stretch", scene.stretch or "not recorded")]
        if scene.method == "spectral":
            facts.append(("Found by", f"IR-MAD on {scene.spectrum}"))
        facts.append(("Tile", f"{scene.tiles.side} pixels"))
        for interval in scene.intervals:
            shift = interval.shift
            words = {"not needed": "none", "off": "not measured"}.get(shift.state, shift.state)
            if shift.state in ("corrected", "too large") and shift.pixels is not None and shift.largest_pixels:
                most = f", up to {shift.largest_pixels:.1f}" if shift.largest_pixels > shift.pixels + 1 else ""
                words = f"{shift.pixels:.1f} pixels{most}, {words}"
            facts.append((f"Shift of {interval.from_date}" if len(scene.intervals) > 1 else "Shift", words))
        for name, share in (("Cloud and shadow", scene.cloud_share), ("No data", scene.no_data_share)):
            if share >= 0.001:
                facts.append((name, f"{share:.1%} of the area"))
        if self._unlisted:
            facts.append(("Shown here", f"the {MOST_LISTED:,} largest changes; the totals and the files hold all"))
        return facts

    def _map(self) -> Overview:
        scene = self._scene
        data = {
            "size": [scene.grid.width, scene.grid.height],
            "resolution": scene.resolution,
            "dates": [{"label": label, "picture": name} for label, name in zip_longest(scene.dates, scene.overviews)],
            "intervals": [name for at in range(len(scene.intervals)) for _, name in self._when(at)],
            "unlisted": list(self._groups()),
            "clouds": list(self._clouds()),
            "districts": list(filter(None, starmap(self._district, self._survey.districts.items()))),
            "area": self._path(from_outline(scene.area)),
            "gaps": scene.has_gaps,
        }
        return Overview("map", data, scene.overviews, "Show on the map")

    def _groups(self) -> Iterator[dict[str, Any]]:
        """The changes without a card, for the totals. Those that the filters cannot tell apart are added up."""
        groups = defaultdict[tuple[object, ...], list[LandChange]](list)
        for one in self._unlisted:
            score = math.floor(100 * one.change.score + 1e-9) / 100  # the filter's step
            groups[score, one.change.label, one.review, *self._facet(one).values()].append(one)
        for (score, title, *_), group in groups.items():
            colour = self._legend.colour(group[0].change.category)
            place = {"count": len(group), "area": sum(map(_area, group)), "colour": colour}
            facet = self._facet(group[0]) | {"review": group[0].review}
            yield {"title": title, "score": score, "facets": [facet], "place": place}

    def _facet(self, one: LandChange) -> dict[str, str | Sequence[str] | None]:
        district = {"district": one.district or "outside the districts"} if self._survey.districts else {}
        return facets_of([one.change])[0] | dict(self._when(one.interval)) | district

    def _district(self, name: str, geometry: shapely.Geometry) -> dict[str, Any] | None:
        scene = shapely.box(*self._scene.grid.box)
        inside = geometry.intersection(scene)
        if not inside.area:
            return None
        middle = inside.point_on_surface().coords[0]
        return {"name": name, "path": self._path(geometry), "middle": middle, "share": inside.area / scene.area}

    def _clouds(self) -> Iterator[dict[str, Any]]:
        for at, interval in enumerate(self._scene.intervals):
            if interval.masked_clouds:
                yield {"interval": at, "path": self._path(from_outline(interval.masked_clouds)), "guessed": False}
        for one in self._survey.clouds:
            yield {"interval": one.interval, "path": self._path(one.geometry), "guessed": True, "id": one.id}

    def _path(self, geometry: shapely.Geometry) -> str:
        """In SVG's notation."""
        simple = geometry.simplify(max(self._scene.grid.box) / MAP_DETAIL)
        rings = (ring[:-1] for polygon in outline_of(simple) for ring in polygon if ring)
        return "".join("M" + " ".join(f"{x:.1f} {y:.1f}".replace(".0", "") for x, y in ring) + "Z" for ring in rings)

    def _entries(self) -> Iterator[Entry]:
        for one in sorted(self._listed, key=lambda one: (one.change.box[1], one.change.box[0], one.interval)):
            yield self._card(one)
        for row in self._rows:
            if row.status in ("error", "no_data"):
                title = row.error.message if row.error else row.caption or ""
                if row.score is not None:
                    title += f" in {(row.no_data or 0) + (row.cloud or 0):.0%} of the tile, and no change in the rest"
                facts = [*self._when(row.interval), *self._whereabouts(row.window)]
                place = {"box": clip(row.window, self._scene.grid.box), "interval": row.interval}
                entry = Entry("error" if row.error else "no_data", row.id, title, facts=facts, place=place)
                entry.facets = [dict(self._when(row.interval))]
                yield entry

    def _card(self, one: LandChange) -> Entry:
        change, when = one.change, self._when(one.interval)
        entry = Entry(
            "change", change.id or "", change.label, change.score, facets=[self._facet(one)], review=one.review
        )
        entry.facts = [("area", format_area(one.area_m2, one.geometry.area)), *when, *self._whereabouts(change.box)]
        entry.facts.append(("seen by", count(len(one.tiles), "tile")))
        entry.place = {
            "box": change.box,
            "interval": one.interval,
            "path": self._path(one.geometry),
            "top": _highest_point(one.geometry),
            "area": _area(one),
            "colour": self._legend.colour(change.category),
        }
        row = self._row(one.tiles[0]) if one.tiles else None
        entry.warnings = (
            [notice.message for notice in row.warnings if not notice.code.startswith("partly_")] if row else []
        )
        if change.id not in self._pictured:
            entry.warnings.append(f"only the {MOST_PICTURED:,} largest changes have pictures; the map shows this one")
        elif one.window and one.pictures:
            entry.comparisons = [self._comparison(one, one.window)]
        else:
            entry.warnings.append("there are no pictures, since the ground around it could not be read")
        return entry

    def _when(self, interval: int) -> list[tuple[str, str]]:
        labels = self._scene.dates
        return [("interval", f"{labels[interval]} to {labels[interval + 1]}")] if len(labels) > 2 else []

    def _whereabouts(self, box: Sequence[int]) -> list[tuple[str, str]]:
        facts = [("pixels", ", ".join(map(str, box)))]
        if resolution := self._scene.resolution:
            centre = self._scene.grid.locate(np.array([[(box[0] + box[2]) / 2, (box[1] + box[3]) / 2]]))[0]
            extent = " × ".join(f"{(box[axis + 2] - box[axis]) * resolution:,.0f}" for axis in (0, 1))
            facts = [("position", format_position(*centre)), ("extent", f"{extent} m"), *facts]
        return facts

    def _comparison(self, one: LandChange, window: Box) -> Comparison:
        box, corner = np.array(one.change.box), np.array(window[:2])
        drawn = {
            "box": tuple((box - np.tile(corner, 2)).tolist()),
            "before_box": None,
            "after_box": None,
            "caption": one.change.label,
            "outline": outline_of(shapely.transform(one.geometry, lambda points: points - corner)),
        }
        tiles = filter(None, (self._row(id) for id, _ in self._scene.tiles.within(window, one.interval)))
        heat = list(attention_over(tiles, window, (HEAT_CELLS, HEAT_CELLS)))
        labels = self._scene.dates[one.interval : one.interval + 2]
        return Comparison(one.pictures, shape_of(window)[::-1], [one.change.model_copy(update=drawn)], heat, labels)


def _area(one: LandChange) -> float:
    """In square metres, or in pixels where the rasters have no place on the ground."""
    return round(one.geometry.area if one.area_m2 is None else one.area_m2, 2)


def _highest_point(geometry: shapely.Geometry) -> list[float]:
    corners = shapely.get_coordinates(geometry)
    return list(corners[corners[:, 1].argmin()].round(1).tolist())
