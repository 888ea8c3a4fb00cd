"""The polygons of any vector file in the pixels of a grid, and the area of interest that they make."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio import warp
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS

from tabcap import SetupError
from tabcap_clients.jobs.land.grid import Grid, clip, outline
from tabcap_clients.jobs.land.shapes import polygons_of

MOST_MIB, MOST_CORNERS = 512, 10_000_000
SUFFIXES = (".shp", ".gpkg", ".geojson", ".kml", ".fgb", ".tab", ".gml")  # that are looked for in a ZIP file
MARGIN, LEAST_SIDE = 64, 512  # pixels of surroundings, which the model, the alignment and the statistics all need
DETAIL = 0.1  # pixels by which an edge may move
_QUOTED_COORDINATE = re.compile(rb'"coordinates"\s*:[^"}]*[\[,]\s*("\s*[-+.\d][^"]{0,30}")')


@dataclass(frozen=True)
class VectorLayer:
    geometries: np.ndarray
    fields: dict[str, np.ndarray]
    crs: CRS | None


class PolygonFile:
    def __init__(self, path: Path, option: str) -> None:
        self.title = f'{option} "{path}"'
        self._found = self._shaped = 0
        try:
            self.layers = [layer for source in self._sources(path) for layer in self._read(source)]
        except (DataSourceError, DataLayerError, OSError, zipfile.BadZipFile, UnicodeError) as error:
            cause = str(error).partition("; It might help")[0]  # which advises on CSV, whatever the file
            raise SetupError(f"{self.title} cannot be read: {cause}") from error
        if path.suffix.lower().endswith("json"):
            self._check_json(path.read_bytes())
        if not self.layers:
            advice = "buffer points and lines first" if self._shaped else "no shape in it can be read"
            raise SetupError(f"{self.title} holds no polygon; {advice}")
        corners = sum(shapely.get_num_coordinates(layer.geometries).sum() for layer in self.layers)
        if corners > MOST_CORNERS:
            raise SetupError(f"{self.title} has {corners:,} corners, and the limit is {MOST_CORNERS:,}; simplify it")

    def warnings(self, grid: Grid) -> Iterator[str]:
        if grid.crs and not all(layer.crs for layer in self.layers):
            yield f"{self.title} has no CRS, so it is taken to have the rasters' own"
        if (lost := self._found - self._shaped) > 0:
            yield f"{self.title} has features with no shape that can be read, which are left out: {lost:,}"

    def on(self, grid: Grid) -> list[shapely.MultiPolygon]:
        """Each feature of each layer in pixels, cut a little outside the grid. One that lies far off is empty."""
        try:
            placed = [geometry for layer in self.layers for geometry in _in_pixels(layer, grid)]
        except CPLE_BaseError as error:
            raise SetupError(f"{self.title} cannot be placed on the rasters: {error}") from error
        if shapely.area(shapely.clip_by_rect(placed, *grid.box)).sum() < 1:
            raise SetupError(f"{self.title} does not overlap the rasters; check its CRS")
        return placed

    def _sources(self, path: Path) -> list[str]:
        """GDAL looks only at the top of a ZIP file, and people zip the folder."""
        sources, size = [str(path)], path.stat().st_size
        if path.suffix.lower() in (".zip", ".kmz"):
            with zipfile.ZipFile(path) as archive:
                members = [member for member in archive.infolist() if "/._" not in f"/{member.filename}"]
            size = sum(member.file_size for member in members)
            inside = [member.filename for member in members if member.filename.lower().endswith(SUFFIXES)]
            sources = [f"/vsizip/{{{path.resolve()}}}/{name}" for name in inside] or sources
        if size > MOST_MIB * 2**20:
            raise SetupError(
                f"{self.title} holds over {MOST_MIB} MiB, which is the limit; cut out the part that you need"
            )
        return sources

    def _check_json(self, content: bytes) -> None:
        """GDAL drops a ring or a feature that it cannot parse, and says nothing."""
        if quoted := _QUOTED_COORDINATE.search(content):
            value = quoted[1].decode(errors="replace")
            raise SetupError(f"{self.title} has the coordinate {value} in quotes, as text; write it as a number")
        self._found = max(self._found, len(re.findall(rb'"geometry"\s*:\s*{', content)))

    def _read(self, source: str) -> Iterator[VectorLayer]:
        for name in (name for name, kind in pyogrio.list_layers(source) if kind):
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # of shapes, which are counted here
                about, _, shapes, columns = pyogrio.raw.read(source, layer=name, force_2d=True)
            geometries = shapely.from_wkb(shapes, on_invalid="fix")
            self._found += len(geometries)
            self._shaped += np.count_nonzero(shapely.get_num_coordinates(geometries))
            if not np.isfinite(shapely.get_coordinates(geometries)).all():
                raise SetupError(f"{self.title} has a coordinate that is not a finite number")
            is_area = (shapely.get_dimensions(geometries) == 2) & ~shapely.is_empty(geometries)
            if is_area.any():
                fields = {name: column[is_area] for name, column in zip(about["fields"], columns, strict=True)}
                fields.pop("WKT", None)  # a CSV file's shapes
                yield VectorLayer(geometries[is_area], fields, about["crs"] and CRS.from_user_input(about["crs"]))


class AreaOfInterest:
    def __init__(self, path: Path) -> None:
        self.file = PolygonFile(path, "--aoi")
        self._placed: dict[Grid, shapely.MultiPolygon] = {}

    def on(self, grid: Grid) -> shapely.MultiPolygon:
        if grid not in self._placed:
            area = polygons_of(shapely.clip_by_rect(self.file.on(grid), *grid.box))
            shapely.prepare(area)
            self._placed[grid] = area
        return self._placed[grid]

    def crop(self, grid: Grid) -> Grid:
        low, high = np.reshape(self.on(grid).bounds, (2, 2))
        size = np.minimum(np.maximum(high - low + 2 * MARGIN, LEAST_SIDE), grid.size).round()
        corner = np.clip((low + high - size) / 2, 0, grid.size - size).round()
        return grid.cut(clip([*corner, *corner + size], grid.box))


def _in_pixels(layer: VectorLayer, grid: Grid) -> list[shapely.MultiPolygon]:
    # Cut first, since a country has no shape in a distant UTM zone; and a straight edge there is a curve here.
    near = grid.locate(outline((-MARGIN, -MARGIN, grid.width + MARGIN, grid.height + MARGIN), 16), layer.crs)
    geometries = shapely.clip_by_rect(layer.geometries, *near.min(axis=0), *near.max(axis=0))
    if layer.crs and grid.crs and layer.crs != grid.crs:
        geometries = shapely.segmentize(geometries, np.ptp(near, axis=0).min() / 100)
        geometries = shapely.transform(
            geometries, lambda at: np.column_stack(warp.transform(layer.crs, grid.crs, *at.T))
        )
    geometries = shapely.simplify(shapely.transform(geometries, grid.pixels), DETAIL, preserve_topology=False)
    return [polygons_of([geometry]) for geometry in geometries]
