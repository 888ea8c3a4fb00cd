"""Parts of the picture as the operator gives them: named zones, and areas that must never be reported."""

import io
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from tabcap import InputError, SetupError
from tabcap.edits import parse_box
from tabcap.images import read_file, read_image
from tabcap.results import Box

ASPECT_TOLERANCE = 0.02
MOST_CORNERS = 10_000
MOST_MID_TONES = 0.15  # a soft brush leaves fewer, and a photograph has more

Polygon = list[tuple[float, float]]


@dataclass(frozen=True)
class Zones:
    """A thing is in a zone when the bottom centre of its box is, which is where it stands."""

    polygons: list[tuple[str, Polygon]]
    size: tuple[int, int]

    def along(self, start: Box, end: Box) -> list[str]:
        """The zones on the straight way between two sightings, since a narrow one can be crossed between samples."""
        feet = np.array([((x0 + x1) / 2, y1) for x0, y0, x1, y1 in (start, end)])
        first, last = feet.clip(0.5, np.subtract(self.size, 0.5))
        points = np.linspace(first, last, 2 + int(math.dist(first, last) / 2))
        return list(dict.fromkeys(name for name, polygon in self.polygons if _inside(points, polygon).any()))


def split_zone(zone: str) -> tuple[str, str]:
    """The name and the coordinates of `NAME=X,Y,X,Y,X,Y`."""
    name, _, coordinates = zone.rpartition("=")
    if not name.strip():
        raise InputError(f'--zone "{zone[:80]}" has no name; write NAME=X,Y,X,Y,X,Y', "invalid_box")
    _corners(coordinates, f"--zone {name.strip()}")
    return name.strip(), coordinates


def read_zones(zones: Sequence[str], size: tuple[int, int]) -> Zones:
    named = map(split_zone, zones)
    return Zones([(name, _placed(coordinates, f"--zone {name}", size)) for name, coordinates in named], size)


def ignored_pixels(areas: Sequence[str], size: tuple[int, int]) -> np.ndarray:
    """True wherever one of the boxes, polygons or mask files covers a frame of this width and height."""
    ignored = np.zeros(size[::-1], bool)
    for area in areas:
        if is_mask(area):
            ignored |= _read_mask(area, size)
            continue
        corners = _placed(area, f"--ignore {area[:80]}", size)
        if len(_numbers(area)) == 4:
            (x0, y0), _, (x1, y1), _ = corners
            ignored[max(0, int(y0)) : math.ceil(y1), max(0, int(x0)) : math.ceil(x1)] = True
        else:
            layer = Image.new("1", size)
            ImageDraw.Draw(layer).polygon(corners, fill=1)
            ignored |= np.asarray(layer)
    if ignored.all():
        raise SetupError("--ignore covers the whole picture; in a mask, white is ignored and black is watched")
    return ignored


def is_mask(area: str) -> bool:
    has_letters = bool(re.search(r"[^\d\s,;.()\[\]+-]", area))
    return has_letters or os.path.isfile(area)  # noqa: PTH113 (Path refuses a long name)


def same_shape(first: Sequence[int], second: Sequence[int]) -> bool:
    return math.isclose(first[0] / first[1], second[0] / second[1], rel_tol=ASPECT_TOLERANCE)


def _numbers(text: str) -> list[str]:
    return re.findall(r"[^\s,;()\[\]]+", text)


def _corners(text: str, option: str) -> np.ndarray:
    numbers = _numbers(text)
    if len(numbers) > 2 * MOST_CORNERS:
        raise InputError(f"{option} has {len(numbers) // 2:,} corners; the limit is {MOST_CORNERS:,}", "invalid_box")
    if len(numbers) == 4:
        x0, y0, x1, y1 = parse_box(",".join(numbers))
        return np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
    try:
        corners = np.array(numbers, float).reshape(-1, 2)
    except ValueError:
        corners = np.zeros((0, 2))
    if len(corners) < 3 or not np.isfinite(corners).all():
        raise InputError(f"{option} is neither a box x0,y0,x1,y1 nor three or more corners x,y,x,y,x,y", "invalid_box")
    if np.linalg.matrix_rank(corners - corners[0]) < 2:
        raise InputError(f"{option} encloses nothing: its corners lie on one line", "invalid_box")
    return corners


def _placed(text: str, option: str, size: tuple[int, int]) -> Polygon:
    """In pixels. The numbers are fractions of the frame if none exceeds 1."""
    corners = _corners(text, option)
    if corners.max() <= 1:
        corners = corners * size
    if (corners.min(axis=0) >= size).any() or (corners.max(axis=0) <= 0).any():
        raise InputError(f"{option} lies outside the {size[0]}×{size[1]} picture", "invalid_box")
    if (np.ptp(corners, axis=0) < 2).all():
        raise InputError(f"{option} covers one pixel; fractions of the picture must not exceed 1", "invalid_box")
    return [(x, y) for x, y in corners.tolist()]


def _inside(points: np.ndarray, polygon: Polygon) -> np.ndarray:
    """By the even-odd rule."""
    (x0, y0), (x1, y1) = np.transpose(polygon), np.roll(polygon, 1, axis=0).T
    x, y = points[:, :1], points[:, 1:]
    crosses = ((y0 > y) != (y1 > y)) & (((x - x0) * (y1 - y0) < (x1 - x0) * (y - y0)) == (y1 > y0))
    return crosses.sum(axis=1) % 2 == 1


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
