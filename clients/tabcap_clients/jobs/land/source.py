"""`tabcap raster`: the tiles of a scene."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image, ImageFilter

from tabcap import Captioner, ModelInfo, SetupError
from tabcap.images import resize
from tabcap.results import Box
from tabcap_clients.jobs.job import Task
from tabcap_clients.jobs.journal import Journal
from tabcap_clients.jobs.land.outputs import RasterOutputs, Tiles
from tabcap_clients.jobs.land.scene import Scene
from tabcap_clients.jobs.rows import Record, file_stamp
from tabcap_clients.jobs.tiling import FILL, OVERLAP, caption_tile, tile_starts, visible_patches
from tabcap_clients.reports.page import Page
from tabcap_clients.reports.pictures import Pictures

TILE = 256
SMALLEST_TILE, LARGEST_TILE = 32, 8192
FAR = 2  # the factor beyond the trained range of ground resolution that earns a warning
MOSTLY = 0.5  # a tile that lacks more than this share can show a change, but cannot vouch for "no change"
NO_DATA: Record = {"status": "no_data", "changed": None, "caption": "no data", "changes": ()}
CACHE_BYTES, MOST_CACHE_BYTES = 32 * 2**20, 2**30


class RasterSource:
    command = "raster"
    files: Sequence[str] = ("changes.geojson", "attention.tif")

    def __init__(self, scene: Scene, names: Sequence[str], model: ModelInfo, tile: int | None, overlap: float) -> None:
        self._scene, self._names, self._model = scene, names, model
        grid = scene.grid
        resolution = grid.ground_resolution()
        self.tile = min(tile or _fitting_tile(resolution, model), max(grid.width, grid.height, SMALLEST_TILE))
        self._tiles = Tiles(
            tile_starts(grid.width, self.tile, overlap), tile_starts(grid.height, self.tile, overlap), self.tile
        )
        self.total: int | None = len(self._tiles.xs) * len(self._tiles.ys)
        self.warnings = [*scene.warnings, *_resolution_warnings(resolution, self.tile, model)]
        if not scene.coverage:
            self.warnings.append("the rasters have no data in common")
        if not grid.crs:
            self.warnings.append("the images have no CRS, so changes.geojson holds their own coordinates, not WGS84")
        self._inputs = _files_behind(scene)
        self.settings = {
            "before": _identity(names[0]),
            "after": _identity(names[1]),
            "bands": scene.bands,
            "tile": self.tile,
            "overlap": overlap,
            "size": [grid.width, grid.height],
            "stretch": scene.stretch,
        }

    def tasks(self) -> Iterator[Task]:
        key = file_stamp(*self._inputs)
        for id, window in self._tiles.within((0, 0, self._scene.grid.width, self._scene.grid.height)):
            yield Task(id, {"window": list(window)}, partial(self._caption, window), key)

    def conclude(self, journal: Journal, pictures: Pictures) -> Page:
        outputs = RasterOutputs(self._scene, self._tiles, journal, pictures, file_stamp(*self._inputs), self.settings)
        return outputs.write(" → ".join(Path(name.split(",")[0]).name for name in self._names))

    def _caption(self, window: Box, captioner: Captioner, pictures: Pictures) -> Record:
        before, after, hidden = self._read(window)
        inside = self._inside(window)
        share = 1 - (~hidden).sum() / (hidden.size * inside) if hidden.any() else 0
        visible = None
        if hidden.any():
            # The last valid pixels of a scene are often blended with its padding. Lone missing pixels, such as deep
            # shadow at the no-data value, get no such margin: a few in a hundred would blank the tile.
            padding = Image.fromarray(hidden.astype(np.uint8)).filter(ImageFilter.MinFilter(3))
            hidden |= np.asarray(padding.filter(ImageFilter.MaxFilter(7))) > 0
            visible = visible_patches(hidden, self._model.grid)
            if not visible.any():
                return NO_DATA | {"no_data": 1.0}
            before[hidden] = after[hidden] = FILL
        pixels = resize(before, self._model.size), resize(after, self._model.size)
        record = caption_tile(captioner, *pixels, window, visible if self._model.editable else None)
        limits = [self._scene.grid.width, self._scene.grid.height] * 2
        for change in record["changes"]:
            change |= {name: list(map(min, box, limits)) for name, box in change.items() if name.endswith("box")}
        record["no_data"] = round(max(0.0, float(share)), 4)
        if record["no_data"] >= 0.01:
            message = f"{record['no_data']:.0%} of this tile has no data; the result holds for the rest"
            record["warnings"].append({"code": "partly_no_data", "message": message})
        if record["no_data"] > MOSTLY and not record["changed"]:
            record |= NO_DATA
        return record

    def _read(self, window: Box) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A square, even where the scene is narrower than a tile: squeezing would change the scale of things."""
        side = min(self.tile, 2 * self._model.size)
        box = self._clip(window)
        rows, columns = (max(1, round(length * side / self.tile)) for length in (box[3] - box[1], box[2] - box[0]))
        before, after, valid = self._scene.read(box, (rows, columns))
        if rows == columns == side:
            return before, after, ~valid
        padding = ((0, side - rows), (0, side - columns))
        return np.pad(before, (*padding, (0, 0))), np.pad(after, (*padding, (0, 0))), ~np.pad(valid, padding)

    def _clip(self, window: Box) -> Box:
        return window[0], window[1], min(window[2], self._scene.grid.width), min(window[3], self._scene.grid.height)

    def _inside(self, window: Box) -> float:
        x0, y0, x1, y1 = self._clip(window)
        return (x1 - x0) * (y1 - y0) / self.tile**2


