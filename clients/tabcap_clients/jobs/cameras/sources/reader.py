"""A camera's files as one run of frames, which a later job takes up where this one stopped."""

from collections.abc import Container, Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from pydantic import BaseModel

from tabcap import InputError, SetupError
from tabcap.files import natural_key
from tabcap.images import Stretch, read_image, series_stretch
from tabcap_clients.jobs.cameras.sources.dating import seconds_between
from tabcap_clients.jobs.cameras.sources.footage import Checksum, Frame, Sampler, clock
from tabcap_clients.jobs.cameras.sources.listing import FootageFile
from tabcap_clients.jobs.rows import digest, file_stamp
from tabcap_clients.jobs.run import WAY_OUT
from tabcap_clients.reports.page import count

SEAM = 5.0  # seconds by which two recordings may overlap or lie apart, and still follow each other
GAP_IN_STILLS, LEAST_GAP = 5, 30.0  # usual intervals, and seconds, without a still that make a gap


class Recording(BaseModel):
    path: str
    offset: float
    """Seconds from the start of the footage."""
    length: float
    prefix: str
    """Of its samples' ids."""


class Position(BaseModel):
    """How far the footage has been read."""

    first: str
    """The path of its first file."""
    series: str
    stills: bool
    origin: datetime | None
    """When it began, as its files tell."""
    timed: bool = True
    stretch: tuple[float, float] | None = None
    usual_interval: float | None = None
    recordings: list[Recording] = []
    file: str | None = None
    """The path of the one that was read last."""
    stamp: str = ""
    checksum: Checksum | None = None
    finished: bool = False
    time: float | None = None
    """Of the last good sample."""
    earlier: tuple[int, str] | None = (0, "")
    """The number of files before `file`, and a digest of their stamps. None once some have been deleted."""


