"""One date's imagery, opened: a raster, a file for each band, a satellite product or a STAC item."""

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
from tabcap_clients.jobs.land.open.alpha import find_alpha
from tabcap_clients.jobs.land.open.bands import COLOURS, SENTINEL_CLUES, WAVELENGTHS, Band, without_repeats
from tabcap_clients.jobs.land.open.items import DRIVERS, Asset, find_item
from tabcap_clients.jobs.land.open.names import exists, is_address, is_folder, parts_of, path_of, without_secrets
from tabcap_clients.jobs.land.open.products import CLOUD_MASKS, Product, find_product, landsat_surface

BAND_SUFFIXES = {".tif", ".tiff", ".jp2", ".img", ".vrt", ".png"}
OVER_HTTP = {"GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}  # or GDAL lists the folder, and asks for a dozen sidecars
_DAY = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_.:]?)(\d\d)\2(\d\d)(?:\d{6})?(?!\d)")
_TAKEN = re.compile(
    r"(?i)acqui\w*(date|time)|date_?acquired|sensing_?(time|start|date)|product_start_time|^date(time)?$"
)


@dataclass
class Acquisition:
    bands: list[Band]
    day: date | None = None
    is_product: bool = False
    """Metadata says how its numbers give reflectance."""
    is_whole: bool = False
    """A product as it was made, whose metadata can be trusted."""
    is_sentinel: bool = False
    has_corrected_offset: bool = False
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
    if item := find_item(source):
        bands = without_repeats([band for asset in item.assets for band in _open_asset(asset, item.is_sentinel, files)])
        return Acquisition(bands, _day_in(item.identifier), is_product=True, is_sentinel=item.is_sentinel)
    product = find_product(source) or landsat_surface(parts_of(source))
    bands = _open_files(product.files, source, files) if product and product.files else _open_bands(source, files)
    first, path = bands[0].dataset, path_of(source)
    tags = first.tags() | first.tags(ns="IMAGERY") | first.tags(ns="ENVI")
    clues = [
        product.identifier if product else "",
        *(value for name, value in tags.items() if _TAKEN.search(name)),
        path_of(first.name).name,
        path.name,
        path.parent.name,
    ]
    acquisition = Acquisition(bands, next(filter(None, map(_day_in, clues)), None))
    acquisition.is_sentinel = any(band.sensor == SENTINEL_CLUES for band in bands)
    if product:
        acquisition.bands = [_calibrated(band, product) for band in bands]
        acquisition.is_product, acquisition.warnings = True, product.warnings
        acquisition.is_whole = bool(product.files) and not product.warnings
    return acquisition


def date_labels(acquisitions: Sequence[Acquisition], sources: Sequence[str]) -> list[str]:
    """Each one's day if the files tell it, or else its name. No two are the same."""
    paths = [path_of(source).absolute() for source in sources]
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


def _open_asset(asset: Asset, is_sentinel: bool, files: ExitStack) -> list[Band]:
    bands = _bands_of(_open(asset.source, files, DRIVERS))
    for at, (band, told) in enumerate(zip(bands, asset.bands, strict=False)):
        names = [told.name, told.common_name, asset.key if len(bands) == 1 else band.name]
        fields = told.model_dump(include={"scale", "offset", "nodata"}, exclude_none=True)
        if is_sentinel and "int16" not in band.dataset.dtypes[at]:  # it was converted, and the scale is out of date
            fields = told.model_dump(include={"nodata"}, exclude_none=True)
        bands[at] = replace(band, name=" ".join(dict.fromkeys(filter(None, names))), **fields)
    return bands


def _open_bands(source: str, files: ExitStack) -> list[Band]:
    """All the bands of a raster, of a folder with a file for each band, or of files with commas between them."""
    if is_folder(source):
        found = (path for path in Path(source).iterdir() if path.suffix.lower() in BAND_SUFFIXES)
        if paths := sorted((str(path) for path in found if not path.name.startswith(".")), key=natural_key):
            return _open_files(paths, source, files)
    parts = parts_of(source)
    if len(parts) > 1 and (is_address(source) or any(map(exists, parts))):  # GDAL's own names may hold commas too
        return _open_files(parts, source, files)
    try:
        return _bands_of(_open(source, files))  # some formats, such as Zarr and Esri's grids, are folders
    except SetupError:
        if is_folder(source):
            suffixes = ", ".join(sorted(BAND_SUFFIXES))
            raise SetupError(f"{source} is a folder with no band files ({suffixes})") from None
        if len(parts) < 2:
            raise
    return _open_files(parts, source, files)


def _open_files(paths: Sequence[str], source: str, files: ExitStack) -> list[Band]:
    datasets = [(_open(path, files), path_of(path).stem) for path in paths]
    if sum(dataset.count >= 3 for dataset, _ in datasets) == len(datasets) > 1:
        raise SetupError(
            f"{without_secrets(source)} holds {len(datasets)} rasters, not one file for each band; name one, or "
            "join the parts of a mosaic with `gdalbuildvrt`"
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
    bands = [Band(dataset, *description) for description in described]
    marked = next((band for band in bands if band.colour == ColorInterp.alpha), None)
    if marked is None:
        return bands
    if marked.role not in WAVELENGTHS and (alpha := find_alpha(dataset, marked.index)):
        return [replace(band, alpha=alpha) for band in bands]
    follows_colours = tuple(band.role for band in bands[:-1]) == COLOURS
    bands[marked.index - 1] = replace(marked, colour=ColorInterp.undefined, name=marked.name or "nir" * follows_colours)
    return [replace(band, nodata=band.nodata or 0) for band in bands]


def _open(name: str, files: ExitStack, drivers: Sequence[str] | None = None) -> DatasetReader:
    try:
        with rasterio.Env(**OVER_HTTP if is_address(name) else {}):
            # rasterio.open would take only one driver.
            dataset = files.enter_context(DatasetReader(name, driver=list(drivers)) if drivers else rasterio.open(name))
    except RasterioIOError as error:
        raise SetupError(without_secrets(f'raster "{name}" cannot be opened: {error}')) from error
    if not dataset.count:
        choices = ", ".join(dataset.subdatasets[:20])
        raise SetupError(without_secrets(f"{name} holds several rasters; name one of them: {choices}"))
    if dataset.transform.is_identity and (dataset.gcps[1] or dataset.rpcs):
        # Control points and camera models place an image without a transform; the warp gives it one.
        has_mask = dataset.nodata is not None or ColorInterp.alpha in dataset.colorinterp
        crs = dataset.gcps[1] or "EPSG:4326"
        return files.enter_context(WarpedVRT(dataset, src_crs=crs, add_alpha=not has_mask))
    return dataset
