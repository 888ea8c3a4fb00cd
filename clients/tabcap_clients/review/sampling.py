"""A stratified random sample of the pixels of a raster job's changes.tif."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
from pydantic import BaseModel
from rasterio.io import DatasetReader
from scipy.ndimage import maximum_filter

from tabcap import InputError

UNCHANGED = "unchanged"
FAR, NEAR, UNSEEN = 0, 256, 255
"""Strata are numbered by the map's codes. Unchanged ground is two, since most that is missed lies beside a change."""
REACH = 8  # pixels from a change within which unchanged ground is near
BLOCK = 2048
FEWEST = 5  # points in a stratum


class Stratum(BaseModel):
    name: str
    mapped: str
    """Its class on the map."""
    pixels: int


class Point(BaseModel):
    stratum: int
    interval: int
    column: int
    row: int


def draw(path: Path, size: int, random: np.random.Generator) -> tuple[list[Stratum], list[Point]]:
    """The points come in random order, so that their order tells nothing and any first part is a sample too."""
    with rasterio.open(path) as raster:
        blocks = list(_blocks(raster))
        counts = np.array([np.bincount(strata_of(raster, *block).ravel(), minlength=NEAR + 1) for block in blocks])
        counts[:, UNSEEN] = 0
        codes = np.flatnonzero(counts.any(axis=0))
        sizes = counts[:, codes].sum(axis=0)
        shares = zip(codes, allocate(sizes, size), strict=True)
        taken, points = [_spread(share, counts[:, code], random) for code, share in shares], []
        for (interval, left, top), wanted in zip(blocks, np.transpose(taken), strict=True):
            strata = strata_of(raster, interval, left, top) if wanted.any() else None
            for stratum in np.flatnonzero(wanted):
                for row, column in random.choice(np.argwhere(strata == codes[stratum]), wanted[stratum], replace=False):
                    points.append(Point(stratum=stratum, interval=interval, column=left + column, row=top + row))
        names = {NEAR: "unchanged, near a change", FAR: UNCHANGED}
        classes = [UNCHANGED if code in names else raster.tags()[f"CODE_{code}"] for code in codes]
    listed = zip(codes, classes, sizes, strict=True)
    described = [Stratum(name=names.get(code, name), mapped=name, pixels=pixels) for code, name, pixels in listed]
    return described, [points[index] for index in random.permutation(len(points))]


def allocate(sizes: np.ndarray, total: int) -> np.ndarray:
    """By the square root of their sizes: between what is best for the areas, and for each class's accuracy."""
    if not len(sizes):
        raise InputError("none of the ground could be seen, so there is nothing to sample")
    counts = np.minimum(sizes, 2)
    if not counts.sum() <= total <= sizes.sum():
        raise InputError(f"this map takes a sample of {counts.sum()} to {sizes.sum():,} points; 200 or more is usual")
    while counts.sum() < total:
        has_room = counts < sizes
        is_short = has_room & (counts < FEWEST)
        need = 1 / counts * is_short if is_short.any() else np.sqrt(sizes) / counts * has_room
        counts[need.argmax()] += 1
    return counts


def _spread(points: int, pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """How many of a stratum's points fall in each block, given its pixels in each."""
    chosen = random.choice(pixels.sum(), points, replace=False)
    return np.bincount(np.searchsorted(pixels.cumsum(), chosen, side="right"), minlength=len(pixels))


def _blocks(raster: DatasetReader) -> Iterator[tuple[int, int, int]]:
    """Each one's interval and corner."""
    intervals = range(max(1, raster.count - 1))
    return product(intervals, range(0, raster.width, BLOCK), range(0, raster.height, BLOCK))


def strata_of(raster: DatasetReader, interval: int, left: int, top: int) -> np.ndarray:
    """The stratum of each pixel of the block with this corner."""
    x, y = max(0, left - REACH), max(0, top - REACH)
    window = (y, min(top + BLOCK + REACH, raster.height)), (x, min(left + BLOCK + REACH, raster.width))
    band = 1 if raster.count == 1 else interval + 2  # the first of several is the whole period
    codes = raster.read(band, window=window).astype(np.uint16)
    is_near = maximum_filter((codes != FAR) & (codes != UNSEEN), 2 * REACH + 1)
    codes[is_near & (codes == FAR)] = NEAR
    return codes[top - y :, left - x :][:BLOCK, :BLOCK]
