"""An event's clip: the recording's own packets in a new container, so that it costs no encoding and loses nothing."""

from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av

from tabcap_clients.jobs.cameras.sources.listing import CLIPS

_PLAYS_IN_BROWSERS = ("h264", "hevc", "av1", "vp9")


def find_clip(out: Path, name: str) -> str | None:
    """One whose name begins so."""
    return max((f"{CLIPS}/{path.name}" for path in (out / CLIPS).glob(f"{name}*")), default=None)


def write_clip(
    out: Path,
    name: str,
    packets: Iterable[av.Packet],
    template: av.VideoStream | None = None,
    size: tuple[int, int] | None = None,
) -> str | None:
    """The clip's path from `out`, or None if the packets cannot be stored. They must begin with a key frame."""
    packets = iter(packets)
    first = next(packets, None)
    if first is None:
        return None
    stream = template or first.stream
    assert isinstance(stream, av.VideoStream)
    suffix = ".mp4" if stream.codec_context.codec.canonical_name in _PLAYS_IN_BROWSERS else ".mkv"
    suffix = ".avi" if suffix == ".mkv" and stream.container.format.name == "avi" else suffix
    path = out / CLIPS / f"{name}{suffix}"
    path.parent.mkdir(exist_ok=True)
    draft = path.with_name(f".{path.name}")
    with suppress(av.FFmpegError, ValueError):
        with av.open(str(draft.absolute()), "w") as container:
            copy = container.add_stream_from_template(stream, opaque=True)
            copy.width, copy.height = size or (copy.width, copy.height)  # a live stream tells it only when decoded
            copy.time_base = first.time_base or Fraction(1, 90_000)
            origin, latest = _decoded_at(first), -1
            for packet in map(copy_packet, chain([first], packets)):
                # A muxer needs times that rise.
                packet.stream, packet.dts = copy, (latest := max(latest + 1, _decoded_at(packet) - origin))
                packet.pts = max(latest, (packet.pts or 0) - origin)
                container.mux(packet)
        draft.replace(path)
        return f"{CLIPS}/{path.name}"
    draft.unlink(missing_ok=True)
    return None


def copy_packet(packet: av.Packet) -> av.Packet:
    """One that belongs to no container."""
    copy = av.Packet(packet.size)  # allocated with the padding that decoders read into
    copy.update(bytes(packet))
    copy.pts, copy.dts, copy.duration, copy.is_keyframe = (
        packet.pts,
        packet.dts,
        packet.duration or 0,
        packet.is_keyframe,
    )
    if packet.time_base:
        copy.time_base = packet.time_base
    return copy


def _decoded_at(packet: av.Packet) -> int:
    if packet.dts is not None:
        return packet.dts
    # Matroska stores no such times, and FFmpeg cannot tell them for the first frames. They precede the frame's own.
    return (packet.pts or 0) - 4 * (packet.duration or 0)
