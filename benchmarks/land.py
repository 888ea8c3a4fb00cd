"""`tabcap raster` on real scenes under a shift, under a cloud and from satellites, and what a large pair costs.

    python -m benchmarks.land accuracy ../shared/data OUT [OPTION ...]
    python -m benchmarks.land large ../shared/data OUT [OPTION ...]

OUT keeps the inputs and the results, to be looked at. Further options, such as --repository, go to `tabcap raster`.
The exit status is 1 if a figure is out of its bounds. benchmarks/whole_jobs.py scores buildings, cities and a fire.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pyogrio
import rasterio
import shapely
from PIL import Image
from rasterio import features
from rasterio.windows import Window

PLACE = {"crs": "EPSG:32614", "transform": rasterio.Affine(0.5, 0, 600_000, 0, -0.5, 3_360_000)}
TABCAP = (sys.executable, "-m", "tabcap_cli")
SHIFT = (16, 12)  # 20 pixels
CELL = 500  # pixels; the large pair is made of such squares


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    least: float = -np.inf
    most: float = np.inf

    @property
    def is_met(self) -> bool:
        return self.least <= self.value <= self.most

    def __str__(self) -> str:
        bounds = [f"{sign} {bound:.4g}" for sign, bound in (("≥", self.least), ("≤", self.most)) if np.isfinite(bound)]
        verdict = f"  ({' and '.join(bounds)}: {'met' if self.is_met else 'MISSED'})" if bounds else ""
        return f"{self.name:<58}{self.value:>8.4g}{verdict}"


@dataclass(frozen=True)
class Outcome:
    folder: Path
    cpu_seconds: float
    megabytes: float

    def polygons(self) -> np.ndarray:
        return shapely.from_wkb(pyogrio.raw.read(self.folder / "changes.gpkg")[2])

    def mask(self, raster: Path) -> np.ndarray:
        """The polygons, on the pixels of that raster."""
        with rasterio.open(raster) as file:
            return features.geometry_mask(self.polygons(), file.shape, file.transform, invert=True)


Job = Callable[[Path, Path, Path], Outcome]


def run(options: Sequence[str], before: Path, after: Path, out: Path) -> Outcome:
    command = [*TABCAP, "raster", before, after, "--out", out, "--overwrite", *options]
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    if status:
        sys.exit(f"`tabcap raster` failed on {before} and {after}")
    return Outcome(out, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def accuracy(data: Path, out: Path, job: Job) -> Iterator[Figure]:
    yield from _suburb(data / "rasters/suburb", out, job)

    for name, before, after, grid, least in (
        ("landsat-taizhou", "2000TM", "2003TM", "2003TM", 0.9),
        ("sentinel2-bercy", "2016-11-30", "2017-08-29", "2017-08-29/B04.tif", 0.3),
    ):
        scene = data / "rasters" / name
        found = job(scene / before, scene / after, out / name).mask(scene / grid)
        label = np.asarray(Image.open(scene / "label.png").convert("L"))
        yield Figure(f"{name}: pixel F1", f1(found & (label != 128), label == 255), least=least)


def _suburb(scene: Path, out: Path, job: Job) -> Iterator[Figure]:
    before, after = scene / "before.tif", scene / "after.tif"
    plain = job(before, after, out / "suburb")
    polygons = plain.polygons()
    first, second = shapely.STRtree(polygons).query(polygons, "intersects")
    shared = shapely.area(shapely.intersection(polygons[first], polygons[second]))[first < second]
    yield Figure(f"suburb: pairs that overlap, among {len(polygons)} polygons", np.count_nonzero(shared), most=0)

    with rasterio.open(before) as file:
        place = {"crs": file.crs, "transform": file.transform}
    moved = np.pad(read(before), ((SHIFT[1], 0), (SHIFT[0], 0), (0, 0)), "reflect")[: -SHIFT[1], : -SHIFT[0]]
    shifted = job(write(out / "shifted.tif", moved, place), after, out / "shifted").mask(after)
    overlap = (shifted & plain.mask(after)).sum() / (shifted | plain.mask(after)).sum()
    yield Figure("suburb shifted by 20 pixels: IoU with the unshifted run", overlap, least=0.8)

    pixels = read(after)
    opacity = cloud(pixels.shape[:2], share=0.1)
    clouded = (pixels * (1 - opacity[..., None]) + 245 * opacity[..., None]).astype(np.uint8)
    outcome, covered = job(before, write(out / "clouded.tif", clouded, place), out / "clouded"), opacity > 0.5
    yield Figure("suburb under a cloud: pixels of polygons on it", (outcome.mask(after) & covered).sum(), most=0)
    share = json.loads((outcome.folder / "summary.json").read_text())["cloud_share"]
    yield Figure("suburb under a cloud of 0.1: the share reported", share, 0.1 * 2 / 3, 0.1 * 4 / 3)


def large(data: Path, out: Path, job: Job, side: int) -> Iterator[Figure]:
    """Real woodland on two dates, with the suburb's new streets in one square of twenty. No two tiles are equal."""
    cells, paths = side // CELL, [out / f"large-{name}.tif" for name in ("before", "after")]
    for path, name in zip(paths, ("before", "after"), strict=True):
        pixels, random = read(data / f"rasters/suburb/{name}.tif"), np.random.default_rng(0)
        woods, streets = np.hstack([pixels[:, 700:980], pixels[:, 979:699:-1]]), pixels[:, :600]
        layout = {"dtype": "uint8", "tiled": True, "compress": "deflate", "zlevel": 1, **PLACE}
        with rasterio.Env(GDAL_CACHEMAX=64 * 2**20), rasterio.open(path, "w", "GTiff", side, side, 3, **layout) as file:
            for cell, rank in enumerate(random.permutation(cells**2)):
                source = streets if rank < cells**2 / 20 else woods
                y, x = random.integers(np.subtract(source.shape[:2], CELL))
                window = Window(cell % cells * CELL, cell // cells * CELL, CELL, CELL)
                file.write(source[y : y + CELL, x : x + CELL].transpose(2, 0, 1), window=window)
    job(data / "rasters/suburb/before.tif", data / "rasters/suburb/after.tif", out / "large")  # it exports the model
    outcome = job(paths[0], paths[1], out / "large")
    yield Figure("square kilometres for an hour of one core", (side / 2000) ** 2 * 3600 / outcome.cpu_seconds)
    yield Figure("peak memory, MB", outcome.megabytes, most=1500)


def cloud(shape: Sequence[int], share: float, seed: int = 0) -> np.ndarray:
    """Its opacity: a ragged heap with a soft edge, which is over half opaque on this share of the picture."""
    random, (rows, columns) = np.random.default_rng(seed), shape
    ys, xs = np.indices(shape)
    height = -np.hypot(xs / columns - random.uniform(0.3, 0.7), ys / rows - random.uniform(0.3, 0.7))
    for cells in (6, 12, 24, 48):
        height += cv2.resize(
            random.normal(0, 0.2 / cells, (cells, cells)), (columns, rows), None, 0, 0, cv2.INTER_CUBIC
        )
    return np.clip(0.5 + (height - np.quantile(height, 1 - share)) * 20, 0, 1)


def f1(found: np.ndarray, truth: np.ndarray) -> float:
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


def read(path: Path) -> np.ndarray:
    with rasterio.open(path) as file:
        return file.read().transpose(1, 2, 0)


def write(path: Path, pixels: np.ndarray, place: dict[str, object]) -> Path:
    with rasterio.open(path, "w", "GTiff", *pixels.shape[1::-1], 3, dtype="uint8", **place) as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["accuracy", "large"])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--side", type=int, default=10_000, help=f"of the large pair, a multiple of {CELL}")
    arguments, options = parser.parse_known_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    job, missed = partial(run, options), False
    if arguments.what == "accuracy":
        figures = accuracy(arguments.data, arguments.out, job)
    else:
        figures = large(arguments.data, arguments.out, job, arguments.side)
    for figure in figures:
        print(figure, flush=True)
        missed |= not figure.is_met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
