"""How far a camera's files have been read, and which of them a later job has still to read."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel

from tabcap import SetupError
from tabcap.files import natural_key
from tabcap_clients.jobs.cameras.sources.clock import seconds_between
from tabcap_clients.jobs.cameras.sources.footage import Checksum
from tabcap_clients.jobs.cameras.sources.listing import FootageFile
from tabcap_clients.jobs.rows import digest, file_stamp
from tabcap_clients.jobs.run import WAY_OUT
from tabcap_clients.reports.page import count

MOST_DELETED = 100_000  # files that are remembered after they have gone, in case they are given again


class Recording(BaseModel):
    path: str
    offset: float
    """Seconds from the start of the footage."""
    length: float
    prefix: str
    """Of its samples' ids."""
    header: str | None = None
    """The path of a segment's."""

    @property
    def end(self) -> float:
        return self.offset + self.length


class Position(BaseModel):
    first: str
    """The path of the footage's first file."""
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
    mark: str = ""
    checksum: Checksum | None = None
    finished: bool = False
    time: float | None = None
    """Of the last good sample."""
    passed: list[str] | None = None
    """The `mark` of each file before `file`. None if they were not noted."""
    is_whole: bool = False
    """None of those has ever been deleted."""

    def seconds_to(self, file: FootageFile) -> float | None:
        return seconds_between(self.origin, file.moment) if self.origin and file.moment else None


def mark(file: FootageFile) -> str:
    """Which file it is, wherever it is moved to, and after a colon, which version of it."""
    time = file.moment and f"{file.moment:%Y%m%d%H%M%S}"
    return f"{digest(file.path.name, time)[:10]}:{file_stamp(file.path)[:6]}"


def take_up(position: Position, files: list[FootageFile], out: Path, warnings: list[str]) -> list[FootageFile] | None:
    """The files that are still to be read. None if what was read has changed, and can all be read again."""
    last = _last_read(position, files)
    done = files[: files.index(last)] if last else [file for file in files if not _follows(position, file)]
    rest = files[len(done) :]
    if not _is_same_footage(position, files, last, rest):
        raise SetupError(f'{out} holds results from other footage ("{position.first}"): {WAY_OUT}')

    marks = [mark(file) for file in done]
    passed = marks if position.passed is None else position.passed
    if not last:
        passed = [*passed, position.mark]
    known, present = set(map(_identity, passed)), set(map(_identity, marks))
    deleted = [one for one in passed if _identity(one) not in present]
    position.is_whole = position.is_whole and not deleted
    is_replaced = last is not None and not _is_as_read(position, last)
    if position.is_whole and (is_replaced or passed != marks):
        return None
    position.passed = deleted[-MOST_DELETED:] + [one for one in marks if _identity(one) in known]
    if late := [file for file, one in zip(done, marks, strict=True) if _identity(one) not in known]:
        warnings.append(
            f'{count(len(late), "file")} such as "{late[0].name}" came after later footage had been read, and '
            "cannot be fitted in; give them an --out of their own"
        )
    if last:
        position.file = str(last.path)
        if position.recordings:
            position.recordings[-1].path = position.file
        if is_replaced:
            warnings.append(f'"{last.name}" has changed since it was read, and is not read again')
        is_complete = position.stills or (position.finished and position.stamp == file_stamp(last.path))
        if is_replaced or is_complete:
            rest.remove(last)
    return rest


def _identity(mark: str) -> str:
    return mark.partition(":")[0]


def _last_read(position: Position, files: Sequence[FootageFile]) -> FootageFile | None:
    """In its old place, or moved."""
    path = Path(position.file or "")
    namesakes = [file for file in files if file.path.name == path.name]
    in_place = (file for file in namesakes if file.path == path)
    moved = (file for file in namesakes if not _is_later(position, file) and _is_as_read(position, file))
    return next(in_place, None) or next(moved, None)


def _is_as_read(position: Position, file: FootageFile) -> bool:
    if position.stamp in (file_stamp(file.path), "") or isinstance(file.video, SetupError):
        return True
    return bool(file.video and position.checksum and file.video.begins_with(position.checksum))


def _is_later(position: Position, file: FootageFile) -> bool:
    last = position.recordings[-1].offset if position.recordings else position.time or 0
    return (position.seconds_to(file) or 0) > last + 1e-3


def _follows(position: Position, file: FootageFile) -> bool:
    if file.moment and position.origin:
        return _is_later(position, file)
    return natural_key(str(file.path)) > natural_key(position.file or "")


def _is_same_footage(
    position: Position, files: Sequence[FootageFile], last: FootageFile | None, unread: Sequence[FootageFile]
) -> bool:
    first = files[0]
    if position.stills != (first.video is None):
        return False
    if last or any(str(file.path) == position.first for file in files):
        return True
    is_beside = first.path.parent == Path(position.file or "").parent
    has_an_order = position.stills or first.moment is not None
    return first.series == position.series and (bool(unread) or (is_beside and has_an_order))
