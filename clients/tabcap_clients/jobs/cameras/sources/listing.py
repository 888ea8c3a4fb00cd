"""From the paths that the operator gives to one camera's files, in the order in which they were recorded."""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, tzinfo
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import ExifTags, Image

from tabcap import SetupError, TabcapError
from tabcap.files import natural_key
from tabcap.images import FORMATS, Stretch, read_image
from tabcap_clients.jobs.cameras.scene.scene_change import FrameStatistics, likeness
from tabcap_clients.jobs.cameras.sources.dating import date_stills, date_videos
from tabcap_clients.jobs.cameras.sources.names import series_of, time_in_text
from tabcap_clients.jobs.pairs.folders import SUFFIXES
from tabcap_clients.reports.page import count
from tabcap_clients.reports.pictures import FOLDER

if TYPE_CHECKING:
    from tabcap_clients.jobs.cameras.sources.video import Video

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".m4s", ".mov", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".flv"),
    *(".wmv", ".asf", ".3gp", ".dav", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"),
}
CLIPS, SNAPSHOTS = "event-clips", "event-pictures"
# tabcap's own folders, and those that Synology, QNAP, Windows, macOS and Linux keep among a user's files.
_NOT_FOOTAGE = re.compile(
    rf"\..*|{FOLDER}|{CLIPS}|{SNAPSHOTS}|@(eaDir|tmp|Recycle|Recently-Snapshot|Transcode|sharebin|__thumb)|@Syno.*"
    r"|#recycle|#snapshot|\$RECYCLE\.BIN|System Volume Information|__MACOSX|lost\+found",
    re.IGNORECASE,
)
# What ZoneMinder and Motion save beside their numbered stills: one of them again, perhaps smaller or marked.
_EXTRA_STILL = re.compile(r"(alarm|snapshot|objdetect|lastsnap|latest|thumb(nail)?)(-\d+x\d+)?|\d+-analyse", re.I)
MOST_THUMBNAILS = 3  # that a recorder saves with each video
NO_TIMES = "the footage tells no date and time, in its names or inside its files, so the events have none; give --start"


@dataclass
class FootageFile:
    path: Path
    name: str
    """From the folder that was given."""
    moment: datetime | None = None
    video: "Video | SetupError | None" = None
    """None for a still, and the cause for a video that cannot be opened."""

    @property
    def series(self) -> str:
        return series_of(self.name)

    @property
    def opened(self) -> "Video | None":
        return None if isinstance(self.video, SetupError) else self.video

    @property
    def warnings(self) -> list[str]:
        return self.opened.warnings if self.opened else []

    def picture(self, time: float = 0, every: float | None = None, stretch: Stretch | None = None) -> np.ndarray | None:
        """The still, or the video's first good sample from that time."""
        with suppress(TabcapError):
            if self.video is None:
                return read_image(self.path, "still", stretch)
            for frame in self.opened.frames(every) if self.opened else ():
                if frame.time >= time and isinstance(frame.pixels, np.ndarray):
                    return frame.pixels
        return None


@dataclass
class Listing:
    files: list[FootageFile]
    warnings: list[str] = field(default_factory=list)

    @property
    def are_stills(self) -> bool:
        return self.files[0].video is None


def list_footage(
    paths: Sequence[Path], skipped: Sequence[Path] = (), rate: float | None = None, zone: tzinfo | None = None
) -> Listing:
    """`skipped` are masks and the baseline, which may lie among the stills. `rate` is for videos that state none,
    and `zone` for times that state none."""
    unwanted = {path.resolve() for path in skipped}
    found = {file.path: file for path in paths for file in _files_at(path, len(paths) > 1) if file.path not in unwanted}
    files = sorted(found.values(), key=lambda file: (natural_key(file.name.rpartition(".")[0]), str(file.path)))
    if not files:
        raise SetupError(f"{', '.join(map(str, paths))} holds no images and no videos")
    stills = _without_copies([file for file in files if file.path.suffix.lower() in SUFFIXES])
    videos = [file for file in files if file.path.suffix.lower() not in SUFFIXES]
    if len(files) == 1 and files[0].path.suffix.lower() == ".gif":
        stills, videos = [], files

    if len(stills) > MOST_THUMBNAILS * len(videos):
        files = stills
        left_out = f"the stills are read, and not the {count(len(videos), 'video')} among them"
        dating = date_stills([file.path for file in files], [_exif_moment(file.path) for file in files], zone)
    else:
        files = _opened(videos, rate)
        left_out = f"the videos are read, and not the {count(len(stills), 'still')} among them"
        created = [file.opened.created if file.opened else None for file in files]
        dating = date_videos([file.path for file in files], created, zone)
    for file, moment in zip(files, dating.moments or (), strict=False):
        file.moment = moment
    files = [files[index] for index in dating.order]
    warnings = [left_out] if stills and videos else []
    return Listing(files, [*warnings, *dating.warnings, *_check_one_camera(files)])


