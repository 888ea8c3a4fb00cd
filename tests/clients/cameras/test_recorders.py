"""Recorders' folders, names and formats, from the files to timed frames and clips."""

import os
import struct
import threading
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

import streams
from footage import encode, living_in
from tabcap import SetupError
from tabcap_clients.jobs.cameras.live.addresses import Address
from tabcap_clients.jobs.cameras.outputs.clips import cut_recording
from tabcap_clients.jobs.cameras.sources import decoding
from tabcap_clients.jobs.cameras.sources.clock import clock_changes, read_zone, timestamp
from tabcap_clients.jobs.cameras.sources.dating import date_videos
from tabcap_clients.jobs.cameras.sources.listing import list_footage
from tabcap_clients.jobs.cameras.sources.names import series_of
from tabcap_clients.jobs.cameras.sources.position import Position
from tabcap_clients.jobs.cameras.sources.reader import Reader
from tabcap_clients.jobs.cameras.sources.stream import LiveStream

START = datetime(2025, 3, 1, 22, 14, 20)


def numbered(*numbers):
    """Frames whose brightness tells their number, up to 30."""
    return [np.full((64, 64, 3), 8 * number + 4, np.uint8) for number in numbers]


def number_of(pixels):
    return int(np.mean(pixels) // 8)


def reader_of(path, every=1, **options):
    listing = list_footage([path], **options)
    reader = Reader(listing.files, None if listing.are_stills else every, None, lone=False)
    reader.warnings += listing.warnings
    return reader


def shown(reader):
    return [(frame.time, number_of(frame.pixels)) for frame in reader.frames()]


def in_step(count):
    return [(second, second) for second in range(count)]


def record(folder, start, *numbers):
    return encode(folder / f"gate_{START + timedelta(seconds=start):%Y%m%d_%H%M%S}.mp4", numbered(*numbers), "mp4")


def clip_of(reader, start, end, out):
    """Each second of it, as the time in the footage and the frame's number."""
    clip = cut_recording(reader.position.recordings, start, end, out, "clip", None)
    assert clip == cut_recording([], start, end, out, "clip", None)
    with av.open(str(out / clip.path)) as container:
        frames = list(container.decode(video=0))[::5]
    return [(round(clip.start + frame.time, 2), number_of(frame.to_ndarray(format="rgb24"))) for frame in frames]


LAYOUTS = {
    "ch01_%Y%m%d%H%M%S": "ch01",
    "%Y-%m-%dT%H.%M.%S": "",
    "2-%Y_%m_%d %I-%M-%S%p": "",
    "%Y-%m-%d/%H/%M.%S": "",
    "%Y/%m/%d/%H%M%S_7": "",
    "%Y-%m-%d/%H/front door/%M.%S": "front door",
    "%Y-%m/%d/%H/cam2/%M.%S": "cam2",
    "%Y-%m-%d/002/dav/%H/%H.%M.%S-23.59.59[M][0@0][0]": "channel 002/dav",
    "%Y-%m-%d/001/jpg/%H/%M/%S[M][0@0][0]": "channel 001/jpg",
    "%Y%m%d/%H/%H-%M-%S": "",
    "%Y%m%d/%H/yard/%H%M%S": "yard",
}


@given(st.datetimes(datetime(2002, 1, 1), datetime(2033, 1, 1)), st.sampled_from(list(LAYOUTS)))
def test_a_time_is_read_back_from_a_name_and_its_folders_and_is_no_part_of_the_cameras_name(time, layout):
    name = time.strftime(layout) + ".mp4"
    dating = date_videos([Path("/copied 2024-06-30/nvr", name)], [None], UTC)
    assert (dating.moments, series_of(name)) == ([time.replace(microsecond=0, tzinfo=UTC)], LAYOUTS[layout])


@pytest.mark.parametrize("name", ["2025-03-01/812/000123.jpg", "2025-03-01/12/00001-capture.jpg", "20250301_0012.jpg"])
def test_a_counter_is_not_taken_for_a_time(name):
    assert date_videos([Path(name)], [None]).moments is None


def test_a_file_without_a_time_among_dated_ones_is_named():
    paths = [Path(name) for name in ("a_20250301_220000.mp4", "a_20250301_230000.mp4", "b.mp4")]
    assert ['1 file such as "b.mp4"' in warning for warning in date_videos(paths, [None] * 3).warnings] == [True]


@pytest.mark.parametrize(
    ("names", "zone", "stamps"),
    [
        (["0330_015959", "0330_030000"], None, ["03-30T01:59:59+01:00", "03-30T03:00:00+02:00"]),
        (["0330_015959", "0330_020000"], None, ["03-30T01:59:59+01:00", "03-30T03:00:00+02:00"]),  # no summer time
        (["1026_005959", "1026_010000"], "UTC", ["10-26T00:59:59+00:00", "10-26T01:00:00+00:00"]),
    ],
)
def test_footage_runs_on_while_the_clocks_change(tmp_path, names, zone, stamps):
    for number, name in enumerate(names):
        encode(tmp_path / f"2025{name}.mp4", numbered(number), "mp4")
    with living_in("Europe/Berlin"):
        reader = reader_of(tmp_path, zone=zone and read_zone(zone))
        assert shown(reader) == in_step(2)
        assert [timestamp(reader.position.origin, second)[5:] for second in (0, 1)] == stamps


def test_names_in_utc_are_known_by_the_files_dates(tmp_path):
    for start in (0, 10):
        os.utime(record(tmp_path, start, 0), (START.replace(tzinfo=UTC).timestamp() + start + 10,) * 2)
    with living_in("Asia/Tokyo"):
        reader = reader_of(tmp_path)
    assert (reader.position.origin, len(reader.warnings)) == (START.replace(tzinfo=UTC), 1)


def test_the_changes_of_the_clocks_within_a_period_are_found():
    with living_in("Europe/Berlin"):
        found = clock_changes(datetime.fromisoformat("2025-03-30T00:50:07Z"), 300 * 86400)
    assert found == [(593, 3600), (593 + 210 * 86400, 0)]


def test_a_dahua_file_tells_its_own_time_and_gives_clips(tmp_path):
    with av.open(str(encode(tmp_path / "bare", numbered(*range(16)), "h264"))) as container:
        packets = [(bytes(packet), packet.is_keyframe) for packet in container.demux() if packet.size]
    with (tmp_path / "export.dav").open("wb") as file:
        for number, (packet, is_key) in enumerate(packets):
            date = 25 << 26 | 3 << 22 | 1 << 17 | 22 << 12 | 14 << 6 | 20 + number // 5
            about = struct.pack("<I2H4B", 0x82, 64, 64, 0x81, 0, 8, 5) if is_key else b""
            size = 32 + len(about) + len(packet)
            file.write(struct.pack("<4sB3x3IHBx", b"DHAV", 0xFC + is_key, number, size, date, 200 * number, len(about)))
            file.write(about + packet + struct.pack("<4sI", b"dhav", size))
    reader = reader_of(tmp_path)
    assert (reader.position.origin, shown(reader)) == (START, in_step(16))
    assert clip_of(reader, 12, 13, tmp_path)[:2] == [(12, 12), (13, 13)]


def with_note(path, form, note):
    """A copy in which that NAL unit comes before the slice of each key frame."""
    with av.open(str(path)) as source, av.open(str(noted := path.with_name("noted.mp4")), "w", form) as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in (packet for packet in source.demux() if packet.size):
            longer = av.Packet((len(note).to_bytes(4) + note) * packet.is_keyframe + bytes(packet))
            longer.pts, longer.dts, longer.time_base = packet.pts, packet.dts, packet.time_base
            longer.stream, longer.is_keyframe, longer.duration = stream, packet.is_keyframe, packet.duration
            copy.mux(longer)
    return noted


@pytest.mark.parametrize("form", ["mp4", "mpegts"])
@pytest.mark.parametrize(("codec", "header"), [("libx264", b"\x06"), ("libx265", b"\x4e\x01")])
def test_a_makers_note_that_is_malformed_costs_no_frame(tmp_path, form, codec, header):
    coding = {"x265-params": "log-level=none:pools=none:open-gop=0"} if codec == "libx265" else {}
    video = encode(tmp_path / "gate.mp4", numbered(0, 1, 2), "mp4", codec, coding=coding)
    reader = reader_of(with_note(video, form, header + b"\x05\xc8" + b"cut short" * 4 + b"\x80"))
    assert shown(reader) == in_step(3)
    with av.open(str(tmp_path / cut_recording(reader.position.recordings, 0, 2, tmp_path, "clip", None).path)) as clip:
        assert clip.streams.video[0].codec_context.codec_tag == ("avc1" if codec == "libx264" else "hvc1")
        assert len(list(clip.decode(video=0))) == 15


def test_a_live_stream_with_a_malformed_note_gives_frames(tmp_path):
    video = encode(tmp_path / "gate.mp4", numbered(7, 7), "mp4")
    with streams.playing(with_note(video, "mpegts", b"\x06\x05\xc8cut short\x80"), 0.02) as url:
        stream = LiveStream(Address.read(url, "it", ["http"]), every=0, held=1)
        frame = next(stream.frames(START, None, threading.Event()))
        stream.close()
    assert number_of(frame.pixels) == 7


def test_a_recovery_point_is_kept_beside_a_malformed_note():
    recovery, picture = b"\0\0\1\x06" + b"\x06\x01\xc4", b"\0\0\1\x41picture"
    packet = av.Packet(len(content := recovery + b"\x05\xc8short\x80" + picture))
    packet.update(content)
    decoding.blank_notes(packet, av.CodecContext.create("h264", "r"))
    assert bytes(packet) == recovery + b"\x80" + bytes(7) + picture


@pytest.mark.parametrize("name", ["{}.m4s", "gate_seg{}.mp4"])
def test_the_segments_of_a_fragmented_mp4_are_read_with_their_header(tmp_path, name):
    options = {"movflags": "empty_moov+default_base_moof+skip_trailer", "frag_duration": "3000000"}
    movie = encode(tmp_path / "whole", numbered(*range(12)), "mp4", options=options).read_bytes()
    starts = [at - 4 for at in range(len(movie)) if movie[at : at + 4] == b"moof"]
    for number, (start, end) in enumerate(pairwise([*starts, None])):
        (tmp_path / name.format(1_740_866_400 + 3 * number if "m4s" in name else number)).write_bytes(movie[start:end])
    with pytest.raises(SetupError, match=r"its header, such as init\.mp4, is not beside it"):
        reader_of(tmp_path)
    (tmp_path / "init.mp4").write_bytes(movie[: starts[0]])
    reader = reader_of(tmp_path)
    assert (shown(reader), reader.warnings) == (in_step(12), [])
    assert clip_of(reader, 2, 9.5, tmp_path) == in_step(11)[2:]


@pytest.mark.parametrize("spans", [[(0, 19), (7, 26)], [(0, 20), (4, 12), (10, 26)], [(0, 14), (11, 26)]])
def test_what_two_recordings_share_is_read_once(tmp_path, spans):
    for start, end in spans:
        record(tmp_path, start, *range(start, end))
    reader = reader_of(tmp_path)
    assert (shown(reader), reader.warnings) == (in_step(26), [])
    assert clip_of(reader, 10, 22, tmp_path)[:13] == in_step(23)[10:]


def test_recordings_that_claim_one_time_but_show_other_pictures_are_both_read(tmp_path):
    record(tmp_path, 0, *[0] * 15)
    record(tmp_path, 5, 0, 0, 0, 9, 0, 0, 0, 0, 0, 0)
    reader = reader_of(tmp_path)
    assert [time for time, number in shown(reader) if number] == [18]
    assert ["shows other pictures" in warning for warning in reader.warnings] == [True]


def test_the_stills_of_a_burst_follow_each_other_and_the_pause_until_the_next_is_a_gap(tmp_path):
    for number, pixels in enumerate(numbered(*range(4))):
        exif, taken = Image.Exif(), START + timedelta(hours=number // 2)
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"{taken:%Y:%m:%d %H:%M:%S}"
        Image.fromarray(pixels).save(tmp_path / f"IMG_{number:04}.JPG", exif=exif)
    frames = [(frame.time, frame.gap_from) for frame in reader_of(tmp_path).frames()]
    assert frames == [(0, None), (0.5, None), (3600, 0.5), (3600.5, None)]


@pytest.mark.parametrize("step", [1, 0.25])
def test_a_recorders_copies_among_its_numbered_stills_are_left_out(tmp_path, step):
    names = {f"{number:05}-capture": number for number in range(4)} | {"alarm": 1, "snapshot-48x64": 2, "best": 3}
    for event in (0, 1):
        (folder := tmp_path / f"2025-03-01/{812 + event}").mkdir(parents=True)
        for name, number in names.items():
            Image.fromarray(numbered(number)[0]).save(folder / f"{name}.jpg")
            os.utime(folder / f"{name}.jpg", (START.timestamp() + 900 * event + step * number,) * 2)
    reader = reader_of(tmp_path)
    assert shown(reader) == [(start + step * number, number) for start in (0, 900) for number in range(4)]
    assert (reader.position.origin, reader.warnings) == (START.astimezone(), [])


@pytest.mark.parametrize("is_pruned", [False, True])
def test_a_late_file_is_noticed_though_it_keeps_its_old_date(tmp_path, is_pruned):
    paths = [record(tmp_path, start, start) for start in (0, 1, 3)]
    shown(first := reader_of(tmp_path))
    os.utime(late := record(tmp_path, 2, 2), (1e9, 1e9))
    if is_pruned:
        paths[1].unlink()
    second = reader_of(tmp_path)
    is_carried_on = second.resume(Position.model_validate_json(first.position.model_dump_json()), tmp_path)
    assert (is_carried_on, shown(second)) == (is_pruned, [] if is_pruned else in_step(4))
    assert [late.name in warning for warning in second.warnings] == [True] * is_pruned


def test_a_reader_that_is_hurried_keeps_its_beat(tmp_path):
    reader, times = reader_of(record(tmp_path, 0, 0, 1, 2, 3)), []
    for frame in reader.frames():
        times.append(frame.time)
        reader.sooner = 0.4 if 1 <= frame.time < 2 else None
    assert times == [0, 1, 1.4, 1.8, 2, 3]


@pytest.mark.parametrize("form", ["mp4", "h264", "mjpeg"])
def test_a_video_over_the_limit_on_size_is_refused(tmp_path, monkeypatch, form):
    video = encode(tmp_path / f"gate.{form}", numbered(0), form, "mjpeg" if form == "mjpeg" else "libx264")
    monkeypatch.setattr(decoding, "MOST_PIXELS", 4000)
    monkeypatch.setattr(decoding, "SIZE_LIMIT", {"max_pixels": "4000"})
    with pytest.raises(SetupError, match="over the limit of 64 megapixels"):
        reader_of(video)
