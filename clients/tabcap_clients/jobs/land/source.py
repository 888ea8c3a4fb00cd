"""`tabcap raster`: the tiles of two or more dates."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import rasterio
import shapely
from rasterio.errors import NotGeoreferencedWarning

from tabcap import Captioner, ModelInfo, SetupError
from tabcap_clients.jobs.job import Source, Task, Workspace
from tabcap_clients.jobs.land.detect.covers import NEEDED
from tabcap_clients.jobs.land.detect.findings import Concluder
from tabcap_clients.jobs.land.detect.model import ModelDetector
from tabcap_clients.jobs.land.detect.spectral import SpectralDetector
from tabcap_clients.jobs.land.open.districts import Districts
from tabcap_clients.jobs.land.open.names import identity
from tabcap_clients.jobs.land.prepare.key import key_of
from tabcap_clients.jobs.land.prepare.stack import Stack, open_stack
from tabcap_clients.jobs.land.scene import Inputs, Method, Scene
from tabcap_clients.jobs.land.tiles import TileRow, Tiles
from tabcap_clients.jobs.run import Run
from tabcap_clients.jobs.store import Store
from tabcap_clients.jobs.tiling import OVERLAP
from tabcap_clients.reports.pictures import Pictures

TILE = 256
SMALLEST_TILE, LARGEST_TILE = 32, 8192
MOST_DATES = 64
FAR = 2  # the factor beyond the trained range of ground resolution that earns a warning
CACHE_BYTES, MOST_CACHE_BYTES = 32 * 2**20, 640 * 2**20
HTTP = {"GDAL_HTTP_TIMEOUT": 60, "GDAL_HTTP_MAX_RETRY": 3, "GDAL_HTTP_RETRY_DELAY": 2}


class RasterSource(Source[TileRow]):
    command, view = "raster", "land"

    def __init__(
        self,
        stack: Stack,
        model: ModelInfo,
        tile: int | None,
        overlap: float,
        min_area: float | None,
        threshold: float | None,
        districts: Districts | None,
    ) -> None:
        self._stack = stack
        self._districts = districts.on(stack.grid) if districts else {}
        inputs, selection = stack.inputs, stack.selection
        if min_area and not stack.grid.crs:
            raise SetupError("--min-area is in square metres, and the images have no CRS to measure them by")
        self.tile = min(tile or _fitting_tile(selection.resolution, model), max(*stack.grid.size, SMALLEST_TILE))
        self._tiles = Tiles.on(stack.grid, self.tile, overlap)
        self.total = sum(1 for _ in self._rows(""))
        self.warnings = [*stack.warnings, *_resolution_warnings(stack, self.tile, model)]
        self.warnings += districts.warnings(stack.grid) if districts else []
        self.settings = {
            "before": identity(inputs.names[0]),
            "after": identity(inputs.names[1]),
            "later": [identity(name) for name in inputs.names[2:]] or None,
            "bands": selection.description,
            "tile": self.tile,
            "overlap": overlap,
            "nodata": None if inputs.nodata is None else str(inputs.nodata),
            "aoi": inputs.aoi and identity(inputs.aoi),
            "method": inputs.method,
        }
        # The tiles' key holds the shifts, so those that alignment moves are answered again.
        self.output_settings = {
            "min_area": min_area,
            "threshold": threshold,
            "align": inputs.align,
            "clouds": inputs.clouds,
        }

        is_spectral = selection.method == "spectral"
        # A higher threshold only filters the polygons, but a lower one has to find more.
        usual = 0.5 if is_spectral else model.threshold
        lower = threshold if threshold is not None and threshold < usual else None
        self._detector = (SpectralDetector if is_spectral else ModelDetector)(stack, model, lower)
        self._key = key_of(stack, lower)

    def tasks(self, workspace: Workspace[TileRow]) -> Iterator[Task[TileRow]]:
        run = workspace.store.load("run", Run)
        self._detector.has_classes = bool(run and run.settings.get("classes"))
        return (Task(row, self._answer) for row in self._rows(self._key))

    def conclude(self, workspace: Workspace[TileRow]) -> None:
        self.warnings += Concluder(self._stack, self._tiles, workspace, (self._key, self.settings)).store(
            self._districts
        )

    def _rows(self, key: str) -> Iterator[TileRow]:
        """One tile's intervals follow each other, so that a middle date is still in the encoder's cache."""
        stack = self._stack
        for tile in zip(*(self._tiles.within(stack.grid.box, interval) for interval in stack.intervals), strict=True):
            x0, y0, x1, y1 = tile[0][1]
            if stack.area.intersects(shapely.box(x0 + 0.5, y0 + 0.5, x1 - 0.5, y1 - 0.5)):  # its pixels' centres
                yield from (TileRow(id=id, window=window, interval=at, key=key) for at, (id, window) in enumerate(tile))

    def _answer(self, row: TileRow, captioner: Captioner, pictures: Pictures) -> TileRow:
        return self._detector.answer(row, captioner)


@contextmanager
def open_rasters(
    before: str,
    after: str,
    model: ModelInfo,
    *,
    later: Sequence[str] = (),
    tile: int | None = None,
    overlap: float = OVERLAP,
    bands: Sequence[str] = (),
    nodata: float | None = None,
    aoi: Path | None = None,
    align: bool = True,
    clouds: bool = True,
    method: Method | None = None,
    min_area: float | None = None,
    threshold: float | None = None,
    districts: Path | None = None,
    district_field: str | None = None,
) -> Iterator[RasterSource]:
    names = [before, after, *later]
    if tile is not None and not SMALLEST_TILE <= tile <= LARGEST_TILE:
        raise SetupError(f"--tile is {tile}; give {SMALLEST_TILE} to {LARGEST_TILE} pixels")
    if len(names) > MOST_DATES:
        raise SetupError(f"{len(names)} dates were given, and the limit is {MOST_DATES}")
    if district_field and not districts:
        raise SetupError("--district-field needs --districts")
    named = Districts(districts, district_field) if districts else None
    inputs = Inputs(
        names=names,
        bands=list(bands),
        nodata=nodata,
        aoi=str(aoi) if aoi else None,
        align=align,
        clouds=clouds,
        method=method,
    )
    with _opened(inputs) as stack:
        source = RasterSource(stack, model, tile, overlap, min_area, threshold, named)
        with rasterio.Env(GDAL_CACHEMAX=_cache_bytes(stack, source.tile)):
            yield source


@contextmanager
def reopen(store: Store) -> Iterator[Stack]:
    """A finished job's rasters, with the same grid, shifts and stretch."""
    scene = Scene.of(store)
    with _opened(scene.inputs) as stack:
        if (stack.grid.size, stack.grid.transform) != (scene.grid.size, scene.grid.transform):
            raise SetupError(f"the rasters have changed since the job in {store.folder} ran: run its command again")
        yield stack


