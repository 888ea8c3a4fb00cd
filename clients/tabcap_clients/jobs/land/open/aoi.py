"""The area of interest: the polygons of any vector file, in the pixels of the grid."""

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

MARGIN, LEAST_SIDE = 64, 512  # pixels of surroundings, which the model, the alignment and the statistics all need


class AreaOfInterest:
    def __init__(self, path: Path) -> None:
        self.path, self._layers = path, []
        try:
            for name, kind in pyogrio.list_layers(path):
                if kind:
                    about, _, geometries, _ = pyogrio.raw.read(path, layer=name, columns=[], force_2d=True)
                    area = polygons_of(shapely.from_wkb(geometries, on_invalid="fix"))
                    if not area.is_empty:
                        self._layers.append((area, CRS.from_user_input(about["crs"]) if about["crs"] else None))
        except (DataSourceError, DataLayerError) as error:
            raise SetupError(f'--aoi "{path}" cannot be read: {error}') from error
        if not self._layers:
            raise SetupError(f'--aoi "{path}" holds no polygon; buffer points and lines first')

    def warnings(self, grid: Grid) -> list[str]:
        if grid.crs and not all(crs for _, crs in self._layers):
            return [f"{self.path} has no CRS, so it is taken to have the rasters' own"]
        return []

    def on(self, grid: Grid) -> shapely.MultiPolygon:
        try:
            area = polygons_of([_in_pixels(area, crs, grid) for area, crs in self._layers])
        except CPLE_BaseError as error:
            raise SetupError(f'--aoi "{self.path}" cannot be placed on the rasters: {error}') from error
        if area.area < 1:
            raise SetupError(f'--aoi "{self.path}" does not overlap the rasters; check its CRS')
        shapely.prepare(area)
        return area

    def crop(self, grid: Grid) -> Grid:
        low, high = np.reshape(self.on(grid).bounds, (2, 2))
        size = np.minimum(np.maximum(high - low + 2 * MARGIN, LEAST_SIDE), (grid.width, grid.height)).round()
        corner = np.clip((low + high - size) / 2, 0, (grid.width, grid.height) - size).round()
        return grid.cut(clip([*corner, *corner + size], grid.box))


def _in_pixels(area: shapely.Geometry, crs: CRS | None, grid: Grid) -> shapely.Geometry:
    if crs and grid.crs and crs != grid.crs:
        # Cut first, since a country has no shape in a distant UTM zone; and a straight edge there is a curve here.
        near = grid.locate(outline(np.add(grid.box, (-MARGIN, -MARGIN, MARGIN, MARGIN)).tolist(), 16), crs)
        area = area & shapely.box(*near.min(axis=0), *near.max(axis=0))
        area = shapely.segmentize(area, np.ptp(near, axis=0).min() / 100)
        area = shapely.transform(area, lambda points: np.column_stack(warp.transform(crs, grid.crs, *points.T)))
    pixels = shapely.transform(area, grid.pixels)
    return polygons_of([pixels]) & shapely.box(*grid.box)
