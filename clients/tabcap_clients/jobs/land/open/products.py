"""Sentinel-2 and Landsat Collection 2 as they are downloaded: their files, their scale and their cloud masks."""

import math
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import numpy as np

from tabcap import SetupError
from tabcap_clients.jobs.land.open.names import exists, path_of

SENTINEL_BANDS = ("b1", "b2", "b3", "b4", "b5", "b6", "b7", "b8", "b8a", "b9", "b10", "b11", "b12")  # by band_id
SENTINEL_SCALE, SENTINEL_OFFSET = 10_000, -1000
OFFSET_BASELINE, OFFSET_DAY = 400, "20220125"
LANDSAT_SURFACE = {f"b{number}": (2.75e-5, -0.2) for number in range(1, 8)}
MOST_METADATA_MIB, MOST_MEMBERS = 4, 20_000  # a real product has 100 KiB, and a few hundred files

_SENTINEL_METADATA = re.compile(r"MTD_MSIL(1C|2A)\.xml$")
_SENTINEL_BAND = re.compile(r"(?i)(^|/)IMG_DATA/.*_(B\d\d|B8A|SCL)(_\d0m)?\.(jp2|tiff?)$|MSK_CLASSI_B00\.jp2$")
_LANDSAT_METADATA = re.compile(r"(?i)_MTL\.txt$")
_READ_WHOLE = re.compile(r"(?i)(MTD_MSIL\w+\.xml|_MTL\.txt|\.aux\.xml)$")  # by this module, or by GDAL
_LANDSAT_BAND = re.compile(r"(?i)(^|/)L[COTEM]0\d_L[12]\w+?_(B\d|QA_PIXEL)\.tiff?$")

_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, NotImplementedError)

Masks = tuple[np.ndarray, np.ndarray]
"""Where there is no data, and where there is cloud or its shadow."""


def _scene_classes(values: np.ndarray) -> Masks:
    """0 is no data and 1 defective; 3 is cloud shadow, 8 and 9 are cloud, and 10 is thin cirrus."""
    return np.isin(values[0], (0, 1)), np.isin(values[0], (3, 8, 9, 10))


def _pixel_quality(values: np.ndarray) -> Masks:
    """Bit 0 is fill; bits 1 to 4 are dilated cloud, cirrus, cloud and cloud shadow."""
    return values[0] & 1 > 0, values[0] & 0b11110 > 0


def _level_1_classes(values: np.ndarray) -> Masks:
    """The first two of its three bands are opaque cloud and cirrus."""
    return np.zeros(values.shape[1:], bool), values[:2].any(axis=0)


CLOUD_MASKS: dict[str, Callable[[np.ndarray], Masks]] = {
    "SCL": _scene_classes,
    "QA_PIXEL": _pixel_quality,
    "MSK_CLASSI": _level_1_classes,
}
"""By the name of the band, best first."""


@dataclass
class Product:
    files: list[str]
    """GDAL's names for its bands and masks; empty if it is a plain folder of bands that metadata describes."""
    calibration: dict[str, tuple[float, float]]
    """By band number, the scale and the offset that give reflectance."""
    identifier: str
    """Text that holds the day of the acquisition."""
    warnings: list[str] = field(default_factory=list)


