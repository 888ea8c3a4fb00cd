"""Tells a true alpha band from near infrared: GDAL marks the fourth of four 8-bit bands as alpha, whatever it holds."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader
from rasterio.windows import Window

SIDE = 32  # pixels of each window that is looked at
NOISE = 12  # levels that JPEG adds to what is transparent, or takes from what is opaque
LIGHT = 0.2  # the share of half-transparent pixels from which a band is light


@dataclass(frozen=True)
class Alpha:
    index: int
    least: int
    """Below this a pixel has no data."""


def find_alpha(dataset: DatasetReader, index: int) -> Alpha | None:
    """None if the band that is marked so holds light."""
    values = _sample(dataset, index)
    is_opaque = np.isin(values, range(255 - NOISE, 256)) | (values > 65_000)
    if dataset.count > 3 and ((values > NOISE) & ~is_opaque).mean() > LIGHT:
        return None
    return Alpha(index, 128 if is_opaque.any() else 1)


def _sample(dataset: DatasetReader, index: int) -> np.ndarray:
    samples = [np.zeros(1)]
    with suppress(RasterioIOError):  # the tile that holds the damage reports it
        if dataset.overviews(index):
            return dataset.read(index, out_shape=(3 * SIDE, 3 * SIDE))
        for down, across in product((1 / 6, 1 / 2, 5 / 6), repeat=2):
            window = Window(int(across * dataset.width), int(down * dataset.height), SIDE, SIDE)
            samples.append(dataset.read(index, window=window).ravel())
    return np.concatenate(samples)
