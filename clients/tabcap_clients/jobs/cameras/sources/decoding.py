"""From packets to pictures, alike for files and streams."""

import re
from collections.abc import Iterator
from fractions import Fraction

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition

MOST_PIXELS = 64_000_000  # of a frame; an 8K camera has 33 million
TOO_LARGE = f"over the limit of {MOST_PIXELS // 10**6} megapixels for a video"
SIZE_LIMIT = {"max_pixels": str(MOST_PIXELS)}
# By default FFmpeg paints over damage, and the paint would be reported as a change.
STRICT = {"err_detect": "explode", **SIZE_LIMIT}

RECOVERY_POINT, ORIENTATION = 6, 47  # the kinds of SEI message that decoding needs


def main_stream(container: InputContainer) -> av.VideoStream | None:
    """The first that is footage. Cover art and thumbnails are video streams too."""
    art = Disposition.attached_pic | Disposition.timed_thumbnails | Disposition.still_image
    return next((one for one in container.streams.video if one.codec_context and not one.disposition & art), None)


def as_shown(frame: av.VideoFrame, aspect: Fraction | None) -> np.ndarray:
    """As a player shows it: with square pixels, and upright."""
    width = min(round(frame.width * (aspect or 1)), MOST_PIXELS // frame.height)
    pixels = frame.to_ndarray(width=max(1, width), height=frame.height, format="rgb24")
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)))


def copy_packet(packet: av.Packet) -> av.Packet:
    """One that belongs to no container."""
    copy = av.Packet(packet.size)  # allocated with the padding that decoders read into
    copy.update(bytes(packet))
    copy.pts, copy.dts = packet.pts, packet.dts
    copy.duration, copy.is_keyframe = packet.duration or 0, packet.is_keyframe
    if packet.time_base:
        copy.time_base = packet.time_base
    return copy


def blank_notes(packet: av.Packet, codec: av.CodecContext) -> av.Packet:
    """Overwrite the notes (SEI) in an H.264 or H.265 packet, but for the messages that decoding needs.

    Cameras send malformed ones, which players skip, and for which a strict decoder rejects the whole frame. FFmpeg's
    own filter would also take the recovery points, without which some streams have no frame to start from.
    """
    if codec.name not in ("h264", "hevc") or not packet.size:
        return packet
    data, is_h264 = bytearray(memoryview(packet)), codec.name == "h264"
    header_size, filler = (1, b"\x0c") if is_h264 else (2, b"\x4c\x01")
    for start, end in list(_units(data, codec.extradata or b"", is_h264)):
        is_note = data[start] & 31 == 6 if is_h264 else data[start] >> 1 in (39, 40)
        if is_note and end - start > header_size:
            needed = _needed_messages(bytes(data[start + header_size : end]))
            header = data[start : start + header_size] if needed else filler
            data[start:end] = (header + needed + b"\x80").ljust(end - start, b"\0")[: end - start]
    packet.update(bytes(data))
    return packet


def _units(data: bytearray, extradata: bytes, is_h264: bool) -> Iterator[tuple[int, int]]:
    """Where each NAL unit starts and ends. MP4 and Matroska put its length before it, and the others a start code."""
    size_at = 4 if is_h264 else 21
    if extradata[:1] == b"\1" and len(extradata) > size_at:
        size, end = (extradata[size_at] & 3) + 1, 0
        while (start := end + size) < len(data):
            end = start + int.from_bytes(data[end:start])
            if end <= len(data):
                yield start, end
        return
    marks = [mark.start() for mark in re.finditer(b"\0\0\1", data)]
    for mark, end in zip(marks, [*marks[1:], len(data)], strict=False):
        if mark + 3 < end:
            yield mark + 3, end


def _needed_messages(note: bytes) -> bytes:
    """Each message is a kind, a size and that many bytes. Both numbers are sums of bytes, of which all but the last
    are 255."""
    note, needed, at = note.replace(b"\0\0\3", b"\0\0"), b"", 0
    numbers = re.compile(rb"(\xff*+[^\xff])(\xff*+[^\xff])")
    while head := numbers.match(note, at):
        kind, size = (sum(bytes(number)) for number in head.groups())
        at = head.end() + size
        if kind in (RECOVERY_POINT, ORIENTATION) and size and at <= len(note):
            needed += note[head.start() : at]
    return re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", needed)
