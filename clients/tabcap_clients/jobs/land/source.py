"""`tabcap raster`: the tiles of two or more dates."""

import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import rasterio
import shapely
from rasterio.errors import NotGeoreferencedWarning

from tabcap import Captioner, ModelInfo, SetupError
from tabcap_clients.jobs.job import Source, Task, Workspace
from tabcap_clients.jobs.land.aoi import AreaOfInterest
from tabcap_clients.jobs.land.categories import Legend
from tabcap_clients.jobs.land.detectors import ModelDetector, SpectralDetector
from tabcap_clients.jobs.land.findings import Filters, gather
from tabcap_clients.jobs.land.rasters import write_attention, write_categories
from tabcap_clients.jobs.land.report import RasterReport
from tabcap_clients.jobs.land.stack import Method, Stack
from tabcap_clients.jobs.land.summary import write_summary
from tabcap_clients.jobs.land.tiles import TileRow, Tiles
from tabcap_clients.jobs.land.vectors import write_geojson, write_geopackage
from tabcap_clients.jobs.rows import digest, file_stamp
from tabcap_clients.jobs.tiling import OVERLAP, tile_starts
from tabcap_clients.reports.page import Page
from tabcap_clients.reports.pictures import Pictures

TILE = 256
SMALLEST_TILE, LARGEST_TILE = 32, 8192
MOST_DATES = 64
FAR = 2  # the factor beyond the trained range of ground resolution that earns a warning
CACHE_BYTES, MOST_CACHE_BYTES = 32 * 2**20, 640 * 2**20


