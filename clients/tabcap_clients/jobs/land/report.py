"""The raster report: the totals, the map, and a card for each change."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import shapely
from PIL import Image

from tabcap import InputError
from tabcap.results import Box
from tabcap_clients.jobs.job import Workspace
from tabcap_clients.jobs.land.categories import Legend
from tabcap_clients.jobs.land.findings import LandChange, Survey
from tabcap_clients.jobs.land.grid import clip, format_position
from tabcap_clients.jobs.land.shapes import outline_of, trace
from tabcap_clients.jobs.land.stack import Stack
from tabcap_clients.jobs.land.summary import describe_shift, format_area, headline
from tabcap_clients.jobs.land.tiles import TileRow, Tiles, attention_over
from tabcap_clients.reports.page import Comparison, Entry, Overview, Page, count, facets_of

MOST_LISTED = 10_000  # changes with an outline on the map and a card
MOST_PICTURED = 2000
PICTURE_SIDE = 448
SURROUNDINGS = {"model": 0.625, "spectral": 0.25}  # the least side of a card's picture, in tiles
HEAT_CELLS = 28
MAP_DETAIL = 8192  # steps across the map, to which its outlines are simplified


class RasterReport:
    def __init__(
        self, stack: Stack, tiles: Tiles, findings: Survey, legend: Legend, workspace: Workspace[TileRow], key: object
    ) -> None:
        """`key` changes whenever the pictures would."""
        self._stack, self._tiles, self._findings, self._legend = stack, tiles, findings, legend
        self._journal, self._pictures, self._key = workspace.answers, workspace.pictures, key
        self._row = lru_cache(256)(self._journal.get)  # neighbouring cards show the same tiles
        by_size = sorted(findings.changes, key=lambda one: -one.geometry.area)
        self._listed, self._unlisted = by_size[:MOST_LISTED], by_size[MOST_LISTED:]
        self._pictured = {one.change.id for one in by_size[:MOST_PICTURED]}

    def page(self) -> Page:
        subject = " → ".join(self._stack.labels)
        return Page(
            subject,
            headline(self._findings),
            "tile",
            self._map(),
            self._entries(),
            self._facts(),
            order="Top to bottom",
        )

    def _facts(self) -> list[tuple[str, str]]:
        stack, findings = self._stack, self._findings
        facts = [("Compared", f"{stack.grid.width:,} × {stack.grid.height:,} pixels")]
        if stack.resolution and stack.grid.crs:
            facts += [
                ("Area", f"{findings.visibility[0].pixels * stack.resolution**2 / 1e6:,.2f} km²"),
                ("Resolution", f"{float(f'{stack.resolution:.2g}'):g} m"),
                ("CRS", ":".join(stack.grid.crs.to_authority() or ["custom"])),
            ]
        facts += [("Bands", stack.band_titles), ("Stretch", stack.stretch.description)]
        if stack.method == "spectral":
            facts.append(("Found by", f"IR-MAD on {stack.spectrum_titles}"))
        facts.append(("Tile", f"{self._tiles.side} pixels"))
        for date, alignment in zip(stack.labels, stack.alignments, strict=False):
            shift = describe_shift(alignment, stack.resolution)
            words = {"not needed": "none", "off": "not measured"}.get(alignment.state, alignment.state)
            if alignment.state in ("corrected", "too large"):
                varies = shift["largest_pixels"] > shift["pixels"] + 1
                most = f", up to {shift['largest_pixels']:.1f}" if varies else ""
                words = f"{shift['pixels']:.1f} pixels{most}, {words}"
            facts.append((f"Shift of {date}" if len(stack.intervals) > 1 else "Shift", words))
        for name, share in (("Cloud and shadow", findings.cloud_share), ("No data", findings.no_data_share)):
            if share >= 0.001:
                facts.append((name, f"{share:.1%} of the area"))
        if self._unlisted:
            facts.append(("Shown here", f"the {MOST_LISTED:,} largest changes; the totals and the files hold all"))
        return facts

    def _map(self) -> Overview:
        stack, pictures = self._stack, self._pictures
        dates = [
            pictures.save((self._key, "overview", date), partial(_hatched, pixels, ~valid))
            for date, (pixels, valid) in enumerate(zip(stack.overviews, stack.overview_valid, strict=True))
        ]
        data = {
            "size": [stack.grid.width, stack.grid.height],
            "resolution": stack.resolution,
            "dates": [{"label": label, "picture": name} for label, name in zip(stack.labels, dates, strict=True)],
            "intervals": [name for interval in stack.intervals for _, name in self._when(interval)],
            "unlisted": list(self._groups()),
            "clouds": [
                {"interval": interval, "path": path, "guessed": True}
                for interval in stack.intervals
                if (path := self._path(self._clouds(interval)))
            ],
            "districts": [],
            "area": "" if stack.area.covers(shapely.box(*stack.grid.box)) else self._path(stack.area),
            "gaps": not all(valid.all() for valid in stack.overview_valid),
        }
        return Overview("map", data, dates, "Show on the map")

    def _groups(self) -> Iterator[dict[str, Any]]:
        """The changes without a card, for the totals. Those that the filters cannot tell apart are added up."""
        groups = defaultdict[tuple[object, ...], list[LandChange]](list)
        for one in self._unlisted:
            score = math.floor(100 * one.change.score + 1e-9) / 100  # the filter's step
            groups[score, one.change.label, *self._facet(one).values()].append(one)
        for (score, title, *_), group in groups.items():
            colour = self._legend.colour(group[0].change.category)
            place = {"count": len(group), "area": sum(map(_area, group)), "colour": colour}
            yield {"title": title, "score": score, "facets": [self._facet(group[0])], "place": place}

    def _facet(self, one: LandChange) -> dict[str, str | Sequence[str] | None]:
        return facets_of([one.change])[0] | dict(self._when(one.interval))

    def _district(self, name: str, geometry: shapely.Geometry) -> dict[str, Any] | None:
        scene = shapely.box(*self._stack.grid.box)
        inside = geometry.intersection(scene)
        if not inside.area:
            return None
        middle = inside.point_on_surface().coords[0]
        return {"name": name, "path": self._path(geometry), "middle": middle, "share": inside.area / scene.area}

    def _clouds(self, interval: int) -> shapely.Geometry:
        mask = self._stack.overview_clouds[interval] | self._findings.visibility[interval].named_clouds
        clouds = shapely.MultiPolygon([polygon for polygon, _ in trace(mask.astype(np.uint8), (0, 0, 0, 0))])
        scale = np.divide((self._stack.grid.width, self._stack.grid.height), mask.shape[::-1])
        return shapely.transform(clouds.simplify(1), lambda points: points * scale)

    def _path(self, geometry: shapely.Geometry) -> str:
        """In SVG's notation."""
        simple = geometry.simplify(max(self._stack.grid.box) / MAP_DETAIL)
        rings = (ring[:-1] for polygon in outline_of(simple) for ring in polygon if ring)
        return "".join("M" + " ".join(f"{x:.1f} {y:.1f}".replace(".0", "") for x, y in ring) + "Z" for ring in rings)

    def _entries(self) -> Iterator[Entry]:
        # From top to bottom, which is how files in strips are quick to read.
        for one in sorted(self._listed, key=lambda one: (one.change.box[1], one.change.box[0], one.interval)):
            yield self._card(one)
        for row in self._journal:
            if row.status in ("error", "no_data"):
                title = row.error.message if row.error else row.caption or ""
                if row.score is not None:
                    title += f" in {(row.no_data or 0) + (row.cloud or 0):.0%} of the tile, and no change in the rest"
                facts = [*self._when(row.interval), *self._whereabouts(row.window)]
                place = {"box": clip(row.window, self._stack.grid.box), "interval": row.interval}
                entry = Entry("error" if row.error else "no_data", row.id, title, facts=facts, place=place)
                entry.facets = [dict(self._when(row.interval))]
                yield entry

    def _card(self, one: LandChange) -> Entry:
        change, when = one.change, self._when(one.interval)
        entry = Entry("change", change.id or "", change.label, change.score, facets=[self._facet(one)])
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
        row = self._row(one.tiles[0])
        entry.warnings = (
            [notice.message for notice in row.warnings if not notice.code.startswith("partly_")] if row else []
        )
        if change.id not in self._pictured:
            entry.warnings.append(f"only the {MOST_PICTURED:,} largest changes have pictures; the map shows this one")
            return entry
        try:
            entry.comparisons = [self._comparison(one)]
        except InputError as error:
            entry.warnings.append(f"there are no pictures, since the ground around it cannot be read: {error.message}")
        return entry

    def _when(self, interval: int) -> list[tuple[str, str]]:
        labels = self._stack.labels
        return [("interval", f"{labels[interval]} to {labels[interval + 1]}")] if len(labels) > 2 else []

    def _whereabouts(self, box: Sequence[int]) -> list[tuple[str, str]]:
        facts = [("pixels", ", ".join(map(str, box)))]
        if resolution := self._stack.resolution:
            centre = self._stack.grid.locate(np.array([[(box[0] + box[2]) / 2, (box[1] + box[3]) / 2]]))[0]
            extent = " × ".join(f"{(box[axis + 2] - box[axis]) * resolution:,.0f}" for axis in (0, 1))
            facts = [("position", format_position(*centre)), ("extent", f"{extent} m"), *facts]
        return facts

    def _comparison(self, one: LandChange) -> Comparison:
        """The change in the middle of its surroundings, wherever the tiles' edges fell."""
        stack, box, limits = self._stack, np.array(one.change.box), np.array(self._stack.grid.box[2:])
        side = max(SURROUNDINGS[stack.method] * self._tiles.side, 1.2 * (box[2:] - box[:2]).max())
        size = np.minimum(limits, round(side))
        corner = np.clip((box[:2] + box[2:] - size) // 2, 0, limits - size)
        area: Box = clip([*corner, *corner + size], stack.grid.box)
        columns, rows = np.maximum(1, np.rint(size * min(1, PICTURE_SIDE / size.max()))).astype(int).tolist()
        read = cache(partial(stack.read, one.interval, area, (rows, columns)))

        def draw(side: int) -> Image.Image:
            return _hatched((read().before, read().after)[side], read().missing)

        names = [self._pictures.save((self._key, one.interval, area, side), partial(draw, side)) for side in (0, 1)]
        drawn = {
            "box": tuple((box - np.tile(corner, 2)).tolist()),
            "before_box": None,
            "after_box": None,
            "caption": one.change.label,
            "outline": outline_of(shapely.transform(one.geometry, lambda points: points - corner)),
        }
        tiles = filter(None, (self._row(id) for id, _ in self._tiles.within(area, one.interval)))
        heat = list(attention_over(tiles, area, (HEAT_CELLS, HEAT_CELLS)))
        labels = stack.labels[one.interval : one.interval + 2]
        return Comparison(names, size.tolist(), [one.change.model_copy(update=drawn)], heat, labels)


def _area(one: LandChange) -> float:
    """In square metres, or in pixels where the rasters have no place on the ground."""
    return round(one.geometry.area if one.area_m2 is None else one.area_m2, 2)


def _highest_point(geometry: shapely.Geometry) -> list[float]:
    corners = shapely.get_coordinates(geometry)
    return list(corners[corners[:, 1].argmin()].round(1).tolist())


def _hatched(pixels: np.ndarray, missing: np.ndarray) -> Image.Image:
    """Stripes where there is no data, which no ground could be mistaken for."""
    rows, columns = np.nonzero(missing)
    pixels = pixels.copy()
    pixels[rows, columns] = np.where((rows + columns) % 12 < 3, 150, 205)[:, None]
    return Image.fromarray(pixels)