@contextmanager
def open_rasters(
    before: str,
    after: str,
    model: ModelInfo,
    *,
    tile: int | None = None,
    overlap: float = OVERLAP,
    bands: Sequence[str] = (),
    nodata: float | None = None,
) -> Iterator[RasterSource]:
    if tile is not None and not SMALLEST_TILE <= tile <= LARGEST_TILE:
        raise SetupError(f"--tile is {tile}; give {SMALLEST_TILE} to {LARGEST_TILE} pixels")
    with ExitStack() as files:
        # GDAL's own default is 5% of the machine's memory, which a large raster fills.
        files.enter_context(rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES))
        scene = Scene((before, after), bands, nodata, files)
        source = RasterSource(scene, (before, after), model, tile, overlap)
        source.settings["nodata"] = None if nodata is None else str(nodata)
        strips = sum(layer.row_bytes(2 * source.tile) for layers in scene.dates for layer in layers)
        with rasterio.Env(GDAL_CACHEMAX=min(max(CACHE_BYTES, strips), MOST_CACHE_BYTES)):
            yield source


def _fitting_tile(resolution: float | None, model: ModelInfo) -> int:
    """Imagery that is finer than the model's gets larger tiles, so that a building has the size that it knows."""
    if resolution is None or model.ground_resolution is None:
        return TILE
    finest, coarsest = model.ground_resolution
    if resolution * TILE / model.size >= finest:
        return TILE
    return min(LARGEST_TILE, 32 * round(math.sqrt(finest * coarsest) * model.size / resolution / 32))


def _resolution_warnings(resolution: float | None, tile: int, model: ModelInfo) -> Iterator[str]:
    if resolution is None or model.ground_resolution is None:
        return
    (finest, coarsest), seen = model.ground_resolution, resolution * tile / model.size
    if not finest / FAR <= seen <= coarsest * FAR:
        fitting = round(min(max(seen, finest), coarsest) * model.size / resolution)
        advice = f"try --tile {fitting}" if TILE // 2 <= fitting <= LARGEST_TILE else "its captions are unreliable here"
        yield (
            f"the ground resolution is {resolution:.3g} m, so the model sees {seen:.3g} m per pixel, but it was "
            f"trained on {finest:g} to {coarsest:g} m: {advice}"
        )


def _files_behind(scene: Scene) -> list[Path]:
    """What the pixels come from: a VRT's sources too, and the archive of a path into one, but not a GIS's sidecars."""
    names = {name for layers in scene.dates for layer in layers for name in layer.dataset.files}
    paths = (Path(re.sub(r"^(/vsi\w+/)+|[{}]", "", name)) for name in names if not name.endswith((".aux.xml", ".ovr")))
    return sorted({next(filter(Path.is_file, (path, *path.parents)), path) for path in paths})


def _identity(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).exists() else name
