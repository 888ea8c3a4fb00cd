"""What a scene's tiles add up to: each change once, a GeoJSON file, an attention raster and the report's map."""

import warnings
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
import rasterio
from PIL import Image
from rasterio.errors import NotGeoreferencedWarning
from rasterio.windows import Window

from tabcap import InputError
from tabcap.results import Box
from tabcap_clients.jobs.journal import Journal
from tabcap_clients.jobs.land.geojson import write_geojson
from tabcap_clients.jobs.land.grid import format_position
from tabcap_clients.jobs.land.scene import Scene
from tabcap_clients.jobs.rows import Record, heat
from tabcap_clients.jobs.tiling import BOXES, Sighting, group_sightings, merge_changes, mosaic
from tabcap_clients.reports.page import Entry, Page, View, count, pack_heat
from tabcap_clients.reports.pictures import Pictures

BLOCK = 256
NO_DATA = -1
PICTURE_SIDE = 448
HEAT_CELLS = 28


@dataclass(frozen=True)
class Tiles:
    xs: list[int]
    ys: list[int]
    side: int

    def within(self, box: Box) -> Iterator[tuple[str, Box]]:
        """The id and the window of each tile that reaches into `box`, rows first."""
        rows = range(bisect_right(self.ys, box[1] - self.side), bisect_left(self.ys, box[3]))
        columns = range(bisect_right(self.xs, box[0] - self.side), bisect_left(self.xs, box[2]))
        for row, column in product(rows, columns):
            x, y = self.xs[column], self.ys[row]
            yield f"tile-r{row + 1}-c{column + 1}", (x, y, x + self.side, y + self.side)


@dataclass(frozen=True)
class _Found:
    change: Record
    tiles: list[str]
    parts: list[Sequence[int]]


