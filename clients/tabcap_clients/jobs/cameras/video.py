"""Sampling a video by its own timestamps, upright, with its damaged stretches named."""

import math
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from tabcap import InputError, SetupError
from tabcap_clients.jobs.cameras.footage import Frame, Sampler, clock
from tabcap_clients.jobs.rows import file_stamp

EVERY = 1.0
LONGEST_SMEAR = 10.0  # seconds to wait for a key frame after damage; some cameras refresh without ever sending one
GAP = 2.0  # seconds without a frame that are worth a warning
SLACK = 1.0  # seconds by which a video's pictures may start later, or end sooner, than it declares
THREADS = 4  # not one for each core: damage in the last frames loses as many of them as there are threads


class Video:
    def __init__(self, path: Path, every: float | None) -> None:
        self._path, self._stamp = path, file_stamp(path)
        self.every: float | None = EVERY if every is None else every
        self.start: datetime | None = None
        self.warnings: list[str] = []
        with self._open() as container:
            stream = container.streams.video[0]
            # For a bare stream, which has no duration, the average rate is only FFmpeg's default.
            rate = (container.duration and stream.average_rate) or stream.guessed_rate or 25
            self._frame_time, self._reorder_depth = 1 / float(rate), stream.codec_context.reorder_depth
            self._origin = None if stream.start_time is None else float(stream.start_time * (stream.time_base or 0))
            self._duration = self._declared_length(container)
            length = self._duration or (container.duration or 0) / av.time_base
        self.samples = math.ceil(length / max(self.every, self._frame_time) - 1e-6) or None

    def frames(self) -> Iterator[Frame]:
        sampler, time, end, gaps = Sampler(self.every), 0.0, 0.0, []
        damaged_from, cause, in_decoder = None, "", 0
        for number, (decoded, time) in enumerate(self._timed()):
            if isinstance(decoded, str):
                if damaged_from is None:
                    damaged_from, cause = time, decoded
                end, in_decoder = time + self._frame_time, self._reorder_depth
                continue
            if damaged_from is None and time - end > max(GAP, self.every or 0, 5 * self._frame_time):
                gaps.append(f"from {clock(end)} to {clock(time)}")
            end = time + max(self._frame_time, float(decoded.duration * (decoded.time_base or 0)))
            if damaged_from is not None:
                # Frames are predicted from earlier ones, so the damage lasts until a key frame that was decoded
                # after it. The next few to come out were decoded before it.
                in_decoder -= 1
                if (in_decoder >= 0 or not decoded.key_frame) and time - damaged_from < LONGEST_SMEAR:
                    continue
                yield _damage(damaged_from, time, cause, number)
                damaged_from = None
            if sampler.wants(time):
                pixels = np.rot90(decoded.to_ndarray(format="rgb24"), round(decoded.rotation / 90))
                yield Frame(f"frame-{number:06}", round(time, 3), np.ascontiguousarray(pixels), self._stamp)
        if self._duration and self._duration - end > max(SLACK, 2 * self._frame_time):
            yield _damage(end if damaged_from is None else damaged_from, self._duration, "the file is cut short", None)
        elif damaged_from is not None:
            yield _damage(damaged_from, end, cause, None)
        if gaps:
            more = f" and {len(gaps) - 3:,} more times" if len(gaps) > 3 else ""
            self.warnings.append(f"the video has no pictures {', '.join(gaps[:3])}{more}")

    def _declared_length(self, container: InputContainer) -> float | None:
        """Of the pictures alone, since the sound may go on for longer."""
        stream = container.streams.video[0]
        if container.format.name == "avi" and stream.frames:  # FFmpeg shortens a cut file's duration to fit
            return stream.frames * self._frame_time
        if stream.duration and stream.time_base:
            return float(stream.duration * stream.time_base)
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
            if decoded.pts is None:  # a bare stream, with no container to time it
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
        with self._open() as container:
            stream = container.streams.video[0]
            stream.thread_type, stream.thread_count = "AUTO", THREADS
            # By default FFmpeg paints over damage, and the paint would be reported as a change.
            stream.codec_context.options = {"err_detect": "explode"}
            try:
                for packet in container.demux(stream):
                    try:
                        yield from stream.decode(packet)
                    except av.FFmpegError as error:
                        yield error.strerror or "it cannot be decoded"
            except av.FFmpegError as error:
                yield error.strerror or "it cannot be read"

    def _open(self) -> InputContainer:
        try:
            # An absolute path, so that FFmpeg cannot take the "12:" of "12:00.mp4" for a protocol.
            container = av.open(str(self._path.absolute()), metadata_errors="replace")
        except av.InvalidDataError as error:
            raise SetupError(
                f'video "{self._path}" cannot be opened: it is no video, or a recording that stopped before its '
                "index was written; export it again"
            ) from error
        except av.FFmpegError as error:
            raise SetupError(f'video "{self._path}" cannot be opened: {error.strerror}') from error
        if not container.streams.video or container.streams.video[0].codec_context is None:
            container.close()
            raise SetupError(f"{self._path} holds no video that can be decoded")
        return container


def _damage(start: float, end: float, cause: str, number: int | None) -> Frame:
    error = InputError(f"the video is damaged from {clock(start)} to {clock(end)}: {cause}", "damaged_frame")
    id = "damaged-to-end" if number is None else f"damaged-to-frame-{number:06}"
    return Frame(id, round(start, 3), error, until=round(end, 3))