class Reader:
    def __init__(self, files: Sequence[FootageFile], every: float | None, rate: float | None, lone: bool) -> None:
        """`lone` is for a video that was given by itself, whose samples' ids need no file name."""
        self._files, self._every, self._rate, self._lone = files, every, rate, lone
        self.warnings: list[str] = []
        first, stills = files[0], files[0].video is None
        stretch = series_stretch([file.path for file in files]) if stills else None
        self.position = Position(
            first=str(first.path),
            series=first.series,
            stills=stills,
            origin=first.moment,
            timed=bool(first.moment or rate or not stills),
            stretch=(stretch.low, stretch.high) if stretch else None,
        )
        self.unread = list(files)

    @property
    def stretch(self) -> Stretch | None:
        return Stretch(*self.position.stretch) if self.position.stretch else None

    def resume(self, position: Position, out: Path) -> bool:
        """Carry on from there. False if what was read has changed since, and is all still here to be read again."""
        if position.file is None:
            return False
        paths = [str(file.path) for file in self._files]
        at = self._index_of(position)
        done = (
            self._files[:at] if at is not None else [file for file in self._files if not self._follows(file, position)]
        )
        unread = list(self._files[len(done) :])
        if position.stills != self.position.stills or not (
            at is not None or position.first in paths or self._is_same_camera(position, unread)
        ):
            raise SetupError(f'{out} holds results from other footage ("{position.first}"): {WAY_OUT}')

        is_whole = position.earlier and at is not None and at >= position.earlier[0]
        is_whole = is_whole and Path(position.first).name in (file.path.name for file in self._files)
        is_replaced = at is not None and not self._is_as_read(self._files[at], position)
        if is_whole and (is_replaced or position.earlier != _tally((0, ""), done)):
            return False
        if not is_whole:
            position.earlier = None
            self._warn_of_latecomers(done, out)
        if at is not None:
            position.file = paths[at]
            if position.recordings:
                position.recordings[-1].path = paths[at]
            if is_replaced:
                self.warnings.append(f'"{unread[0].name}" has changed since it was read, and is not read again')
            if is_replaced or position.stills or (position.finished and position.stamp == file_stamp(paths[at])):
                del unread[0]
        self.position, self.unread = position, unread
        return True

    def samples(self) -> int | None:
        """An estimate of how many frames are to come."""
        if self.position.stills:
            return len(self._sampled_stills())
        videos = (file.video for file in self.unread if file.video and not isinstance(file.video, SetupError))
        return sum(video.samples(self._every or 0) for video in videos) or None

    def frames(self, taken: Container[str] = ()) -> Iterator[Frame]:
        """`position` is up to date with each frame that comes out. No id is one of those `taken`."""
        return self._stills(taken) if self.position.stills else self._videos()

    # Finding the place again

    def _index_of(self, position: Position) -> int | None:
        last = Path(position.file or "")
        same = (at for at, file in enumerate(self._files) if file.path == last)
        moved = (
            at
            for at, file in enumerate(self._files)
            if file.path.name == last.name and not self._is_later(file, position) and self._is_as_read(file, position)
        )
        return next(same, next(moved, None))

    def _is_as_read(self, file: FootageFile, position: Position) -> bool:
        if position.stamp in (file_stamp(file.path), "") or isinstance(file.video, SetupError):
            return True
        return bool(file.video and position.checksum and file.video.begins_with(position.checksum))

    def _is_later(self, file: FootageFile, position: Position) -> bool:
        last = position.recordings[-1].offset if position.recordings else position.time or 0
        return bool(file.moment and position.origin and seconds_between(position.origin, file.moment) > last + 1e-3)

    def _follows(self, file: FootageFile, position: Position) -> bool:
        if file.moment and position.origin:
            return self._is_later(file, position)
        return natural_key(str(file.path)) > natural_key(position.file or "")

    def _is_same_camera(self, position: Position, unread: Sequence[FootageFile]) -> bool:
        first = self._files[0]
        beside = first.path.parent == Path(position.file or "").parent and (position.stills or first.moment is not None)
        return first.series == position.series and (bool(unread) or beside)

    def _warn_of_latecomers(self, done: Sequence[FootageFile], out: Path) -> None:
        last_run = (out / "results.jsonl").stat().st_mtime
        if late := [file for file in done if file.path.stat().st_mtime > last_run]:
            self.warnings.append(
                f'{count(len(late), "file")} such as "{late[0].name}" came after later footage had been read, and '
                "cannot be fitted in; give them an --out of their own"
            )

    def _open(self, file: FootageFile) -> None:
        """Make it the last file that was read."""
        position = self.position
        if position.file != str(file.path) and position.earlier:
            start = position.earlier[0]
            upto = next(at for at in range(start, len(self._files)) if self._files[at] is file)
            position.earlier = _tally(position.earlier, self._files[start:upto])
        position.file, position.stamp, position.finished = str(file.path), file_stamp(file.path), False

    # Stills

    def _sampled_stills(self) -> list[tuple[FootageFile, float]]:
        position, stills = self.position, []
        sampler, time = Sampler(self._every if position.timed else None), position.time
        if time is not None:
            sampler.wants(time)
        for file in self.unread:
            if position.origin and file.moment and not self._rate:
                time = max(time or 0, round(seconds_between(position.origin, file.moment), 3))
            else:
                time = 0 if time is None else round(time + 1 / (self._rate or 1), 6)
            if sampler.wants(time):
                stills.append((file, time))
        return stills

    def _stills(self, taken: Container[str]) -> Iterator[Frame]:
        position, stills = self.position, self._sampled_stills()
        intervals = [later - earlier for (_, earlier), (_, later) in pairwise(stills) if later > earlier]
        if intervals and (len(intervals) > 2 or not position.usual_interval):
            position.usual_interval = median_low(intervals)
        previous = position.time
        for file, time in stills:
            id = file.name if file.name not in taken else f"{file.path.parent.name}/{file.name}@{time:g}"
            missing = previous is not None and time - previous > max(
                LEAST_GAP, GAP_IN_STILLS * (position.usual_interval or time)
            )
            try:
                pixels = read_image(file.path, "still", self.stretch)
            except InputError as error:
                yield Frame(id, time, error)
                previous = previous if missing else time
                continue
            self._open(file)
            position.time = time
            yield Frame(id, time, pixels, gap_from=previous if missing else None)
            previous = time

    # Videos

    def _videos(self) -> Iterator[Frame]:
        position, shifted = self.position, []
        for file in self.unread:
            video, last = file.video, position.recordings[-1] if position.recordings else None
            end = last.offset + last.length if last else 0
            start = seconds_between(position.origin, file.moment) if position.origin and file.moment else end
            if video is None or isinstance(video, SetupError):
                yield Frame(file.name, max(start, end), InputError(str(video), "damaged_frame"))
                continue
            gap_from, recording = None, last
            if not recording or recording.path != str(file.path):
                if start < end - SEAM:
                    shifted.append(f'"{file.name}" begins {clock(round(end - start))} before the previous one ends')
                    start = end
                gap_from = round(end, 3) if last and start > end + SEAM else None
                prefix = "" if self._lone and not last else f"{file.name}/"
                if any(one.prefix == prefix for one in position.recordings):
                    prefix = f"{file.name}@{start:g}/"
                recording = Recording(path=str(file.path), offset=start, length=0, prefix=prefix)
                position.recordings.append(recording)
            self._open(file)
            for frame in video.frames(self._every):
                time = round(recording.offset + frame.time, 3)
                if position.time is not None and time <= position.time and (recording is last or frame.time < SEAM):
                    continue
                until, inner = (one and round(recording.offset + one, 3) for one in (frame.until, frame.gap_from))
                if not isinstance(frame.pixels, InputError):
                    position.time = time
                elif recording.prefix:
                    named = InputError(f'"{file.name}": {frame.pixels.message}', frame.pixels.code)
                    frame = Frame(frame.id, frame.time, named)
                recording.length, position.checksum = video.end, video.checksum
                gap_from = inner if gap_from is None else gap_from
                yield Frame(recording.prefix + frame.id, time, frame.pixels, until, gap_from)
                gap_from = gap_from if isinstance(frame.pixels, InputError) else None
            recording.length, position.finished = video.end, True
        if shifted:
            more = f", as do {len(shifted) - 1:,} more" if len(shifted) > 1 else ""
            self.warnings.append(f"{shifted[0]}{more}; each is put right after the other, so times may be out")


def _tally(tally: tuple[int, str], files: Sequence[FootageFile]) -> tuple[int, str]:
    number, stamps = tally
    for file in files:
        number, stamps = number + 1, digest(stamps, file.path.name, file_stamp(file.path))
    return number, stamps
