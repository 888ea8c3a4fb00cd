"""One date's imagery, opened: a raster, a file for each band, or a satellite product."""

import re
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import date
from itertools import pairwise
from pathlib import Path

import rasterio
from rasterio.enums import ColorInterp
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader
from rasterio.vrt import WarpedVRT

from tabcap import SetupError
from tabcap.files import natural_key
from tabcap_clients.jobs.land.open.bands import Band, without_repeats
from tabcap_clients.jobs.land.open.products import CLOUD_MASKS, Product, find_product

BAND_SUFFIXES = {".tif", ".tiff", ".jp2", ".img", ".vrt", ".png"}
_DAY = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_.:]?)(\d\d)\2(\d\d)(?:\d{6})?(?!\d)")
_TAKEN = re.compile(
    r"(?i)acqui\w*(date|time)|date_?acquired|sensing_?(time|start|date)|product_start_time|^date(time)?$"
)


@dataclass
class Acquisition:
    bands: list[Band]
    day: date | None = None
    is_product: bool = False
    warnings: list[str] = field(default_factory=list)

    @property
    def cloud_mask(self) -> tuple[str, list[Band]] | None:
        """The kind of the product's own mask, and its bands."""
        for kind in CLOUD_MASKS:
            if found := [band for band in self.bands if band.answers_to(kind)]:
                finest = max(found, key=lambda band: band.dataset.width).dataset
                return kind, [band for band in found if band.dataset is finest]
        return None


def open_acquisition(source: str, files: ExitStack) -> Acquisition:
    product = find_product(source)
    bands = _open_files(product.files, source, files) if product and product.files else _open_bands(source, files)
    if product:
        bands = [_calibrated(band, product) for band in bands]
    first, path = bands[0].dataset, Path(source.split(",")[0])
    tags = first.tags() | first.tags(ns="IMAGERY") | first.tags(ns="ENVI")
    clues = [
        product.identifier if product else "",
        *(value for name, value in tags.items() if _TAKEN.search(name)),
        Path(first.name).name,
        path.name,
        path.parent.name,
    ]
    day = next(filter(None, map(_day_in, clues)), None)
    return Acquisition(bands, day, bool(product), product.warnings if product else [])


def date_labels(acquisitions: Sequence[Acquisition], sources: Sequence[str]) -> list[str]:
    """Each one's day if the files tell it, or else its name. No two are the same."""
    paths = [Path(source.split(",")[0]).absolute() for source in sources]
    days = [one.day for one in acquisitions]
    # TIFF's own tag is often the day on which a file was exported, so it counts only if it fits the order given.
    written = [_day_in(one.bands[0].dataset.tags().get("TIFFTAG_DATETIME", "")) for one in acquisitions]
    if not any(days) and all(first and second and first < second for first, second in pairwise(written)):
        days = written
    for labels in (
        [day.isoformat() if day else path.name for day, path in zip(days, paths, strict=True)],
        [path.name for path in paths],
        [f"{path.parent.name}/{path.name}" for path in paths],
    ):
        if len(set(labels)) == len(labels):
            return labels
    return [f"{path.name} ({number})" for number, path in enumerate(paths, 1)]


def _day_in(text: str) -> date | None:
    for year, _, month, day in _DAY.findall(text):
        with suppress(ValueError):
            return date(int(year), int(month), int(day))
    return None


def _calibrated(band: Band, product: Product) -> Band:
    """A file that declares a scale of its own, or holds floats, was converted already."""
    if not band.is_light or band.dataset.dtypes[0].startswith("float"):
        return band
    if (band.scale, band.offset) == (1, 0) and band.number in product.calibration:
        scale, offset = product.calibration[band.number]
        band = replace(band, scale=scale, offset=offset)
    return replace(band, nodata=0) if band.nodata is None else band


def _open_bands(source: str, files: ExitStack) -> list[Band]:
    """All the bands of a raster, of a folder with a file for each band, or of files with commas between them."""
    if Path(source).is_dir():
        found = (path for path in Path(source).iterdir() if path.suffix.lower() in BAND_SUFFIXES)
        if paths := sorted((str(path) for path in found if not path.name.startswith(".")), key=natural_key):
            return _open_files(paths, source, files)
    try:
        return _bands_of(_open(source, files))  # some formats, such as Zarr and Esri's grids, are folders
    except SetupError:
        if Path(source).is_dir():
            suffixes = ", ".join(sorted(BAND_SUFFIXES))
            raise SetupError(f"{source} is a folder with no band files ({suffixes})") from None
        if "," not in source or Path(source).exists():
            raise
    return _open_files([path.strip() for path in source.split(",")], source, files)


def _open_files(paths: Sequence[str], source: str, files: ExitStack) -> list[Band]:
    datasets = [(_open(path, files), Path(path).stem) for path in paths]
    if sum(dataset.count >= 3 for dataset, _ in datasets) == len(datasets) > 1:
        raise SetupError(
            f"{source} holds {len(datasets)} rasters, not one file for each band; name one, or join the parts "
            "of a mosaic with `gdalbuildvrt`"
        )
    return without_repeats([band for dataset, name in datasets for band in _bands_of(dataset, name)])


def _bands_of(dataset: DatasetReader, name: str = "") -> list[Band]:
    described = zip(
        dataset.indexes,
        (name or description or "" for description in dataset.descriptions),
        dataset.colorinterp,
        dataset.scales,
        dataset.offsets,
        dataset.nodatavals,
        strict=True,
    )
    return [Band(dataset, *description) for description in described]


def _open(name: str, files: ExitStack) -> DatasetReader:
    try:
        dataset = files.enter_context(rasterio.open(name))
    except RasterioIOError as error:
        raise SetupError(f'raster "{name}" cannot be opened: {error}') from error
    if not dataset.count:
        raise SetupError(f"{name} holds several rasters; name one of them: {', '.join(dataset.subdatasets[:20])}")
    if dataset.transform.is_identity and (dataset.gcps[1] or dataset.rpcs):
        # Control points and camera models place an image without a transform; the warp gives it one.
        has_mask = dataset.nodata is not None or ColorInterp.alpha in dataset.colorinterp
        crs = dataset.gcps[1] or "EPSG:4326"
        return files.enter_context(WarpedVRT(dataset, src_crs=crs, add_alpha=not has_mask))
    return dataset
