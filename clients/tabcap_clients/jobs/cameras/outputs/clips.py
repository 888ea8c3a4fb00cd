"""An event's clip: the recording's own packets in a new container, so that it costs no encoding and loses nothing."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av

from tabcap import SetupError
from tabcap.files import replacing
from tabcap_clients.jobs.cameras.sources.decoding import copy_packet
from tabcap_clients.jobs.cameras.sources.listing import CLIPS
from tabcap_clients.jobs.cameras.sources.position import Recording
from tabcap_clients.jobs.cameras.sources.reader import SEAM
from tabcap_clients.jobs.cameras.sources.video import Video

_PLAYS_IN_BROWSERS = ("h264", "hevc", "av1", "vp9")
_START = "begins at second "  # in a clip's comment


@dataclass(frozen=True)
class Clip:
    path: str
    """From the job's folder."""
    start: float
    """The time of its beginning, which is a key frame at or before the time that was asked for."""


def cut_recording(
    recordings: Sequence[Recording], start: float, end: float, out: Path, name: str, rate: float | None
) -> Clip | None:
    """The clip of that name, which outlives its recordings; it is cut if there is none yet."""
    if found := _find_clip(out, name, start):
        return found
    if not recordings:
        return None
    return save_clip(out, name, _packets_of(_unbroken(recordings, start, end, rate), start, end))


def save_clip(
    out: Path,
    name: str,
    packets: Iterable[tuple[float, av.Packet]],
    template: av.VideoStream | None = None,
    size: tuple[int, int] | None = None,
) -> Clip | None:
    """Each packet comes with the time at which it is shown, and the first is a key frame. None if they cannot be
    stored."""
    packets = iter(packets)
    first = next(packets, None)
    if first is None:
        return None
    stream = template or first[1].stream
    assert isinstance(stream, av.VideoStream)
    path = out / CLIPS / f"{name}{_suffix(stream)}"
    path.parent.mkdir(exist_ok=True)
    begin, base = first[0] - _delay(first[1]), first[1].time_base or Fraction(1, 90_000)
    with suppress(av.FFmpegError, ValueError):
        with replacing(path, durable=False) as draft, av.open(str(draft.absolute()), "w") as container:
            container.metadata["comment"] = f"{_START}{begin:.3f}"
            copy = container.add_stream_from_template(stream, opaque=True)
            copy.width, copy.height = size or (copy.width, copy.height)  # a live stream tells it only when decoded
            copy.time_base = base
            if stream.codec_context.name == "hevc":
                copy.codec_context.codec_tag = "hvc1"  # Apple's players refuse FFmpeg's hev1
            latest = -1
            for time, original in chain([first], packets):
                latest = max(latest + 1, round((time - _delay(original) - begin) / base))  # a muxer needs rising times
                packet = copy_packet(original)
                packet.stream, packet.time_base = copy, base
                packet.dts, packet.pts = latest, max(latest, round((time - begin) / base))
                container.mux(packet)
        return Clip(f"{CLIPS}/{path.name}", round(begin, 3))
    return None


def _find_clip(out: Path, name: str, usual_start: float) -> Clip | None:
    for path in (f"{CLIPS}/{name}{suffix}" for suffix in (".mp4", ".mkv", ".avi")):
        with suppress(av.FFmpegError, ValueError), av.open(str((out / path).absolute())) as container:
            comment = container.metadata.get("comment") or container.metadata.get("COMMENT")
            return Clip(path, float(comment.removeprefix(_START)) if comment else max(0, usual_start))
    return None


def _unbroken(
    recordings: Sequence[Recording], start: float, end: float, rate: float | None
) -> list[tuple[Recording, Video]]:
    """The recording that holds the middle of the period, and those that join it without a gap or a change of coding."""
    middle = max(0, bisect_right(recordings, (start + end) / 2, key=lambda one: one.offset) - 1)
    while middle and recordings[middle].end < recordings[middle - 1].end:  # it lies within the one before
        middle -= 1
    run: list[tuple[Recording, Video]] = []
    for recording in recordings[middle::-1]:
        is_joined = not run or (run[0][0].offset > start and recording.end + SEAM >= run[0][0].offset)
        if not is_joined or not (video := _opened(recording, rate, run)):
            break
        run.insert(0, (recording, video))
    for recording in recordings[middle + 1 :] if run else ():
        is_joined = run[-1][0].end < end and recording.offset <= run[-1][0].end + SEAM
        if not is_joined or not (video := _opened(recording, rate, run)):
            break
        run.append((recording, video))
    return run


def _opened(recording: Recording, rate: float | None, run: list[tuple[Recording, Video]]) -> Video | None:
    with suppress(SetupError):
        video = Video(Path(recording.path), rate, Path(recording.header) if recording.header else None)
        return video if not run or video.coding == run[0][1].coding else None
    return None


def _packets_of(run: list[tuple[Recording, Video]], start: float, end: float) -> Iterator[tuple[float, av.Packet]]:
    latest = None
    for recording, video in run:
        since = start if latest is None else latest
        has_begun = latest is None
        for time, packet in video.packets(max(0, since - recording.offset), end - recording.offset):
            time += recording.offset
            # Where two overlap, the later takes over at a key frame. A name gives a file's start to a second.
            is_next = time > since or (time == recording.offset and time > since - 1)
            has_begun = has_begun or (packet.is_keyframe and is_next)
            if has_begun:
                latest = max(latest or 0, time)
                yield time, packet


def _suffix(stream: av.VideoStream) -> str:
    if stream.codec_context.codec.canonical_name in _PLAYS_IN_BROWSERS:
        return ".mp4"
    return ".avi" if stream.container.format.name == "avi" else ".mkv"


def _delay(packet: av.Packet) -> float:
    """Seconds from its decoding to its showing."""
    if packet.dts is None:  # Matroska stores no such times, and FFmpeg cannot tell them for the first frames
        return float(4 * (packet.duration or 0) * (packet.time_base or 0))
    return 0 if packet.pts is None else float((packet.pts - packet.dts) * (packet.time_base or 0))