class RasterOutputs:
    def __init__(
        self, scene: Scene, tiles: Tiles, journal: Journal, pictures: Pictures, stamp: str, settings: Record
    ) -> None:
        self._scene, self._grid, self._tiles = scene, scene.grid, tiles
        self._journal, self._pictures, self._key = journal, pictures, (stamp, settings)
        self._resolution = scene.grid.ground_resolution()

    def write(self, subject: str) -> Page:
        found, grid, folder = self._merge(), self._grid, self._journal.folder
        write_geojson(((self._properties(one), one.parts) for one in found), grid, folder / "changes.geojson")
        self._write_attention()
        facts = [("Compared", f"{grid.width:,} × {grid.height:,} pixels")]
        if self._resolution and grid.crs:
            area = grid.width * grid.height * self._resolution**2 / 1e6
            crs = ":".join(grid.crs.to_authority() or ["custom"])
            facts += [
                ("Area", f"{area:,.2f} km²"),
                ("Resolution", f"{float(f'{self._resolution:.2g}'):g} m"),
                ("CRS", crs),
            ]
        facts += [
            ("Bands", self._scene.bands),
            ("Stretch", self._scene.stretch),
            ("Tile", f"{self._tiles.side} pixels"),
        ]
        if self._scene.coverage < 0.999:
            facts.append(("No data", f"{1 - self._scene.coverage:.1%} of the area"))
        overview: Record = {"kind": "map", "size": [grid.width, grid.height], "resolution": self._resolution}
        for name, pixels in zip(("before", "after"), self._scene.overview, strict=True):
            draw = partial(_hatched, pixels, self._scene.overview_valid)
            overview[name] = self._pictures.save((self._key, name), draw)
        headline = f"{count(len(found), 'change')} found" if found else "No change found"
        if not found and not any("score" in record for record in self._journal):
            headline = "Nothing could be compared"
        elif self._scene.coverage < 0.99:
            headline += f" in the {self._scene.coverage:.0%} that has data"
        overview["gaps"] = not self._scene.overview_valid.all()
        return Page(subject, headline, "tile", facts, overview, self._entries(found))

    def _merge(self) -> list[_Found]:
        """Strongest first. In the results, a tile's other sightings move from `changes` to `also_seen`."""
        ids, sightings = [], []
        for record in self._journal:
            for change in _all_changes(record):
                ids.append(record["id"])
                sightings.append(Sighting(tuple(record["window"]), change))
        groups = [
            (merge_changes([sightings[at].change for at in group]), group) for group in group_sightings(sightings)
        ]
        groups.sort(key=lambda item: (-item[0]["score"], item[0]["box"][1], item[0]["box"][0]))
        found, leading = [], set()
        for number, (change, group) in enumerate(groups, 1):
            parts = [sightings[at].change["box"] for at in group]
            found.append(
                _Found(change | {"id": f"change-{number}"}, list(dict.fromkeys(ids[at] for at in group)), parts)
            )
            leading.add(group[0])
            for at in group:
                sightings[at].change["id"] = f"change-{number}"
        positions = iter(range(len(sightings)))

        def divide(record: Record) -> Record:
            own = [next(positions) for _ in _all_changes(record)]
            if own:
                record["changes"] = [sightings[at].change for at in own if at in leading]
                record["also_seen"] = [sightings[at].change for at in own if at not in leading]
            return record

        self._journal.revise(divide)
        return found

    def _properties(self, found: _Found) -> Record:
        properties = {name: found.change[name] for name in ("id", "caption", "label", "score", "box")}
        return properties | {"tiles": " ".join(found.tiles)}

    def _records(self, box: Box) -> list[Record]:
        return [record for id, _ in self._tiles.within(box) if (record := self._journal.get(id))]

    def _write_attention(self) -> None:
        grid, path = self._grid, self._journal.folder / "attention.tif"
        layout = {"tiled": True, "blockxsize": BLOCK, "blockysize": BLOCK, "compress": "deflate", "zlevel": 1}
        with (
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            rasterio.open(
                path, "w", "GTiff", grid.width, grid.height, 1, grid.crs, grid.transform, "float32", NO_DATA,
                bigtiff="if_safer", **layout,
            ) as raster,
        ):  # fmt: skip
            raster.set_band_description(1, "attention")
            for y, x in product(range(0, grid.height, BLOCK), range(0, grid.width, BLOCK)):
                rows, columns = min(BLOCK, grid.height - y), min(BLOCK, grid.width - x)
                values = self._attention((x, y, x + columns, y + rows), (rows, columns))
                raster.write(values, 1, window=Window(x, y, columns, rows))

    def _attention(self, box: Box, shape: tuple[int, int]) -> np.ndarray:
        records = self._records(box)
        answered = [record for record in records if "score" in record]
        values = np.maximum(*_heat(answered, box, shape))
        if len(answered) < len(records):
            values[mosaic(((record["window"], np.ones((1, 1))) for record in answered), box, shape) == 0] = NO_DATA
        if any(record["no_data"] for record in answered):
            with suppress(InputError):
                values[~self._scene.read(box, shape)[2]] = NO_DATA
        return values

    def _entries(self, found: list[_Found]) -> Iterator[Entry]:
        # From top to bottom, which is how files in strips are quick to read.
        for one in sorted(found, key=lambda one: one.change["box"][1]):
            change = one.change
            entry = Entry("change", change["id"], change["label"], change["score"], place=change["box"])
            entry.facts = [*self._whereabouts(change["box"]), ("seen by", count(len(one.tiles), "tile"))]
            notices = (self._journal.get(one.tiles[0]) or {}).get("warnings", ())
            entry.warnings = [notice["message"] for notice in notices]
            with suppress(InputError):  # the damage is in a neighbouring tile, which reports it
                entry.views = [self._view(one)]
            yield entry
        for record in self._journal:
            if record["status"] in ("error", "no_data"):
                title = record["error"]["message"] if "error" in record else record["caption"]
                facts = self._whereabouts(record["window"])
                if record.get("no_data", 1) < 1:
                    title += f" in {record['no_data']:.0%} of the tile, and no change in the rest"
                yield Entry(record["status"], record["id"], title, facts=facts, place=record["window"])

    def _whereabouts(self, box: Sequence[int]) -> list[tuple[str, str]]:
        facts = [("pixels", ", ".join(map(str, box)))]
        if self._resolution:
            centre = self._grid.locate(np.array([[(box[0] + box[2]) / 2, (box[1] + box[3]) / 2]]))[0]
            extent = " × ".join(f"{(box[axis + 2] - box[axis]) * self._resolution:,.0f}" for axis in (0, 1))
            facts = [("position", format_position(*centre)), ("extent", f"{extent} m"), *facts]
        return facts

    def _view(self, found: _Found) -> View:
        """The change in the middle of its surroundings, wherever the tiles' edges fell."""
        box, limits = np.array(found.change["box"]), np.array([self._grid.width, self._grid.height])
        size = np.minimum(limits, max(self._tiles.side, round(1.2 * (box[2:] - box[:2]).max())))
        corner = np.clip((box[:2] + box[2:] - size) // 2, 0, limits - size)
        area = tuple(np.append(corner, corner + size).tolist())
        columns, rows = np.maximum(1, np.rint(size * min(1, PICTURE_SIDE / size.max()))).astype(int).tolist()
        *dates, valid = self._scene.read(area, (rows, columns))
        names = [
            self._pictures.save((self._key, area, side), partial(_hatched, pixels, valid))
            for side, pixels in enumerate(dates)
        ]
        boxes = {name: (found.change[name] - np.tile(corner, 2)).tolist() for name in BOXES if name in found.change}
        maps = _heat(self._records(area), area, (HEAT_CELLS, HEAT_CELLS))
        return View(names, size.tolist(), [{"caption": found.change["label"], **boxes}], pack_heat(maps))


def _all_changes(record: Record) -> list[Record]:
    changes = [*record.get("changes", ()), *record.get("also_seen", ())]
    return sorted(changes, key=lambda change: (-change["score"], change["box"]))


def _heat(records: list[Record], box: Box, shape: tuple[int, int]) -> list[np.ndarray]:
    attentive = [record for record in records if "attention" in record]
    return [
        mosaic(((record["window"], heat(record["attention"][side])) for record in attentive), box, shape)
        for side in ("before", "after")
    ]


def _hatched(pixels: np.ndarray, valid: np.ndarray) -> Image.Image:
    """Stripes where there is no data, which no ground could be mistaken for."""
    rows, columns = np.nonzero(~valid)
    pixels = pixels.copy()
    pixels[rows, columns] = np.where((rows + columns) % 12 < 3, 150, 205)[:, None]
    return Image.fromarray(pixels)
