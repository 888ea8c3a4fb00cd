"""Padding that a raster does not declare. It is one of a few values, and it runs along an edge from a corner."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader
from rasterio.windows import Window
from scipy import ndimage

from tabcap.results import Box
from tabcap_clients.jobs.land.grid import look_up, shape_of

USUAL_FILLS = (0, -9999, -32768, 65535)
WHITE, NEARLY_WHITE = 255, 248  # JPEG leaves white padding a little uneven
NEARLY_BLACK, RINGING = 8, 24  # and black padding too, most of all beside the picture
RUN = 16  # pixels along an edge
COARSE_SIDE = 512
CORNERS = [0, 0, -1, -1], [0, -1, 0, -1]


@dataclass(frozen=True)
class Border:
    value: float
    region: np.ndarray | None = None
    """Coarsely, where a colour near this one is padding; elsewhere it is a roof or a shadow."""
    is_declared: bool = False
    doubtful: bool = False
    """A lone white rectangle in a corner, which may as well be a roof."""

    def covers(self, raw: np.ndarray, box: Box, size: tuple[int, int]) -> np.ndarray:
        """Which of the pixels in a box are padding, besides those that have exactly a dark value."""
        if self.region is None or self.doubtful:
            return np.zeros(raw.shape[1:], bool)
        near = look_up(self.region, size, box, raw.shape[1:])
        if self.value == WHITE:
            return near & (raw.min(axis=0) >= NEARLY_WHITE)
        dark = near & (raw.max(axis=0) <= RINGING)
        return cv2.morphologyEx(dark.astype(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)) > 0

    def warning(self, name: str) -> str:
        if self.doubtful:
            return f"{name} has a white corner, which is compared as ground; if it is a border, add --nodata 255"
        found = f"a corner filled with {self.value:g}" if self.value != WHITE else "a white border"
        return (
            f"{name} declares no no-data value but has {found}, which is taken as no data (--nodata nan turns this off)"
        )


def find_border(dataset: DatasetReader, indexes: list[int], part: Box, nodata: float | None) -> Border | None:
    """By the corners of this part. Where a no-data value is declared, only JPEG's noise around black is looked for."""
    is_8_bit = dataset.dtypes[indexes[0] - 1] == "uint8"
    if nodata is not None and not (nodata == 0 and is_8_bit):
        return None
    is_white = False
    for run in _corner_runs(dataset, indexes, part):
        value = run.flat[0]
        if is_8_bit and run.min() == 0 and run.max() <= NEARLY_BLACK:
            black = _padding(dataset, indexes, lambda pixels: pixels.max(axis=0) <= NEARLY_BLACK)
            return Border(0, None if black is None else _grown(black), is_declared=nodata is not None)
        if nodata is None and (value in USUAL_FILLS or value < -1e30) and (run == value).all():
            return Border(float(value))
        is_white |= bool(nodata is None and is_8_bit and run.min() >= NEARLY_WHITE and run.max() == WHITE)
    white = _padding(dataset, indexes, lambda pixels: pixels.min(axis=0) >= NEARLY_WHITE) if is_white else None
    if white is None:
        return None
    is_rectangle = white[np.ix_(white.any(axis=1), white.any(axis=0))].all()
    return Border(WHITE, _grown(white), doubtful=bool(is_rectangle and np.count_nonzero(white[CORNERS]) == 1))


def _corner_runs(dataset: DatasetReader, indexes: list[int], part: Box) -> Iterator[np.ndarray]:
    """The pixels along each edge from each corner."""
    side = min(RUN, *shape_of(part))
    for y, row in ((part[1], 0), (part[3] - side, -1)) if side else ():
        for x, column in ((part[0], 0), (part[2] - side, -1)):
            with suppress(RasterioIOError):  # the tile that holds it will report the damage
                corner = dataset.read(indexes, window=Window(x, y, side, side)).real
                yield from (corner[:, row], corner[:, :, column])


def _padding(
    dataset: DatasetReader, indexes: list[int], looks_so: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray | None:
    """Coarsely, what looks like padding and reaches a corner."""
    shape = [min(COARSE_SIDE, length) for length in dataset.shape]
    try:
        alike = looks_so(dataset.read(indexes, out_shape=(len(indexes), *shape)))
    except RasterioIOError:
        return None
    parts, _ = ndimage.label(alike)
    return alike & np.isin(parts, parts[CORNERS])


def _grown(region: np.ndarray) -> np.ndarray:
    # A border thinner than a coarse pixel is not in the sample, so the outermost ones always count.
    return ndimage.binary_dilation(region, np.ones((3, 3)), iterations=2, border_value=1)