@contextmanager
def _opened(inputs: Inputs) -> Iterator[Stack]:
    with (
        # GDAL's own default is 5% of the machine's memory, which a large raster fills.
        rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES, **HTTP),
        # For the whole job, since rasterio's own silencing of its scratch rasters is not safe among threads.
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        ExitStack() as files,
    ):
        yield open_stack(inputs, files)


def _cache_bytes(stack: Stack, tile: int) -> int:
    layers = [layer for date in stack.dates for layer in date.layers(stack.selection.method)]
    strips = {layer.dataset.name: layer.row_bytes(2 * tile) for layer in layers}
    return min(max(CACHE_BYTES, sum(strips.values())), MOST_CACHE_BYTES)


def _fitting_tile(resolution: float | None, model: ModelInfo) -> int:
    """Imagery that is finer than the model's gets larger tiles, so that a building has the size that it knows."""
    if resolution is None or model.ground_resolution is None:
        return TILE
    finest, coarsest = model.ground_resolution
    if resolution * TILE / model.size >= finest:
        return TILE
    return min(LARGEST_TILE, 32 * round(math.sqrt(finest * coarsest) * model.size / resolution / 32))


def _resolution_warnings(stack: Stack, tile: int, model: ModelInfo) -> Iterator[str]:
    resolution = stack.selection.resolution
    if resolution is None or model.ground_resolution is None:
        return
    if stack.selection.method == "spectral" and set(NEEDED) <= set(stack.selection.roles):
        return  # the spectrum both finds and names
    finest, coarsest = model.ground_resolution
    seen = resolution * tile / model.size
    if not finest / FAR <= seen <= coarsest * FAR:
        fitting = round(min(max(seen, finest), coarsest) * model.size / resolution)
        advice = f"try --tile {fitting}" if TILE // 2 <= fitting <= LARGEST_TILE else "its captions are unreliable here"
        if stack.selection.method == "spectral":
            advice = (
                "the spectrum finds the changes, but without red, green and near infrared only the model names them"
            )
        yield (
            f"the ground resolution is {resolution:.3g} m, so the model sees {seen:.3g} m per pixel, but it was "
            f"trained on {finest:g} to {coarsest:g} m: {advice}"
        )
