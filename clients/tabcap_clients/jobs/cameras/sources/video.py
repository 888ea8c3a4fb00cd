"""Sampling a video by its own timestamps, upright, with its damaged stretches named."""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.container import InputContainer

from tabcap import InputError, SetupError
from tabcap_clients.jobs.cameras.sources import decoding, segments
from tabcap_clients.jobs.cameras.sources.footage import Checksum, Frame, Sampler, clock

GUESSED_RATE = 25
LONGEST_SMEAR = 10.0  # seconds to wait for a key frame after damage; some cameras refresh without ever sending one
GAP = 2.0  # seconds without a frame that are a gap in the footage
SLACK = 1.0  # seconds by which a video's pictures may start later, or end sooner, than it declares
THREADS = 4  # not one for each core: damage in the last frames loses as many of them as there are threads


class Video:
    def __init__(self, path: Path, rate: float | None = None, header: Path | None = None) -> None:
        """`rate` is the frames a second to assume if the file does not time its frames. A segment needs a `header`."""
        self.path, self.header = path, header
        self.warnings: list[str] = []
        self.end = 0.0
        """How far it has been read, in seconds."""
        self.checksum = Checksum(0, 0)
        """Of what has been read, but for the last packet, which may still be being written."""
        with self.open() as (container, stream):
            is_untimed = bool(container.format.flags & cast(int, av.format.Flags.no_timestamps.value))
            self._is_bare = is_untimed or container.format.name.endswith("_pipe")
            self._frame_time = 1 / float(self._rate(stream, rate))
            self._reorder_depth, self._aspect = stream.codec_context.reorder_depth, stream.sample_aspect_ratio
            self._origin = None if stream.start_time is None else float(stream.start_time * (stream.time_base or 0))
            self._duration = None if self._is_bare else self._declared_length(container, stream)
            self._ends_in_a_packet = container.format.name == "mpegts" and _ends_in_a_packet(path)
            self._length = self._duration or (0 if self._is_bare else (container.duration or 0) / av.time_base)
            self.coding = stream.codec_context.name, stream.width, stream.height, stream.codec_context.extradata
            self.created = None if header else _created(container, stream)

    def samples(self, every: float) -> int:
        """An estimate, for the progress bar."""
        return math.ceil(self._length / max(every, self._frame_time) - 1e-6)

    def frames(self, every: float | Sampler | None) -> Iterator[Frame]:
        sampler = every if isinstance(every, Sampler) else Sampler(every)
        gap_from, self.end = None, 0.0
        damaged_from, cause, in_decoder = None, "", 0
        for number, (decoded, time) in enumerate(self._timed()):
            if isinstance(decoded, str):
                if damaged_from is None:
                    damaged_from, cause = time, decoded
                self.end, in_decoder = time + self._frame_time, self._reorder_depth
                continue
            if damaged_from is None and time - self.end > max(GAP, sampler.every or 0, 5 * self._frame_time):
                gap_from = round(self.end, 3) if gap_from is None else gap_from
            duration = 0 if self._is_bare else float(decoded.duration * (decoded.time_base or 0))
            self.end = time + max(self._frame_time, duration)
            if damaged_from is not None:
                # Frames are predicted from earlier ones, so the damage lasts until a key frame that was decoded
                # after it. The next few to come out were decoded before it.
                in_decoder -= 1
                if (in_decoder >= 0 or not decoded.key_frame) and time - damaged_from < LONGEST_SMEAR:
                    continue
                yield _damage(damaged_from, time, cause, number)
                damaged_from = None
            if sampler.wants(time):
                pixels = decoding.as_shown(decoded, self._aspect)
                yield Frame(f"frame-{number:06}", round(time, 3), pixels, gap_from=gap_from)
                gap_from = None
        start = self.end if damaged_from is None else damaged_from
        if self._ends_in_a_packet or (self._duration or 0) - self.end > max(SLACK, 2 * self._frame_time):
            self.end = max(self.end, self._duration or 0)
            yield _damage(start, self.end, "the file is cut short", None)
        elif damaged_from is not None:
            yield _damage(start, self.end, cause, None)

    def begins_with(self, read: Checksum) -> bool:
        """Whether this is the recording that gave that checksum, perhaps grown since."""
        found = Checksum(0, 0)
        with suppress(av.FFmpegError), self.open() as (container, stream):
            for packet in islice((packet for packet in container.demux(stream) if packet.size), read.packets):
                found = found.add(packet)
        return found == read

    def packets(self, start: float, end: float) -> Iterator[tuple[float, av.Packet]]:
        """With their times, from the last key frame before `start` until `end`. The file is open while they last."""
        with suppress(av.FFmpegError), self.open() as (container, stream):
            base, origin = stream.time_base or Fraction(1), self._origin or 0
            # Some containers land after the time that is asked for, so the key frame is looked for from earlier.
            if start > LONGEST_SMEAR and not self._is_bare and container.format.name != "dhav":
                container.seek(round((origin + start - LONGEST_SMEAR) / base), stream=stream)
            group: list[tuple[float, av.Packet]] = []
            has_begun = False
            for number, packet in enumerate(packet for packet in container.demux(stream) if packet.size):
                if self._is_bare:
                    packet.pts = packet.dts = round(number * self._frame_time / base)
                time = float(((packet.dts if packet.pts is None else packet.pts) or 0) * base) - origin
                if time > end + SLACK:
                    break
                if packet.is_keyframe and time <= start:
                    group.clear()
                has_begun = has_begun or packet.is_keyframe
                if has_begun:
                    group.append((time, packet))
                if time > start:
                    yield from group
                    group.clear()
            yield from group

    def thumbnails(self, start: float, end: float) -> Iterator[tuple[float, np.ndarray]]:
        """Every frame of that period that can be decoded, tiny and grey, with its time."""
        for _, packet in self.packets(start, end + SLACK):
            with suppress(av.FFmpegError):
                for frame in cast(av.VideoStream, packet.stream).decode(packet):
                    time = float((frame.pts or 0) * (packet.time_base or 0)) - (self._origin or 0)
                    if start <= time <= end:
                        yield time, frame.to_ndarray(width=48, height=32, format="gray", interpolation="AREA")

    def _rate(self, stream: av.VideoStream, given: float | None) -> float | Fraction:
        if not self._is_bare:
            return stream.average_rate or stream.guessed_rate or GUESSED_RATE
        # A bare stream has no times, and its rate is FFmpeg's default unless the codec states one.
        stated = None if stream.codec_context.name == "mjpeg" else stream.codec_context.framerate
        if not given and not stated:
            self.warnings.append(
                f'"{self.path.name}" states no frame rate, so {GUESSED_RATE} frames a second is a guess, and so are '
                "the times; give the true rate with --fps"
            )
        return given or stated or GUESSED_RATE

    def _declared_length(self, container: InputContainer, stream: av.VideoStream) -> float | None:
        """Of the pictures alone, since the sound may go on for longer."""
        if container.format.name == "avi" and stream.frames:  # FFmpeg shortens a cut file's duration to fit
            return stream.frames * self._frame_time
        if stream.duration and stream.time_base:
            end_time = float(stream.duration * stream.time_base)
            return end_time - (self._origin or 0) if self.header else end_time  # a segment's counts from the first
        if end := re.fullmatch(r"(\d+):(\d+):(\d+\.\d+)", stream.metadata.get("DURATION", "")):  # Matroska
            return 3600 * int(end[1]) + 60 * int(end[2]) + float(end[3]) - (self._origin or 0)
        if container.duration and len(container.streams) == 1:
            return (container.duration - (container.start_time or 0)) / av.time_base
        return None

    def _timed(self) -> Iterator[tuple[av.VideoFrame | str, float]]:
        """Each frame, or the cause of its loss, with a time that starts at 0 and never goes back."""
        origin, time, lost = None, -self._frame_time, 0
        for decoded in self._decoded():
            if isinstance(decoded, str):
                lost += 1
                yield decoded, time + self._frame_time
                continue
            expected, lost = time + (1 + lost) * self._frame_time, 0
            if decoded.pts is None or self._is_bare:
                time = expected
            else:
                # An excerpt that was cut between two key frames has no pictures until the next one.
                if origin is None and self._origin is not None and decoded.time - self._origin > SLACK:
                    origin = self._origin
                # Recordings that were joined end to end each start their clock again, at a key frame.
                if origin is None or (decoded.key_frame and decoded.time - origin < time - 1):
                    origin = decoded.time - expected
                time = max(time, decoded.time - origin)
            yield ("the frame is corrupt" if decoded.is_corrupt else decoded), time

    def _decoded(self) -> Iterator[av.VideoFrame | str]:
        self.checksum = read = Checksum(0, 0)
        with self.open() as (container, stream):
            stream.thread_type, stream.thread_count = "AUTO", THREADS
            stream.codec_context.options = dict(decoding.STRICT)
            try:
                for packet in container.demux(stream):
                    if packet.size:
                        self.checksum, read = read, read.add(packet)
                    try:
                        yield from stream.decode(decoding.blank_notes(packet, stream.codec_context))
                    except av.FFmpegError as error:
                        yield error.strerror or "it cannot be decoded"
            except av.FFmpegError as error:
                yield error.strerror or "it cannot be read"

    @contextmanager
    def open(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        with ExitStack() as opened:
            try:
                whole = self.header and opened.enter_context(segments.joined(self.header, self.path))
                # An absolute path, so that FFmpeg cannot take the "12:" of "12:00.mp4" for a protocol.
                source = whole or str(self.path.absolute())
                container = av.open(source, "r", options=dict(decoding.SIZE_LIMIT), metadata_errors="replace")
            except av.InvalidDataError as error:
                raise SetupError(
                    f'video "{self.path}" cannot be opened: it is no video, or a recording that stopped before its '
                    "index was written; export it again"
                ) from error
            except (av.FFmpegError, OSError) as error:
                raise SetupError(f'video "{self.path}" cannot be opened: {error.strerror}') from error
            stream = decoding.main_stream(opened.enter_context(container))
            if stream is None:
                raise SetupError(f"{self.path} holds no video that can be decoded")
            if not stream.width and stream.codec_context.codec.intra_only:  # FFmpeg has tried a frame
                raise SetupError(f'video "{self.path}" cannot be decoded, or is {decoding.TOO_LARGE}')
            if stream.width * max(1, stream.sample_aspect_ratio or 1) * stream.height > decoding.MOST_PIXELS:
                raise SetupError(f'video "{self.path}" is {stream.width}×{stream.height}, {decoding.TOO_LARGE}')
            yield container, stream


def _created(container: InputContainer, stream: av.VideoStream) -> datetime | None:
    tags = {key.lower(): value for key, value in (container.metadata | stream.metadata).items()}
    with suppress(ValueError):
        if container.format.name == "dhav":  # Dahua times each frame by the camera's own clock
            moment = datetime.fromtimestamp((container.start_time or 0) / av.time_base, UTC).replace(tzinfo=None)
        else:
            moment = datetime.fromisoformat(tags.get("creation_time", ""))
        return moment if moment.year > 1980 else None  # a recorder without a clock writes 1904 or 1970
    return None


def _ends_in_a_packet(path: Path) -> bool:
    """A transport stream declares no length, but is made of packets of one size, each with a sync byte."""
    with path.open("rb") as file:
        head = file.read(2048)
    start = head.find(b"G")
    size = next((size for size in (188, 192, 204) if set(head[start::size]) == set(b"G")), 1)
    return bool(path.stat().st_size % size)


def _damage(start: float, end: float, cause: str, number: int | None) -> Frame:
    error = InputError(f"the video is damaged from {clock(start)} to {clock(end)}: {cause}", "damaged_frame")
    id = "damaged-to-end" if number is None else f"damaged-to-frame-{number:06}"
    return Frame(id, round(start, 3), error, until=round(end, 3))
