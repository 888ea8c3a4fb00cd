"""Padding that a raster does not declare. It is one of a few values, and it runs along an edge from a corner."""

from dataclasses import dataclass

import numpy as np
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader
from rasterio.windows import Window
from scipy import ndimage

from tabcap_clients.jobs.land.grid import look_up

USUAL_FILLS = (0, -9999, -32768, 65535)
WHITE, NEARLY_WHITE = 255, 248  # JPEG leaves white padding a little uneven
RUN = 16  # pixels along an edge
COARSE_SIDE = 512


@dataclass(frozen=True)
class Border:
    value: float
    region: np.ndarray | None = None
    """Coarsely, where white is padding; elsewhere it is a roof. The other values are padding anywhere."""
    doubtful: bool = False
    """A lone white rectangle in a corner, which may as well be a roof."""

    def covers(self, raw: np.ndarray, window: Window, dataset: DatasetReader) -> np.ndarray:
        """Which of a window's pixels are white padding."""
        if self.region is None or self.doubtful:
            return np.zeros(raw.shape[1:], bool)
        (top, bottom), (left, right) = window.toranges()
        near = look_up(self.region, dataset.shape[::-1], (left, top, right, bottom), raw.shape[1:])
        return near & (raw.min(axis=0) >= NEARLY_WHITE)

    def warning(self, name: str) -> str:
        if self.doubtful:
            return f"{name} has a white corner, which is compared as ground; if it is a border, add --nodata 255"
        found = f"a corner filled with {self.value:g}" if self.region is None else "a white border"
        return (
            f"{name} declares no no-data value but has {found}, which is taken as no data (--nodata nan turns this off)"
        )


def find_border(dataset: DatasetReader, indexes: list[int]) -> Border | None:
    side, white = min(RUN, *dataset.shape), False
    for y, row in ((0, 0), (dataset.height - side, -1)):
        for x, column in ((0, 0), (dataset.width - side, -1)):
            try:
                corner = dataset.read(indexes, window=Window(x, y, side, side)).real
            except RasterioIOError:
                continue  # the tile that holds it will report the damage
            for run in (corner[:, row], corner[:, :, column]):
                value = run.flat[0]
                if (value in USUAL_FILLS or value < -1e30) and (run == value).all():
                    return Border(float(value))
                white |= bool(run.dtype == np.uint8 and run.min() >= NEARLY_WHITE and run.max() == WHITE)
    return _white_border(dataset, indexes) if white else None


def _white_border(dataset: DatasetReader, indexes: list[int]) -> Border | None:
    shape = [min(COARSE_SIDE, length) for length in dataset.shape]
    try:
        white = dataset.read(indexes, out_shape=(len(indexes), *shape)).min(axis=0) >= NEARLY_WHITE
    except RasterioIOError:
        return None
    parts, _ = ndimage.label(white)
    corners = parts[[0, 0, -1, -1], [0, -1, 0, -1]]
    region = white & np.isin(parts, corners)
    is_rectangle = region[np.ix_(region.any(axis=1), region.any(axis=0))].all()
    # A border thinner than a coarse pixel is not in the sample, so the outermost ones always count.
    grown = ndimage.binary_dilation(region, np.ones((3, 3)), border_value=1)
    return Border(WHITE, grown, doubtful=bool(is_rectangle and np.count_nonzero(corners) == 1))
