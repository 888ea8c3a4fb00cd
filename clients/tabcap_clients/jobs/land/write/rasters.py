"""The changes as rasters on the grid of the comparison: changes.tif by category, and attention.tif.

GDAL does not report a full disk, so each is compressed into memory and then written by Python.
"""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
import shapely
from PIL import ImageColor
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetWriter, MemoryFile

from tabcap.files import replacing
from tabcap_clients.jobs.answers import Answers
from tabcap_clients.jobs.land.grid import Grid, shape_of, window_of
from tabcap_clients.jobs.land.scene import SEEN, Scene
from tabcap_clients.jobs.land.shapes import burn
from tabcap_clients.jobs.land.tiles import TileRow, attention_over
from tabcap_clients.jobs.land.write.survey import Survey

NOT_SEEN, NO_ATTENTION = 255, -1
CACHE_BYTES = 32 * 2**20  # GDAL's own default is 5% of the machine's memory, which a large raster fills


def write_categories(survey: Survey, path: Path) -> None:
    """The first band is the whole period, where a later change covers an earlier. Several intervals add one each."""
    scene, legend = survey.scene, survey.legend
    periods = [f"{scene.dates[0]} to {scene.dates[-1]}"]
    if len(scene.intervals) > 1:
        periods += [interval.name for interval in scene.intervals]
    places = shapely.STRtree([one.geometry for one in survey.changes])
    with _creating(path, scene.grid, len(periods), "uint8", NOT_SEEN, as_cog=True, photometric="minisblack") as raster:
        raster.descriptions = periods
        codes = {f"CODE_{code}": category for category, code in legend.codes.items()}
        raster.update_tags(CODE_0="unchanged", **codes, WARNINGS=json.dumps(survey.warnings))
        if len(periods) == 1:  # TIFF has no palette for several bands
            colours = {code: ImageColor.getrgb(legend.colour(category)) for category, code in legend.codes.items()}
            raster.write_colormap(1, {0: (255, 255, 255)} | colours)
        for block in scene.grid.blocks():
            near = [survey.changes[at] for at in places.query(shapely.box(*block))]
            whole, bands = np.zeros(shape_of(block), np.uint8), []
            for at, interval in enumerate(scene.intervals):
                band = burn(
                    ((one.geometry, legend.code(one.change.category)) for one in near if one.interval == at), block
                )
                unseen = (interval.visibility.of(block) != SEEN) & (band == 0)
                whole = np.where(band > 0, band, whole)
                whole[unseen & (whole == 0)] = NOT_SEEN
                band[unseen] = NOT_SEEN
                bands.append(band)
            raster.write(np.array([whole, *bands][: len(periods)]), window=window_of(block))


def write_attention(scene: Scene, answers: Answers[TileRow], path: Path) -> None:
    """A band for each interval."""
    with _creating(path, scene.grid, len(scene.intervals), "float32", NO_ATTENTION, interleave="band") as raster:
        raster.descriptions = ["attention"] * len(scene.intervals)
        for at, interval in enumerate(scene.intervals):
            for block in scene.grid.blocks():
                rows = filter(None, (answers.get(id) for id, _ in scene.tiles.within(block, at)))
                values = attention_over(rows, block, shape_of(block)).max(axis=0)
                values[interval.visibility.of(block) != SEEN] = NO_ATTENTION
                raster.write(values, at + 1, window=window_of(block))


@contextmanager
def _creating(
    path: Path, grid: Grid, bands: int, dtype: str, nodata: int, as_cog: bool = False, **options: Any
) -> Iterator[DatasetWriter]:
    layout = {"tiled": True, "compress": "deflate", "zlevel": 1, "bigtiff": "if_safer"} | options
    with (
        rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES),
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        MemoryFile() as plain,
        MemoryFile() as cog,
    ):
        with plain.open("GTiff", *grid.size, bands, grid.crs, grid.transform, dtype, nodata, **layout) as raster:
            yield raster
        if as_cog:
            rasterio.shutil.copy(
                plain.name, cog.name, "COG", compress="deflate", resampling="nearest", bigtiff="if_safer"
            )
        with replacing(path) as draft:
            draft.write_bytes((cog if as_cog else plain).getbuffer())
