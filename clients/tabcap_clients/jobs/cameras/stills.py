"""A folder of stills, in natural order, timed by their names, their EXIF data or their modification times."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from pathlib import Path

from PIL import ExifTags, Image

from tabcap import InputError, SetupError
from tabcap.images import FORMATS, read_image
from tabcap_clients.jobs.cameras.footage import Frame, Sampler
from tabcap_clients.jobs.pairs.folders import image_names
from tabcap_clients.jobs.rows import file_stamp

# Year first, which is the one order that cannot be misread: 20240131_120000, 2024-01-31T12.00 and the like.
# 20240131_0012 is left out, since it may be the day's twelfth picture.
_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)\D?(\d\d)\D?(\d\d)\D{0,4}(\d\d)(?:\D|(?=\d{4}))(\d\d)\D?(\d\d)?")


class Stills:
    def __init__(self, folder: Path, every: float | None, masks: list[Path]) -> None:
        self._folder, self.every = folder, every
        self.warnings: list[str] = []
        skipped = {mask.resolve() for mask in masks}
        names = [name for name in image_names(folder) if folder.resolve() / name not in skipped]
        if not names:
            raise SetupError(f"{folder} holds no images; for a folder of videos, give one video at a time")
        moments = _moments(folder, names)
        self.start = moments[0] if moments else None
        times = [(moments[at] - moments[0]).total_seconds() if moments else None for at in range(len(names))]
        if every and not moments:
            self.warnings.append("the stills carry no times that follow their names' order, so --every is not applied")
        sampler = Sampler(every)
        self._stills = [(name, time) for name, time in zip(names, times, strict=True) if sampler.wants(time)]
        self.samples: int | None = len(self._stills)

    def frames(self) -> Iterator[Frame]:
        for name, time in self._stills:
            try:
                yield Frame(name, time, read_image(self._folder / name, "still"), file_stamp(self._folder / name))
            except InputError as error:
                yield Frame(name, time, error)


def _moments(folder: Path, names: list[str]) -> list[datetime]:
    """From the first source that dates most stills in order. A damaged still takes its neighbour's time."""
    for read, least_gap in ((_from_name, 0), (_from_exif, 0), (_from_file, 1)):
        found = [read(folder, name) for name in names]
        known = [moment for moment in found if moment]
        in_order = all((later - earlier).total_seconds() >= least_gap for earlier, later in pairwise(known))
        if 2 * len(known) > len(names) and in_order and (known[0] < known[-1] or len(names) == 1):
            moments: list[datetime] = []
            for moment in found:
                moments.append(moment or (moments[-1] if moments else known[0]))
            return moments
    return []


def _parse(text: str) -> datetime | None:
    with suppress(ValueError):
        if match := _DATE.search(text):
            year, month, day, hour, minute, second = map(int, match.groups("0"))
            return datetime(year, month, day, hour, minute, second)
    return None


def _from_name(folder: Path, name: str) -> datetime | None:
    return _parse(name.rpartition("/")[2]) or _parse(name)


def _from_exif(folder: Path, name: str) -> datetime | None:
    try:
        with Image.open(folder / name, formats=FORMATS) as image:
            if image.format == "PNG" and "exif" not in image.info:
                return None  # Pillow would decode the whole picture to look further
            exif = image.getexif()
            taken = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.DateTimeOriginal)
            return _parse(str(taken or exif.get(ExifTags.Base.DateTime)))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None


def _from_file(folder: Path, name: str) -> datetime | None:
    """Copies made in one go are less than a second apart, which is how they are told from a camera's uploads."""
    try:
        return datetime.fromtimestamp((folder / name).stat().st_mtime)
    except OSError:
        return None
