"""Pixels as they travel: no more of them than the model can use."""

import numpy as np

from tabcap import ModelInfo
from tabcap.images import resize
from tabcap.wire import pack_pixels


def pack_for(model: ModelInfo | None, pixels: np.ndarray) -> bytes:
    """A captioner answers these bytes as it would the 8-bit RGB `pixels`, with boxes in their full size."""
    height, width = pixels.shape[:2]
    if model and height * width > model.detail_size**2:
        pixels = resize(pixels, model.detail_size)
    return pack_pixels(pixels, (width, height))