class RasterSource(Source[TileRow]):
    command, view = "raster", "land"
    files = ("changes.gpkg", "changes.geojson", "changes.tif", "attention.tif", "summary.csv", "summary.json")

    def __init__(self, stack: Stack, model: ModelInfo, tile: int | None, overlap: float, filters: Filters) -> None:
        self._stack, self._model, self._filters = stack, model, filters
        grid = stack.grid
        if filters.min_area and not grid.crs:
            raise SetupError("--min-area is in square metres, and the images have no CRS to measure them by")
        self.tile = min(tile or _fitting_tile(stack.resolution, model), max(grid.width, grid.height, SMALLEST_TILE))
        xs, ys = (tile_starts(length, self.tile, overlap) for length in (grid.width, grid.height))
        self._tiles = Tiles(xs, ys, self.tile)
        self.total = sum(1 for _ in self._rows(""))

        self.warnings = [*stack.warnings, *_resolution_warnings(stack, self.tile, model)]
        if not stack.coverage:
            self.warnings.append("the rasters have no data in common")
        if not grid.crs:
            self.warnings.append(
                "the images have no CRS, so the polygons are in their own coordinates, with no area_m2"
            )
        self.settings = {
            "before": _identity(stack.names[0]),
            "after": _identity(stack.names[1]),
            "later": [_identity(name) for name in stack.names[2:]] or None,
            "bands": stack.bands,
            "tile": self.tile,
            "overlap": overlap,
        }
        self.output_settings = {"min_area": filters.min_area, "threshold": filters.threshold}

        is_spectral = stack.method == "spectral"
        # A higher threshold only filters the polygons, but a lower one has to find more.
        lower = filters.threshold is not None and filters.threshold < (0.5 if is_spectral else model.threshold)
        self._threshold = filters.threshold if lower else None
        self._detector = (SpectralDetector if is_spectral else ModelDetector)(stack, model, self._threshold)

    def tasks(self, workspace: Workspace[TileRow]) -> Iterator[Task[TileRow]]:
        return (Task(row, self._answer) for row in self._rows(self._key()))

    def conclude(self, workspace: Workspace[TileRow]) -> Page:  # type: ignore[override]
        stack, journal, folder = self._stack, workspace.answers, workspace.store.folder
        findings = gather(stack, self._tiles, journal, replace(self._filters, only=workspace.only))
        legend = Legend([*self._model.categories, *sorted({one.change.category or "" for one in findings.changes})])
        notes = list(self.warnings)
        if failed := sum(row.status == "error" for row in journal):
            notes.append(f"{failed:,} of {self.total:,} tiles failed, and count as no data; run again to retry them")
        write_geojson(findings.changes, stack.grid, stack.labels, notes, folder / "changes.geojson")
        write_geopackage(findings.changes, stack.grid, stack.labels, notes, folder / "changes.gpkg")
        write_categories(findings, stack, legend, notes, folder / "changes.tif")
        write_attention(findings, stack, self._tiles, journal, folder / "attention.tif")
        write_summary(findings, stack, legend, notes, folder)
        return RasterReport(stack, self._tiles, findings, legend, workspace, (self._key(), self.settings)).page()

    def _rows(self, key: str) -> Iterator[TileRow]:
        """One tile's intervals follow each other, so that a middle date is still in the encoder's cache."""
        stack = self._stack
        for tile in zip(*(self._tiles.within(stack.grid.box, interval) for interval in stack.intervals), strict=True):
            if stack.area.relate_pattern(shapely.box(*tile[0][1]), "T********"):  # more than their edges meet
                yield from (TileRow(id=id, window=window, interval=at, key=key) for at, (id, window) in enumerate(tile))

    def _answer(self, row: TileRow, captioner: Captioner, pictures: Pictures) -> TileRow:
        return self._detector.answer(row, captioner)

    def _key(self) -> str:
        """The files, and all that was done to their pixels. With nothing done, it is release 1's key."""
        stamp, treatment = file_stamp(*_files_behind(self._stack)), self._stack.treatment()
        return digest(stamp, treatment, self._threshold) if treatment or self._threshold is not None else stamp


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
    method: Method | None = None,
    min_area: float | None = None,
    threshold: float | None = None,
) -> Iterator[RasterSource]:
    names = before, after, *later
    if tile is not None and not SMALLEST_TILE <= tile <= LARGEST_TILE:
        raise SetupError(f"--tile is {tile}; give {SMALLEST_TILE} to {LARGEST_TILE} pixels")
    if len(names) > MOST_DATES:
        raise SetupError(f"{len(names)} dates were given, and the limit is {MOST_DATES}")
    with ExitStack() as files:
        # GDAL's own default is 5% of the machine's memory, which a large raster fills.
        files.enter_context(rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES))
        # For the whole job, since rasterio's own silencing of its scratch rasters is not safe among threads.
        files.enter_context(warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning))
        area = AreaOfInterest(aoi) if aoi else None
        stack = Stack(names, files, bands=bands, nodata=nodata, aoi=area, align=align, method=method)
        source = RasterSource(stack, model, tile, overlap, Filters(min_area, threshold))
        source.settings |= {
            "nodata": None if nodata is None else str(nodata),
            "aoi": aoi and _identity(str(aoi)),
            "method": method,
        }
        source.output_settings["align"] = align  # the tiles' key holds the shifts, so those that move are done again
        files.enter_context(rasterio.Env(GDAL_CACHEMAX=_cache_bytes(stack, source.tile)))
        yield source


def _cache_bytes(stack: Stack, tile: int) -> int:
    strips = {layer.dataset.name: layer.row_bytes(2 * tile) for date in stack.dates for layer in date.layers}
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
    resolution = stack.resolution
    if resolution is None or model.ground_resolution is None:
        return
    (finest, coarsest), seen = model.ground_resolution, resolution * tile / model.size
    if not finest / FAR <= seen <= coarsest * FAR:
        fitting = round(min(max(seen, finest), coarsest) * model.size / resolution)
        advice = f"try --tile {fitting}" if TILE // 2 <= fitting <= LARGEST_TILE else "its captions are unreliable here"
        if stack.method == "spectral":
            advice = "the changes are found from the spectrum, but check the names that the model gives them"
        yield (
            f"the ground resolution is {resolution:.3g} m, so the model sees {seen:.3g} m per pixel, but it was "
            f"trained on {finest:g} to {coarsest:g} m: {advice}"
        )


def _files_behind(stack: Stack) -> list[Path]:
    """What the pixels come from: a VRT's sources too, and the archive of a path into one, but not a GIS's sidecars."""
    names = {name for date in stack.dates for layer in date.layers for name in layer.dataset.files}
    paths = (Path(re.sub(r"^(/vsi\w+/)+|[{}]", "", name)) for name in names if not name.endswith((".aux.xml", ".ovr")))
    return sorted({next(filter(Path.is_file, (path, *path.parents)), path) for path in paths})


def _identity(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).exists() else name
