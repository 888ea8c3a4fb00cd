"""An event's clip: the recording's own packets in a new container, so that it costs no encoding and loses nothing."""

from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av

from tabcap_clients.jobs.cameras.listing import CLIPS

_PLAYS_IN_BROWSERS = ("h264", "hevc", "av1", "vp9")


def find_clip(out: Path, name: str) -> str | None:
    """One whose name begins so."""
    return max((f"{CLIPS}/{path.name}" for path in (out / CLIPS).glob(f"{name}*")), default=None)


def write_clip(
    out: Path, name: str, packets: Iterable[av.Packet], template: av.VideoStream | None = None
) -> str | None:
    """The clip's path from `out`, or None if no container takes the packets. They must begin with a key frame."""
    packets = iter(packets)
    first = next(packets, None)
    if first is None:
        return None
    stream = template or first.stream
    suffix = ".mp4" if stream.codec_context.codec.canonical_name in _PLAYS_IN_BROWSERS else ".mkv"
    suffix = ".avi" if suffix == ".mkv" and stream.container.format.name == "avi" else suffix
    path = out / CLIPS / f"{name}{suffix}"
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f".{path.name}")
    with suppress(av.FFmpegError, ValueError):
        with av.open(str(draft.absolute()), "w") as container:
            copy = container.add_stream_from_template(stream, opaque=True)
            copy.time_base = base = first.time_base or Fraction(1, 90_000)
            origin, latest = _decoded_at(first), -1
            for packet in chain([first], packets):
                # The same packet may go into several clips, and a muxer needs times that rise.
                clone = av.Packet(bytes(packet))
                clone.stream, clone.time_base, clone.is_keyframe = copy, base, packet.is_keyframe
                clone.dts = latest = max(latest + 1, _decoded_at(packet) - origin)
                clone.pts, clone.duration = max(latest, (packet.pts or 0) - origin), packet.duration or 0
                container.mux(clone)
        draft.replace(path)
        return f"{CLIPS}/{path.name}"
    draft.unlink(missing_ok=True)
    return None


def _decoded_at(packet: av.Packet) -> int:
    if packet.dts is not None:
        return packet.dts
    # Matroska stores no such times, and FFmpeg cannot tell them for the first frames. They precede the frame's own.
    return (packet.pts or 0) - 4 * (packet.duration or 0)
