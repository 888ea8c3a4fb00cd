"""A camera's files as one run of frames, which a later job takes up where this one stopped."""

from bisect import bisect_left
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING

import numpy as np

from tabcap import InputError
from tabcap.images import Stretch, read_image, series_stretch
from tabcap_clients.jobs.cameras.sources.footage import Frame, Sampler, clock
from tabcap_clients.jobs.cameras.sources.listing import FootageFile
from tabcap_clients.jobs.cameras.sources.position import Position, Recording, mark, take_up
from tabcap_clients.jobs.rows import file_stamp

if TYPE_CHECKING:
    from tabcap_clients.jobs.cameras.sources.video import Video

SEAM = 5.0  # seconds by which two recordings may overlap or lie apart, and still follow each other
GAP_IN_STILLS, LEAST_GAP = 5, 30.0  # usual intervals, and seconds, without a still that make a gap
DATING_ERROR = 2.0  # seconds by which two files may differ about the time of one frame
SAME_PICTURE = 16  # grey levels by which two thumbnails of one frame may differ


class Reader:
    def __init__(self, files: Sequence[FootageFile], every: float | None, rate: float | None, lone: bool) -> None:
        """`lone` is for a video that was given by itself, whose samples' ids need no file name."""
        self._files, self._every, self._rate, self._lone = list(files), every, rate, lone
        self.sooner: float | None = None
        """While it is set, a video's next frame is also due that many seconds after the last."""
        self.unread = list(files)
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
        self._places = {str(file.path): place for place, file in enumerate(files)}

    @property
    def stretch(self) -> Stretch | None:
        return Stretch(*self.position.stretch) if self.position.stretch else None

    def resume(self, position: Position, out: Path) -> bool:
        """Carry on from there. False if what was read has changed since, and is all still here to be read again."""
        rest = take_up(position, self._files, out, self.warnings) if position.file else None
        if rest is not None:
            self.position, self.unread = position, rest
        return rest is not None

    def samples(self) -> int | None:
        """An estimate of how many frames are to come."""
        if self.position.stills:
            return len(self._sampled_stills())
        return sum(file.opened.samples(self._every or 0) for file in self.unread if file.opened) or None

    def frames(self, taken: Container[str] = ()) -> Iterator[Frame]:
        """`position` is up to date with each frame that comes out. No id is one of those `taken`."""
        return self._stills(taken) if self.position.stills else self._videos()

    def _reach(self, file: FootageFile) -> None:
        """Make it the last file that was read."""
        position = self.position
        position.is_whole = position.is_whole or position.file is None
        since = self._places.get(position.file or "", self._places[str(self.unread[0].path)])
        position.passed = position.passed or []
        position.passed += map(mark, self._files[since : self._places[str(file.path)]])
        position.file, position.stamp, position.mark = str(file.path), file_stamp(file.path), mark(file)
        position.finished = False

    # Stills

    def _sampled_stills(self) -> list[tuple[FootageFile, float]]:
        position, stills = self.position, []
        sampler, time = Sampler(self._every if position.timed else None, position.time), position.time
        for file in self.unread:
            dated = None if self._rate else position.seconds_to(file)
            if dated is not None:
                time = max(time or 0, round(dated, 3))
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
            longest_pause = max(LEAST_GAP, GAP_IN_STILLS * (position.usual_interval or time))
            follows_a_gap = previous is not None and time - previous > longest_pause
            try:
                pixels = read_image(file.path, "still", self.stretch)
            except InputError as error:
                yield Frame(id, time, error)
                previous = previous if follows_a_gap else time
                continue
            self._reach(file)
            position.time = time
            yield Frame(id, time, pixels, gap_from=previous if follows_a_gap else None)
            previous = time

    # Videos

    def _videos(self) -> Iterator[Frame]:
        recordings, shifted = self.position.recordings, []
        prefixes = {recording.prefix for recording in recordings}
        furthest = max(recordings, key=lambda recording: recording.end, default=None)
        for file in self.unread:
            video, end = file.opened, furthest.end if furthest else 0
            start = self.position.seconds_to(file)
            start = end if start is None else start
            if not video:
                yield Frame(file.name, max(start, end), InputError(str(file.video), "damaged_frame"))
                continue
            gap_from = None
            if not recordings or recordings[-1].path != str(file.path):
                if furthest and start < end - SEAM and not self._repeats(video, start, furthest):
                    shifted.append(f'"{file.name}" begins {clock(round(end - start))} before the previous one ends')
                    start = end
                if furthest and start > end + SEAM:
                    gap_from = round(end, 3)
                prefix = "" if self._lone and not recordings else f"{file.name}/"
                if prefix in prefixes:
                    prefix = f"{file.name}@{start:g}/"
                prefixes.add(prefix)
                header = str(video.header) if video.header else None
                recordings.append(Recording(path=str(file.path), offset=start, length=0, prefix=prefix, header=header))
            self._reach(file)
            yield from self._frames_of(file.name, video, recordings[-1], gap_from)
            if not furthest or recordings[-1].end > furthest.end:
                furthest = recordings[-1]
        if shifted:
            more = f", as do {len(shifted) - 1:,} more" if len(shifted) > 1 else ""
            self.warnings.append(
                f"{shifted[0]} and shows other pictures{more}; each is put right after the other, so times may be out"
            )

    def _frames_of(self, name: str, video: "Video", recording: Recording, gap_from: float | None) -> Iterator[Frame]:
        """Those of a time that has not been read yet, from this file or from one that it overlaps."""

        def in_footage(seconds: float | None) -> float | None:
            return None if seconds is None else round(recording.offset + seconds, 3)

        position = self.position
        sampler = Sampler(self._every, None if position.time is None else position.time - recording.offset)
        sampler.sooner = self.sooner
        for frame in video.frames(sampler):
            time = in_footage(frame.time) or 0
            if position.time is not None and time <= position.time:
                continue
            gap_from = in_footage(frame.gap_from) if gap_from is None else gap_from
            recording.length, position.checksum = video.end, video.checksum
            frame = Frame(recording.prefix + frame.id, time, frame.pixels, in_footage(frame.until), gap_from)
            if not isinstance(frame.pixels, InputError):
                position.time, gap_from = time, None
            elif recording.prefix:
                frame = replace(frame, pixels=InputError(f'"{name}": {frame.pixels.message}', frame.pixels.code))
            yield frame
            sampler.sooner = self.sooner
        recording.length, position.checksum, position.finished = video.end, video.checksum, True

    def _repeats(self, video: "Video", start: float, earlier: Recording) -> bool:
        """Whether it shows what the earlier recording showed at those times. If not, one of their clocks is wrong."""
        place = self._places.get(earlier.path)
        other = None if place is None else self._files[place].opened
        lead = start - earlier.offset
        if not other or lead < 0:  # it has been deleted, or was itself put later
            return lead >= 0
        shown = list(other.thumbnails(lead - DATING_ERROR, earlier.length))
        times, sampler = [time for time, _ in shown], Sampler(self._every)
        for time, picture in video.thumbnails(0, earlier.length - lead - DATING_ERROR):
            if lead + time < DATING_ERROR or not sampler.wants(time):
                continue
            first, last = (bisect_left(times, lead + time + error) for error in (-DATING_ERROR, DATING_ERROR))
            differences = (np.abs(picture.astype(int) - theirs).max() for _, theirs in shown[first:last])
            if not any(difference <= SAME_PICTURE for difference in differences):
                return False
        return True