def _files_at(path: Path, among_others: bool) -> Iterator[FootageFile]:
    if not path.exists():
        raise SetupError(f'video or folder "{path}" does not exist')
    root = path.resolve()
    if not root.is_dir():
        yield FootageFile(root, path.name)
    for folder, children, names in os.walk(root):
        children[:] = [name for name in children if not _NOT_FOOTAGE.fullmatch(name)]
        for file in (Path(folder, name) for name in names if name[0] != "."):
            if file.suffix.lower() in SUFFIXES or file.suffix.lower() in VIDEO_SUFFIXES:
                yield FootageFile(file, file.relative_to(root.parent if among_others else root).as_posix())


def _without_copies(stills: list[FootageFile]) -> list[FootageFile]:
    """A still that has no number among numbered ones may repeat one of them, and would come out of turn."""
    numbered: dict[Path, list[Path]] = defaultdict(list)
    for path in (file.path for file in stills):
        if re.search(r"\d", path.stem) and not _EXTRA_STILL.fullmatch(path.stem):
            numbered[path.parent].append(path)

    def is_copy(path: Path) -> bool:
        others = numbered[path.parent]
        if _EXTRA_STILL.fullmatch(path.stem):
            return bool(others)
        is_numbered = re.search(r"\d", path.stem)
        with suppress(OSError):
            return not is_numbered and any(filecmp.cmp(path, other, shallow=False) for other in others)
        return False

    return [file for file in stills if not is_copy(file.path)]


def _opened(videos: list[FootageFile], rate: float | None) -> list[FootageFile]:
    """Without the files that only hold the header of a fragmented recording."""
    # Stills must work without PyAV.
    from tabcap_clients.jobs.cameras.sources.segments import Headers, is_header
    from tabcap_clients.jobs.cameras.sources.video import Video

    files, headers = [file for file in videos if not is_header(file.path)] or videos, Headers()
    for file in files:
        try:
            file.video = Video(file.path, rate, headers.of(file.path))
        except SetupError as error:
            file.video = error
    if isinstance(files[0].video, SetupError) and not any(file.opened for file in files):
        raise files[0].video
    return files


def _exif_moment(path: Path) -> datetime | None:
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.format == "PNG" and "exif" not in image.info:
                return None  # Pillow would decode the whole picture to look further
            tags = {**image.getexif(), **image.getexif().get_ifd(ExifTags.IFD.Exif)}
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        return None
    names = ExifTags.Base
    for time, offset in ((names.DateTimeOriginal, names.OffsetTimeOriginal), (names.DateTime, names.OffsetTime)):
        if moment := time_in_text(str(tags.get(time)).strip("\0 ") + str(tags.get(offset, ""))):
            return moment
    return None


def _check_one_camera(files: list[FootageFile]) -> list[str]:
    """Names tell that there may be two cameras, and the pictures whether there are."""
    series: dict[str, list[FootageFile]] = defaultdict(list)
    for file in files:
        series[file.series].append(file)
    least = 2 if files[0].video is None else 1
    largest = sorted((group for group in series.values() if len(group) >= least), key=len, reverse=True)[:4]
    for first, second in combinations(largest, 2):
        names = f'"{first[0].name}" and "{second[0].name}"'
        are_simultaneous = _are_simultaneous(first, second)
        may_be_simultaneous = are_simultaneous or (not first[0].moment and len(second) > 1)
        if _show_other_views(first, second):
            if may_be_simultaneous:
                raise SetupError(
                    f"the footage mixes two cameras: {names} show different views. Give each camera's files an --out "
                    "of their own; `tabcap events` searches several at once"
                )
            return [f"{names} show different views, and may come from two cameras"]
        if are_simultaneous:
            return [f"{names} are named like two cameras' files, but show one view, so they are read as one"]
    return []


def _are_simultaneous(first: list[FootageFile], second: list[FootageFile]) -> bool:
    starts = [group[0].moment for group in (first, second) if group[0].moment]
    ends = [group[-1].moment for group in (first, second) if group[-1].moment]
    return bool(starts) and max(starts) <= min(ends)


def _show_other_views(first: list[FootageFile], second: list[FootageFile]) -> bool:
    pictures = [group[len(group) // 2].picture() for group in (first, second)]
    statistics = [FrameStatistics.of(Image.fromarray(pixels), None) for pixels in pictures if pixels is not None]
    alike = likeness(*statistics) if len(statistics) == 2 else np.zeros(0)
    return bool(alike.size and np.median(alike) < 0.25)
