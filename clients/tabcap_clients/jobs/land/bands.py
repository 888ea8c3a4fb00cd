"""Opening one date's raster, or its band files, and choosing the bands that stand for red, green and blue."""

import re
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import rasterio
from rasterio.enums import ColorInterp
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError
from rasterio.io import DatasetReader
from rasterio.vrt import WarpedVRT

from tabcap import SetupError
from tabcap.files import natural_key

BAND_SUFFIXES = {".tif", ".tiff", ".jp2", ".img", ".vrt", ".png"}
TRUE_COLOUR = (("red", "green", "blue"), ("B4", "B3", "B2"))  # the second holds for Sentinel-2 and Landsat 8 and 9
WAVELENGTHS = (0.66, 0.56, 0.48)  # micrometres


@dataclass(frozen=True)
class Band:
    dataset: DatasetReader
    index: int
    name: str
    colour: ColorInterp
    """Noted on opening: after a failed read, `colorinterp` raises that read's error again."""

    @property
    def wavelength(self) -> float:
        """In micrometres, or 0 if the file does not say."""
        number = re.match(r"\d+\.?\d*", self.dataset.tags(self.index).get("wavelength", ""))
        value = float(number[0]) if number else 0
        return value / 1000 if value > 100 else value

    def answers_to(self, name: str) -> bool:
        """`B4` finds `T31UDQ_B04_10m.jp2`, and `red` a band that is described or interpreted as red."""
        return f" {_words(name)} " in f" {_words(self.name)} " or name.casefold() == self.colour.name


def open_bands(source: str, files: ExitStack) -> list[Band]:
    """All the bands of a raster, of a folder with a file for each band, or of files with commas between them."""
    try:
        dataset = _open(source, files)
    except SetupError:
        if Path(source).is_dir():
            found = (path for path in Path(source).iterdir() if path.suffix.lower() in BAND_SUFFIXES)
            paths = sorted((str(path) for path in found if not path.name.startswith(".")), key=natural_key)
            if not paths:
                raise SetupError(
                    f"{source} is a folder with no band files ({', '.join(sorted(BAND_SUFFIXES))})"
                ) from None
        elif "," in source and not Path(source).exists():
            paths = [path.strip() for path in source.split(",")]
        else:
            raise
        datasets = [(_open(path, files), Path(path).stem) for path in paths]
        if sum(dataset.count >= 3 for dataset, _ in datasets) == len(datasets) > 1:
            raise SetupError(
                f"{source} holds {len(datasets)} rasters, not one file for each band; name one, or join the parts "
                "of a mosaic with `gdalbuildvrt`"
            ) from None
        return [band for dataset, name in datasets for band in _bands_of(dataset, name)]
    return _bands_of(dataset)


def choose_bands(bands: list[Band], wanted: Sequence[str], source: str) -> tuple[list[Band], bool]:
    """Three bands, or one for grey, and whether they are a mere guess."""
    if wanted:
        if len(wanted) not in (1, 3):
            raise SetupError(f"--bands takes three bands, R,G,B, or one for grey; got {','.join(wanted)}")
        return [_find(bands, name, source) for name in wanted], False
    bands = [band for band in bands if band.colour != ColorInterp.alpha]
    if len(bands) < 3:
        return bands[:1], len(bands) > 1
    for names in TRUE_COLOUR:
        matches = [[band for band in bands if band.answers_to(name)] for name in names]
        if all(len(match) == 1 for match in matches):
            return [match[0] for match in matches], False
    nearest = [min(bands, key=lambda band: abs(band.wavelength - wanted)) for wanted in WAVELENGTHS]
    if all(abs(band.wavelength - wanted) < 0.04 for band, wanted in zip(nearest, WAVELENGTHS, strict=True)):
        return nearest, False
    return bands[:3], len(bands) > 3


def describe(bands: list[Band], chosen: list[Band]) -> str:
    return ", ".join(band.name if 0 < len(band.name) <= 12 else str(bands.index(band) + 1) for band in chosen)


def _bands_of(dataset: DatasetReader, name: str = "") -> list[Band]:
    described = zip(dataset.indexes, dataset.descriptions, dataset.colorinterp, strict=True)
    return [Band(dataset, index, name or description or "", colour) for index, description, colour in described]


def _find(bands: list[Band], name: str, source: str) -> Band:
    one_file = bands[0].dataset is bands[-1].dataset
    if name.isdecimal():
        # Among the files B02, B03, B04 and B08, 4 means B04 and not the fourth file.
        numbered = not one_file and any(re.search(r"\bb\d+\b", _words(band.name)) for band in bands)
        matches = (
            [band for band in bands if band.answers_to(f"B{name}")] if numbered else bands[int(name) - 1 : int(name)]
        )
    else:
        matches = [band for band in bands if band.answers_to(name)]
    if len(matches) != 1:
        listed = ", ".join(band.name if not one_file else f"{band.index} {band.name}".strip() for band in bands[:30])
        cause = f"{len(matches)} bands that match" if matches else "no band"
        raise SetupError(f'{source} has {cause} "{name}"; its bands are: {listed}')
    return matches[0]


def _words(name: str) -> str:
    return " ".join(re.sub(r"^(?:band|b)0*(?=\d)", "b", word) for word in re.findall(r"[^\W_]+", name.casefold()))


def _open(name: str, files: ExitStack) -> DatasetReader:
    try:
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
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
