"""The pictures that the report and the review show. They are cut while the rasters are open."""

import math
from functools import cache, partial

import numpy as np
from PIL import Image

from tabcap.results import Box, centre
from tabcap_clients.jobs.boxes import longer_side
from tabcap_clients.jobs.land.grid import Grid, shape_of
from tabcap_clients.jobs.land.prepare.stack import Stack
from tabcap_clients.reports.pictures import Pictures

SMALLEST_SIDE, LARGEST_SIDE = 256, 672
ROOM = 1.5  # a window's least side, in lengths of its change


class PictureCutter:
    def __init__(self, stack: Stack, pictures: Pictures, key: object) -> None:
        """`key` changes whenever the pixels would."""
        self._stack, self._pictures, self._key = stack, pictures, key

    def overviews(self) -> list[str]:
        overview = self._stack.overview
        return [
            self._pictures.save((self._key, "overview", date), partial(_hatched, pixels, ~overview.valid[date]))
            for date, pixels in enumerate(overview.pictures)
        ]

    def pair(self, interval: int, window: Box) -> list[str]:
        scale = min(1, LARGEST_SIDE / longer_side(window))
        rows, columns = (max(1, round(length * scale)) for length in shape_of(window))
        read = cache(partial(self._stack.read, interval, window, (rows, columns)))
        zoom = math.ceil(SMALLEST_SIDE / max(rows, columns))  # JPEG would smear the colours of single pixels

        def draw(side: str) -> Image.Image:
            picture = _hatched(getattr(read(), side), read().missing)
            return picture.resize((zoom * columns, zoom * rows), Image.Resampling.BICUBIC)

        key = self._key, interval, window
        return [self._pictures.save((key, side), partial(draw, side)) for side in ("before", "after")]


def window_around(box: Box, least_side: int, grid: Grid) -> Box:
    """The change near the middle of its surroundings. Windows lie on a lattice, so that neighbours share pictures."""
    side = max(least_side, math.ceil(ROOM * longer_side(box)))
    size = np.minimum(side, grid.size)
    corner = np.rint((centre(box) - size / 2) / (side / 4)) * side / 4
    x, y = np.clip(corner, 0, grid.size - size).astype(int).tolist()
    return x, y, x + int(size[0]), y + int(size[1])


def _hatched(pixels: np.ndarray, missing: np.ndarray) -> Image.Image:
    """Stripes where there is no data, which no ground could be mistaken for."""
    rows, columns = np.nonzero(missing)
    pixels = pixels.copy()
    pixels[rows, columns] = np.where((rows + columns) % 12 < 3, 150, 205)[:, None]
    return Image.fromarray(pixels)