class _Download:
    """A folder, a ZIP file or a tar file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.members = [self._checked(*member, count) for count, member in enumerate(self._list())]
        except _DAMAGE as error:
            raise SetupError(f"{path} is damaged or was not downloaded whole: {error}") from error

    def matching(self, pattern: re.Pattern[str]) -> list[str]:
        return sorted(name for name in self.members if pattern.search(name) and "/._" not in f"/{name}")

    def address(self, member: str) -> str:
        if self.path.is_dir():
            return str(self.path / member)
        return f"/vsi{'zip' if self._is_zip else 'tar'}/{self.path.resolve()}/{member.removeprefix('./')}"

    def read(self, member: str) -> bytes:
        if self.path.is_dir():
            return (self.path / member).read_bytes()
        try:
            if self._is_zip:
                with zipfile.ZipFile(self.path) as archive, archive.open(member) as file:
                    return file.read(MOST_METADATA_MIB * 2**20)  # whatever size it has declared
            with tarfile.open(self.path) as bundle:
                content = bundle.extractfile(member)
                return content.read(MOST_METADATA_MIB * 2**20) if content else b""
        except _DAMAGE as error:
            raise SetupError(f"{self.path} is damaged or was not downloaded whole: {error}") from error

    def _checked(self, member: str, size: int, count: int) -> str:
        if count >= MOST_MEMBERS and not self.path.is_dir():
            raise SetupError(f"{self.path} holds over {MOST_MEMBERS:,} files, which is the limit for a product")
        if size > MOST_METADATA_MIB * 2**20 and _READ_WHOLE.search(member):
            raise SetupError(f"{self.path}: {member} is over the limit of {MOST_METADATA_MIB} MiB for metadata")
        return member

    @property
    def _is_zip(self) -> bool:
        return self.path.suffix.lower() == ".zip"

    def _list(self) -> Iterator[tuple[str, int]]:
        """Each file with its size. A tar file is unpacked only as far as this is drawn."""
        if self.path.is_dir():
            # Unpacking often puts the product in a folder of its own.
            patterns = ("*", "*/MTD_MSIL*", "*/*_MTL.txt", "GRANULE/**/*", "*/GRANULE/**/*", "IMG_DATA/**/*")
            found = {path for pattern in patterns for path in self.path.glob(pattern) if path.is_file()}
            yield from ((path.relative_to(self.path).as_posix(), path.stat().st_size) for path in found)
        elif self._is_zip:
            with zipfile.ZipFile(self.path) as archive:
                yield from ((member.filename, member.file_size) for member in archive.infolist())
        else:
            with tarfile.open(self.path) as bundle:
                yield from ((member.name, member.size) for member in bundle)


def find_product(source: str) -> Product | None:
    """The product that `source` is, or whose metadata file or folder of images it is."""
    path = Path(source)
    if not exists(source):
        return None
    if _SENTINEL_METADATA.search(path.name) or _LANDSAT_METADATA.search(path.name):
        path = path.parent
    elif path.is_dir() and "IMG_DATA" in path.resolve().parts[-2:]:
        path = next((folder.parent for folder in path.resolve().parents if folder.name == "GRANULE"), path)
    if not (path.is_dir() or path.name.lower().endswith((".zip", ".tar", ".tar.gz"))):
        return None
    download = _Download(path)
    if download.matching(_SENTINEL_BAND) or download.matching(_SENTINEL_METADATA) or path.suffix.upper() == ".SAFE":
        return _sentinel(download)
    return _landsat(download) if download.matching(_LANDSAT_BAND) else None


def landsat_surface(files: Sequence[str]) -> Product | None:
    """For bands that are named as those of Collection 2 at Level 2 are, whose scale is always the same."""
    names = [path_of(name).name for name in files]
    is_surface = all(re.match(r"(?i)L[COTE]0\d_L2S[PR]_\w+_02_\w+_(SR_B\d|QA_PIXEL)\.tiff?$", name) for name in names)
    return Product([], LANDSAT_SURFACE, names[0]) if names and is_surface else None


def _sentinel(download: _Download) -> Product:
    members, metadata = download.matching(_SENTINEL_BAND), download.matching(_SENTINEL_METADATA)
    granules = {re.split("IMG_DATA|QI_DATA", member)[0] for member in members}
    if len(metadata) > 1 or len(granules) > 1:
        raise SetupError(f"{download.path} holds several Sentinel-2 products; name one of them")
    names = " ".join([download.path.resolve().name, *metadata, *(PurePosixPath(name).name for name in members)])
    product = Product([download.address(member) for member in members], {}, names)
    scale, offsets = float(SENTINEL_SCALE), {}
    if metadata:
        try:
            root = ElementTree.fromstring(download.read(metadata[0]))
            quantification = root.findtext(".//{*}BOA_QUANTIFICATION_VALUE") or root.findtext(
                ".//{*}QUANTIFICATION_VALUE"
            )
            scale = float(quantification or scale)
            for entry in (*root.iterfind(".//{*}BOA_ADD_OFFSET"), *root.iterfind(".//{*}RADIO_ADD_OFFSET")):
                offsets[SENTINEL_BANDS[int(entry.attrib["band_id"])]] = float(entry.text or 0)
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise SetupError(f"{download.address(metadata[0])} is damaged: {error}") from error
        product.identifier = f"{root.findtext('.//{*}PRODUCT_START_TIME') or ''} {names}"
    elif baseline := re.search(r"_N(\d{4})_", " ".join([names, *members])):
        offsets = dict.fromkeys(SENTINEL_BANDS, SENTINEL_OFFSET * (int(baseline[1]) >= OFFSET_BASELINE))
    else:
        day = re.search(r"(\d{8})T\d{6}", " ".join([names, *sorted(download.members)]))
        offsets = dict.fromkeys(SENTINEL_BANDS, SENTINEL_OFFSET * bool(day and day[1] >= OFFSET_DAY))
        product.warnings.append(
            f"{download.path} has no MTD_MSIL2A.xml or MTD_MSIL1C.xml, so its offset of {offsets['b4']} is a guess "
            "from its date"
        )
    product.calibration = {band: (1 / scale, offsets.get(band, 0) / scale) for band in SENTINEL_BANDS}
    return product


def _landsat(download: _Download) -> Product:
    members = download.matching(_LANDSAT_BAND)
    scenes = {re.sub(r"(?i)(_SR|_ST)?_(B\d|QA_PIXEL)\.tiff?$", "", PurePosixPath(name).name) for name in members}
    if len(scenes) > 1:
        raise SetupError(
            f"{download.path} holds several Landsat scenes, {', '.join(sorted(scenes))}; give each its own"
        )
    # Band 6 of Landsat 4 to 7 is a temperature, and has no reflectance.
    product = Product([download.address(name) for name in members if "_ST_B" not in name.upper()], {}, scenes.pop())
    if "_L2" in product.identifier.upper():
        # The same for every scene. A Level-2 MTL file repeats the keys with Level 1's values, which would be wrong.
        product.calibration = LANDSAT_SURFACE
    elif metadata := download.matching(_LANDSAT_METADATA):
        text = download.read(metadata[0]).decode(errors="replace")
        values = {key: float(value) for key, value in re.findall(r"(\w+) = ([-+]?\d+\.?\d*(?:[Ee][-+]?\d+)?)\s", text)}
        sun = max(math.sin(math.radians(values.get("SUN_ELEVATION", 90))), 0.01)
        for number in range(1, 10):
            if scale := values.get(f"REFLECTANCE_MULT_BAND_{number}"):
                product.calibration[f"b{number}"] = scale / sun, values.get(f"REFLECTANCE_ADD_BAND_{number}", 0) / sun
    return product
