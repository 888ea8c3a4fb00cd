"""The changes as rasters on the grid of the comparison: changes.tif by category, and attention.tif."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
import shapely
from PIL import ImageColor
from rasterio.io import DatasetWriter
from rasterio.windows import Window

from tabcap.results import Box
from tabcap_clients.jobs.answers import Answers
from tabcap_clients.jobs.land.categories import Legend
from tabcap_clients.jobs.land.findings import Survey
from tabcap_clients.jobs.land.grid import Grid, shape_of
from tabcap_clients.jobs.land.shapes import burn
from tabcap_clients.jobs.land.stack import Stack
from tabcap_clients.jobs.land.tiles import TileRow, Tiles, attention_over
from tabcap_clients.jobs.land.visibility import SEEN, blocks

NOT_SEEN, NO_ATTENTION = 255, -1


def write_categories(findings: Survey, stack: Stack, legend: Legend, notes: Sequence[str], path: Path) -> None:
    """The first band is the whole period, where a later change covers an earlier. Several intervals add one each."""
    periods = [(0, -1), *((at, at + 1) for at in stack.intervals if len(stack.intervals) > 1)]
    places = shapely.STRtree([one.geometry for one in findings.changes])
    draft = path.with_name(f".partial.{path.name}")
    with _created(draft, stack.grid, len(periods), "uint8", NOT_SEEN, photometric="minisblack") as raster:
        raster.descriptions = [f"{stack.labels[first]} to {stack.labels[last]}" for first, last in periods]
        codes = {f"CODE_{code}": category for category, code in legend.codes.items()}
        raster.update_tags(CODE_0="unchanged", **codes, WARNINGS=json.dumps(notes))
        if len(periods) == 1:  # TIFF has no palette for several bands
            colours = {code: ImageColor.getrgb(legend.colour(category)) for category, code in legend.codes.items()}
            raster.write_colormap(1, {0: (255, 255, 255)} | colours)
        for block in blocks(stack.grid):
            near = [findings.changes[at] for at in places.query(shapely.box(*block))]
            whole, bands = np.zeros(shape_of(block), np.uint8), []
            for interval, visibility in enumerate(findings.visibility):
                band = burn(
                    ((one.geometry, legend.code(one.change.category)) for one in near if one.interval == interval),
                    block,
                )
                unseen = visibility.of(block) != SEEN
                whole = np.where((band > 0) & ~unseen, band, np.where(unseen & (whole == 0), np.uint8(NOT_SEEN), whole))
                bands.append(np.where(unseen, np.uint8(NOT_SEEN), band))
            raster.write(np.array([whole, *bands][: len(periods)]), window=_window(block))
    rasterio.shutil.copy(draft, path, driver="COG", compress="deflate", resampling="nearest", bigtiff="if_safer")
    draft.unlink()


def write_attention(findings: Survey, stack: Stack, tiles: Tiles, journal: Answers[TileRow], path: Path) -> None:
    """A band for each interval."""
    with _created(path, stack.grid, len(stack.intervals), "float32", NO_ATTENTION, interleave="band") as raster:
        raster.descriptions = ["attention"] * len(stack.intervals)
        for interval, visibility in enumerate(findings.visibility):
            for block in blocks(stack.grid):
                rows = filter(None, (journal.get(id) for id, _ in tiles.within(block, interval)))
                values = attention_over(rows, block, shape_of(block)).max(axis=0)
                values[visibility.of(block) != SEEN] = NO_ATTENTION
                raster.write(values, interval + 1, window=_window(block))


def _created(path: Path, grid: Grid, bands: int, dtype: str, nodata: int, **options: Any) -> DatasetWriter:
    layout = {"tiled": True, "compress": "deflate", "zlevel": 1, "bigtiff": "if_safer"} | options
    return rasterio.open(path, "w", "GTiff", *grid.box[2:], bands, grid.crs, grid.transform, dtype, nodata, **layout)


def _window(block: Box) -> Window:
    return Window(block[0], block[1], *shape_of(block)[::-1])
