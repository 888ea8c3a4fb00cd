"""Reading one date on the common grid, moved to where it agrees with the others."""

import math
from collections.abc import Callable
from functools import partial
from itertools import groupby

import cv2
import numpy as np
from rasterio.enums import ColorInterp

from tabcap.results import Box
from tabcap_clients.jobs.land.grid import Grid, centres, shape_of, widened
from tabcap_clients.jobs.land.open.acquisition import Acquisition
from tabcap_clients.jobs.land.open.bands import Band
from tabcap_clients.jobs.land.open.layers import Layer
from tabcap_clients.jobs.land.open.products import CLOUD_MASKS, Masks
from tabcap_clients.jobs.land.prepare.registration import Shift
from tabcap_clients.jobs.land.scene import Method

CLOUD_MARGIN = 3  # pixels; masks stop short of a cloud's fringe, and resampling spreads its light
PICTURE_COLOURS = {ColorInterp.red, ColorInterp.green, ColorInterp.blue, ColorInterp.palette}
Shape = tuple[int, int]


class DateReader:
    """Not safe to read from several threads."""

    def __init__(
        self, acquisition: Acquisition, picture: list[Band], spectrum: list[Band], grid: Grid, nodata: float | None
    ) -> None:
        self.picture_layers, self._spectrum_layers = (
            [Layer(list(group), grid, nodata) for _, group in groupby(bands, lambda band: band.dataset)]
            for bands in (picture, spectrum)
        )
        self.mask_kind, mask_bands = acquisition.cloud_mask or ("", [])
        self._mask_layers = [Layer(mask_bands, grid, math.nan)] if mask_bands else []
        self.shift: Shift | None = None
        layer, *others = self.picture_layers
        is_picture = all(band.colour in PICTURE_COLOURS or band.dataset.count == 1 for band in picture)
        self.is_plain_picture = is_picture and not others and layer.dtype == "uint8" and not layer.is_scaled

    def layers(self, method: Method) -> list[Layer]:
        """Those that decide a tile's answer."""
        return [*self.picture_layers, *self._mask_layers, *(self._spectrum_layers if method == "spectral" else ())]

    def picture(self, box: Box, shape: Shape, quick: bool = False) -> np.ndarray:
        return self._moved(partial(_read, self.picture_layers, quick), box, shape, quick)

    def spectrum(self, box: Box, shape: Shape, quick: bool = False) -> np.ndarray:
        return self._moved(partial(_read, self._spectrum_layers, quick), box, shape, quick)

    def masks(self, box: Box, shape: Shape) -> Masks:
        """By the product's own mask; all clear if it has none."""
        if not self._mask_layers:
            return np.zeros(shape, bool), np.zeros(shape, bool)
        margin = CLOUD_MARGIN if shape == shape_of(box) else 0
        wider = widened(box, margin)
        values = self._moved(
            partial(_read, self._mask_layers, True), wider, (shape[0] + 2 * margin, shape[1] + 2 * margin), True
        )
        missing, clouded = CLOUD_MASKS[self.mask_kind](np.nan_to_num(values).astype(np.uint16))
        clouded = cv2.dilate(clouded.astype(np.uint8), np.ones((2 * margin + 1,) * 2, np.uint8)) > 0
        inner = slice(margin, margin + shape[0]), slice(margin, margin + shape[1])
        return missing[inner], clouded[inner]

    def _moved(self, read: Callable[[Box, Shape], np.ndarray], box: Box, shape: Shape, quick: bool) -> np.ndarray:
        if self.shift is None:
            return read(box, shape)
        if whole := self.shift.whole_pixels:
            return read((box[0] + whole[0], box[1] + whole[1], box[2] + whole[0], box[3] + whole[1]), shape)
        xs, ys = centres(box, shape)
        moves = self.shift.at(xs, ys)
        places = np.stack([moves[..., 0] + xs, moves[..., 1] + ys[:, None]])  # NumPy is slow along a last axis of two
        step = np.divide(shape_of(box), shape)[::-1]
        low, high = np.floor(places.min(axis=(1, 2)) - 3 * step), np.ceil(places.max(axis=(1, 2)) + 3 * step)
        columns, rows = np.rint((high - low) / step).astype(int).tolist()
        values = read((int(low[0]), int(low[1]), int(high[0]), int(high[1])), (rows, columns))
        scale = (columns, rows) / (high - low)
        across, down = ((places - low[:, None, None]) * scale[:, None, None] - 0.5).astype(np.float32)

        def remapped(interpolation: int) -> np.ndarray:
            return np.stack([cv2.remap(band, across, down, interpolation) for band in values])

        moved = remapped(cv2.INTER_NEAREST if quick else cv2.INTER_CUBIC)
        if not quick and (gaps := np.isnan(moved)).any():  # a cubic kernel would widen every gap
            moved[gaps] = remapped(cv2.INTER_NEAREST)[gaps]
        return moved


def _read(layers: list[Layer], quick: bool, box: Box, shape: Shape) -> np.ndarray:
    if len(layers) == 1:
        return layers[0].read(box, shape, quick)
    values = np.concatenate([layer.read(box, shape, quick) for layer in layers])
    values[:, np.isnan(values).any(axis=0)] = np.nan
    return values
