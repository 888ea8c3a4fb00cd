"""The area of interest, in the pixels of the grid."""

from pathlib import Path

import numpy as np
import shapely

from tabcap_clients.jobs.land.grid import Grid, clip
from tabcap_clients.jobs.land.open.polygons import PolygonFile
from tabcap_clients.jobs.land.shapes import polygons_of

MARGIN, LEAST_SIDE = 64, 512  # pixels of surroundings, which the model, the alignment and the statistics all need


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
