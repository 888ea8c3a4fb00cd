"""What a raster job stores besides its tiles' rows. Its files are written from this, without the rasters."""

import base64
import zlib
from collections.abc import Callable
from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel
from rasterio import Affine
from rasterio.crs import CRS

from tabcap import SetupError
from tabcap.results import Box, Outline
from tabcap_clients.jobs.land.grid import Grid, shape_of
from tabcap_clients.jobs.land.open.names import absolute, without_secrets
from tabcap_clients.jobs.land.tiles import Tiles
from tabcap_clients.jobs.store import Store

SEEN, NO_DATA, CLOUDED, OUTSIDE = range(4)

Method = Literal["model", "spectral"]
ShiftState = Literal["corrected", "not needed", "not measurable", "too large", "off"]


class Inputs(BaseModel):
    """The rasters, and the options that decide their pixels."""

    names: list[str]
    bands: list[str] = []
    nodata: float | None = None
    aoi: str | None = None
    align: bool = True
    clouds: bool = True
    """Whether anything besides a product's mask may be taken for cloud."""
    method: Method | None = None

    @property
    def titles(self) -> list[str]:
        """For messages."""
        return list(map(without_secrets, self.names))

    def absolute(self) -> Self:
        paths = {"names": list(map(absolute, self.names)), "aoi": self.aoi and absolute(self.aoi)}
        return self.model_copy(update=paths)


class StoredGrid(BaseModel):
    crs: str | None
    transform: list[float]
    size: tuple[int, int]

    @classmethod
    def of(cls, grid: Grid) -> Self:
        return cls(crs=grid.crs and grid.crs.to_wkt(), transform=grid.transform[:6], size=grid.size)

    def opened(self) -> Grid:
        return Grid(CRS.from_wkt(self.crs) if self.crs else None, Affine(*self.transform), *self.size)


class ShiftReport(BaseModel):
    """Where a date's ground lay from its place in the last date: x to the right, and y downwards."""

    state: ShiftState = "off"
    x_pixels: float | None = None
    y_pixels: float | None = None
    pixels: float | None = None
    largest_pixels: float | None = None
    metres: float | None = None


class Visibility(BaseModel):
    """What could be seen of each pixel in an interval."""

    blocks: dict[str, str]
    """The states of each of the grid's blocks, compressed. Most take about a kilobyte."""
    pixels: int
    """Inside the area of interest."""
    no_data_share: float
    cloud_share: float

    @classmethod
    def from_states(cls, grid: Grid, states_of: Callable[[Box], np.ndarray]) -> Self:
        blocks, counts = {}, np.zeros(OUTSIDE, np.int64)
        for block in grid.blocks():
            states = states_of(block).astype(np.uint8)
            counts += [np.count_nonzero(states == state) for state in range(OUTSIDE)]
            blocks[str(block)] = base64.b64encode(zlib.compress(states.tobytes())).decode()
        shares = counts / max(1, counts.sum())
        return cls(blocks=blocks, pixels=counts.sum(), no_data_share=shares[NO_DATA], cloud_share=shares[CLOUDED])

    def of(self, block: Box) -> np.ndarray:
        states = zlib.decompress(base64.b64decode(self.blocks[str(block)]))
        return np.frombuffer(states, np.uint8).reshape(shape_of(block))


class Interval(BaseModel):
    """Two dates that follow each other."""

    from_date: str
    to_date: str
    shift: ShiftReport = ShiftReport()
    visibility: Visibility
    masked_clouds: Outline = []
    """By the products' own masks, coarsely."""
    tile_clouds: dict[str, float] = {}
    """The clouded share of those tiles whose rows say less, since the model saw a cloud in them or nearby."""

    @property
    def name(self) -> str:
        """The `scene` of its findings."""
        return f"{self.from_date} to {self.to_date}"


class Scene(BaseModel):
    inputs: Inputs
    stored_grid: StoredGrid
    tiles: Tiles
    intervals: list[Interval]
    resolution: float | None
    """Metres for each pixel."""
    method: Method = "model"
    bands: str = ""
    spectrum: str = ""
    indices: list[str] = []
    """Those that the bands allow."""
    stretch: str = ""
    overviews: list[str] = []
    """A small picture of each date."""
    has_gaps: bool = False
    area: Outline = []
    """The area of interest, coarsely; empty if it is the whole grid."""
    districts: dict[str, Outline] = {}

    @classmethod
    def of(cls, store: Store) -> Self:
        scene = store.load("scene", cls)
        if scene is None:
            raise SetupError(f"the raster job in {store.folder} has not reached its end: run its command again first")
        return scene

    @cached_property
    def grid(self) -> Grid:
        return self.stored_grid.opened()

    @property
    def dates(self) -> list[str]:
        return [self.intervals[0].from_date, *(interval.to_date for interval in self.intervals)]

    @property
    def cloud_share(self) -> float:
        return float(np.mean([interval.visibility.cloud_share for interval in self.intervals]))

    @property
    def no_data_share(self) -> float:
        return float(np.mean([interval.visibility.no_data_share for interval in self.intervals]))

    def interval_named(self, name: str) -> int | None:
        return next((at for at, interval in enumerate(self.intervals) if interval.name == name), None)


class PolygonRecord(BaseModel):
    """A finding's `record`."""

    area_m2: float | None = None
    sightings: list[tuple[str, int]] = []
    """Each is a tile and a place among its changes. The first had the best view."""
    indices: dict[str, float] = {}
    is_cloud: bool = False
