"""The part of the picture that must never be reported: boxes, and masks painted by the operator."""

import io
import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from tabcap import InputError, SetupError
from tabcap.edits import parse_box
from tabcap.images import read_file, read_image

ASPECT_TOLERANCE = 0.02
MOST_MID_TONES = 0.15  # a soft brush leaves fewer, and a photograph has more


def ignored_pixels(areas: Sequence[str], size: tuple[int, int]) -> np.ndarray:
    """True wherever one of the boxes or mask files covers a frame of this width and height."""
    width, height = size
    ignored = np.zeros((height, width), bool)
    for area in areas:
        if is_mask(area):
            ignored |= _read_mask(area, size)
            continue
        x0, y0, x1, y1 = parse_box(area)
        if x0 >= width or y0 >= height or x1 <= 0 or y1 <= 0:
            raise InputError(f"--ignore {area} lies outside the {width}×{height} picture", "invalid_box")
        ignored[max(0, int(y0)) : math.ceil(y1), max(0, int(x0)) : math.ceil(x1)] = True
    if ignored.all():
        raise SetupError("--ignore covers the whole picture; in a mask, white is ignored and black is watched")
    return ignored


def is_mask(area: str) -> bool:
    return bool(re.search(r"[^\d\s,;.()\[\]+-]", area)) or Path(area).is_file()


def same_shape(first: Sequence[int], second: Sequence[int]) -> bool:
    return math.isclose(first[0] / first[1], second[0] / second[1], rel_tol=ASPECT_TOLERANCE)


def _read_mask(path: str, size: tuple[int, int]) -> np.ndarray:
    """White marks the area or, on a transparent layer, any paint does."""
    levels = read_image(path, "mask").max(axis=2)
    with Image.open(io.BytesIO(read_file(path))) as image:
        if image.has_transparency_data:
            alpha = np.asarray(image.convert("RGBA"))[..., 3]
            levels = alpha if alpha.min() < alpha.max() else levels
    if not same_shape(levels.shape[::-1], size):
        raise SetupError(
            f'mask "{path}" is {levels.shape[1]}×{levels.shape[0]}, which is not the shape of the '
            f"{size[0]}×{size[1]} picture; paint it over one of the camera's frames"
        )
    if not levels.any():
        raise SetupError(f'mask "{path}" is all black; paint the area to ignore in white')
    if ((levels > levels.max() / 8) & (levels < levels.max() * 0.75)).mean() > MOST_MID_TONES:
        raise SetupError(
            f'mask "{path}" still shows a picture, whose bright parts would be ignored too; '
            "save only the paint, as white on black or on a transparent layer"
        )
    return np.asarray(Image.fromarray(levels > levels.max() // 2).resize(size, Image.Resampling.NEAREST))
