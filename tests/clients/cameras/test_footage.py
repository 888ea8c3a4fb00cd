"""Reading videos and stills as cameras and recorders write them."""

import io
import os
import re
import struct
from datetime import UTC, datetime, timedelta

import av
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFilter

from difference import ground, with_block
from footage import YARD, encode, events, run, summary
from jobs import rows, write_stills, write_video
from tabcap import TabcapError
from tabcap.bundled import example_pairs
from tabcap.images import read_image
from tabcap_clients.jobs.cameras.scene.scene_change import FrameStatistics, scene_change
from tabcap_clients.jobs.cameras.sources.listing import NO_TIMES

VISITOR, CLOCK = (32, 96, 64, 144), (163, 5, 251, 29)
VISITED = with_block(YARD, VISITOR)
ARRIVAL = [YARD] * 3 + [VISITED] * 3


def warnings_of(footage, **options):
    return [warning for warning in summary(footage, **options).warnings if warning != NO_TIMES]


def test_samples_follow_the_real_timestamps_of_a_variable_frame_rate(tmp_path):
    times = [5000, 5100, 5200, 7100, 7200, 14000, 14500, 15000]
    samples = run(write_video(tmp_path / "uneven.mkv", [YARD] * 8, times), every=2)
    assert [sample["time"] for sample in samples] == [2.1, 9, 10]


def test_a_stretch_without_frames_is_a_gap(tmp_path):
    video = write_video(tmp_path / "gap.mp4", [YARD] * 60, [*range(0, 3000, 100), *range(9000, 12000, 100)])
    Image.fromarray(YARD).resize((256, 256)).save(tmp_path / "square.png")
    stretched, gap = warnings_of(video, baseline=tmp_path / "square.png")
    assert stretched.startswith("the baseline is 256×256 and the footage 256×192")
    assert re.fullmatch(r"the footage has no pictures from 0:00:03\S* to 0:00:09", gap)
    assert events(tmp_path, "kind", "end") == [("gap", 9)]


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_a_rotation_flag_is_honoured(tmp_path, quarter_turns):
    stored = [np.rot90(frame, -quarter_turns) for frame in (YARD, VISITED)]
    (sample,) = run(write_video(tmp_path / "phone.mp4", stored, rotation=90 * quarter_turns))
    assert (sample["size"], sample["changes"][0]["box"]) == ([256, 192], pytest.approx(VISITOR, abs=5))


@pytest.mark.parametrize(("name", "codec"), [("yard.mp4", "libx264"), ("yard.avi", "mpeg4")])
def test_a_damaged_frame_is_reported_and_its_smear_is_no_change(tmp_path, name, codec):
    path = write_video(tmp_path / name, [YARD] * 15, codec=codec)
    with av.open(str(path)) as container:
        key = [packet for packet in container.demux() if packet.is_keyframe][1]
        position, size = key.pos, key.size
    with path.open("r+b") as file:
        file.seek(position + size // 3)
        file.write(np.random.default_rng(0).bytes(size // 3))
    samples = run(path)
    (damage,) = [sample for sample in samples if "error" in sample]
    assert (damage["error"]["code"], damage["time"] <= 5, damage["until"]) == ("damaged_frame", True, 10)
    assert (samples[-1]["time"], events(tmp_path)) == (14, [])


@pytest.mark.parametrize(("name", "sound"), [("cut.avi", False), ("cut.mkv", False), ("cut.mkv", True)])
def test_a_video_that_is_cut_short_says_so(tmp_path, name, sound):
    path = write_video(tmp_path / name, [YARD] * 20, codec="mpeg4", group=1, sound=sound)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    *whole, last = run(path)
    assert "to 0:00:20: the file is cut short" in last["error"]["message"]
    assert [sample["status"] for sample in whole[:6]] == ["unchanged"] * 6


def test_an_excerpt_that_starts_between_key_frames_keeps_its_times(tmp_path):
    path = write_video(tmp_path / "excerpt.ts", [YARD] * 60, range(0, 6000, 100), group=30)
    with av.open(str(path)) as container:
        second = [packet.pos for packet in container.demux()][1]
    stream = path.read_bytes()
    path.write_bytes(stream[: 3 * 188] + stream[second:])  # three packets of tables, and no first key frame
    samples = run(path)
    assert {sample["status"] for sample in samples} == {"unchanged"}
    # The key frame was at 3 s, and a few frames are gone.
    assert [sample["time"] for sample in samples] == pytest.approx([2.75, 3, 4, 5], abs=0.24)


def test_stills_go_in_natural_order_and_a_broken_one_is_stepped_over(tmp_path):
    folder = write_stills(tmp_path / "stills", [YARD, YARD, VISITED], ["s1.png", "s2.png", "s10.png"])
    (folder / "s9.png").write_bytes(b"not a picture")
    assert [(sample["id"], sample.get("before"), sample["status"]) for sample in run(folder)] == [
        ("s2.png", "s1.png", "unchanged"),
        ("s9.png", None, "error"),
        ("s10.png", "s2.png", "changed"),
    ]


@pytest.mark.parametrize("dated_by", ["cam2_2025-03-01_22-0{}-00", "20250301_22h0{}", "exif"])
def test_stills_are_sampled_by_the_time_that_they_carry(tmp_path, dated_by):
    (tmp_path / "stills").mkdir()
    for minute in (0, 1, 2, 3, 7):
        exif = Image.Exif()
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2025:03:01 22:0{minute}:00"
        name, tags = (minute, {"exif": exif}) if dated_by == "exif" else (dated_by.format(minute), {})
        Image.fromarray(YARD).save(tmp_path / f"stills/{name}.jpg", **tags)
    samples = run(tmp_path / "stills", every=120)
    assert [sample["timestamp"][:19] for sample in samples] == ["2025-03-01T22:02:00", "2025-03-01T22:07:00"]


def test_a_mask_and_a_report_inside_the_folder_are_not_stills(tmp_path):
    folder = write_stills(tmp_path / "stills", [YARD, VISITED])
    Image.fromarray(with_block(YARD * 0, CLOCK)).save(folder / "mask.png")
    for _ in range(2):
        run(folder, ignore=[str(folder / "mask.png")], out=folder / "out")
    assert [sample["id"] for sample in rows(folder / "out")] == ["still1.png"]


@pytest.mark.parametrize("tiles", [1, 2])
@pytest.mark.parametrize("given_as", ["box", "fractions", "polygon", "mask", "layer"])
def test_an_ignored_area_is_silent_and_its_neighbour_is_not(tmp_path, given_as, tiles):
    beside, area = (176, 30, 224, 48), ",".join(map(str, CLOCK))
    area = {"fractions": "0.63,0.02,1,0.152", "polygon": "150,0,255,0,255,29,162,29"}.get(given_as, area)
    if given_as in ("mask", "layer"):
        area, paint = str(tmp_path / "mask.png"), with_block(np.zeros((192, 256), np.uint8), CLOCK)
        Image.fromarray(paint if given_as == "mask" else np.dstack([paint * 0, paint])).save(area)
    frames = [YARD, with_block(YARD, CLOCK), with_block(YARD, beside)]
    ticking, visited = run(write_stills(tmp_path / "stills", frames), ignore=[area], tiles=tiles)
    assert not ticking["changed"]
    assert [change["box"] for change in visited["changes"]] == [pytest.approx(beside, abs=10)]


def photograph():
    return read_image(next(iter(example_pairs().values()))[0])


@pytest.mark.parametrize(
    ("alter", "code"),
    [
        (lambda pixels: pixels.mean(axis=2, keepdims=True).repeat(3, axis=2), "infrared_on"),
        (lambda pixels: pixels.mean(axis=2, keepdims=True) * [1, 0.8, 1.1], "infrared_on"),
        (lambda pixels: np.asarray(Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(60))), "view_lost"),
        (lambda pixels: np.roll(pixels, (60, 90), (0, 1)), "view_changed"),
        (lambda pixels: pixels * 0.45, "lighting"),
        (lambda pixels: pixels * 0.85, None),
        (lambda pixels: np.roll(pixels, 2, 1), None),
        (lambda pixels: with_block(pixels, (0, 0, pixels.shape[1] // 3, pixels.shape[0])), None),
    ],
)
def test_changes_of_the_whole_scene_are_told_from_changes_in_it(alter, code):
    pictures = [Image.fromarray(pixels.clip(0, 255).astype(np.uint8)) for pixels in (photograph(), alter(photograph()))]
    assert scene_change(*(FrameStatistics.of(picture, None) for picture in pictures)) == code


def test_what_cannot_be_watched_is_refused_with_the_cause(tmp_path):
    video = write_video(tmp_path / "yard.mp4", [YARD] * 3)
    (tmp_path / "notes.mp4").write_text("not a video")
    Image.new("L", (100, 300), 255).save(tmp_path / "tall.png")
    Image.fromarray(with_block(YARD, CLOCK)).save(tmp_path / "painted.png")
    for footage, options, cause in [
        (tmp_path / "notes.mp4", {}, "cannot be opened"),
        (video, {"every": 60}, "gives one sample"),
        (video, {"every": float("nan")}, "takes a number of seconds"),
        (video, {"ignore": ["300,0,400,50"]}, "outside the 256×192 picture"),
        (video, {"ignore": ["0,0,256,192"]}, "covers the whole picture"),
        (video, {"ignore": [str(tmp_path / "tall.png")]}, "not the shape"),
        (video, {"ignore": [str(tmp_path / "painted.png")]}, "still shows a picture"),
        (video, {"ignore": ["0,0,1.01,0.99"]}, "covers one pixel"),
        (video, {"ignore": ["0,0,50,0,50"]}, "neither a box"),
        (video, {"zones": ["0,0,50,0,50,50"]}, "has no name"),
        (video, {"zones": ["gate=0,0,5,5,9,9"]}, "on one line"),
        (video, {"zones": ["gate=300,0,400,0,400,50"]}, "--zone gate lies outside"),
        (video, {"dwell": float("inf")}, "takes a number of seconds"),
        (tmp_path / "gone.mp4", {}, "does not exist"),
        (video, {"baseline": tmp_path / "gone.png"}, "does not exist"),
    ]:
        with pytest.raises(TabcapError, match=cause):
            run(footage, **options)
    assert not (tmp_path / "out").exists()


def every(minutes, start, count=6):
    return [datetime.fromisoformat(start) + timedelta(minutes=minutes * index) for index in range(count)]


AUTUMN = every(16, "2025-10-26 02:20+02:00", 3) + every(16, "2025-10-26 02:08+01:00", 3)
MORNING, MONTHS_END = every(16, "2025-03-01 06:00"), every(16, "2025-01-31 23:30")
WRAPPED, COUNTED = [f"IMG_{n % 10000:04}" for n in range(9997, 10003)], [f"IMG_{n:04}" for n in range(6)]


def write_arrival(folder, names, taken=(), saved=()):
    folder.mkdir()
    for index, (name, pixels) in enumerate(zip(names, ARRIVAL, strict=True)):
        exif, path = Image.Exif(), folder / f"{name}.jpg"
        if taken:
            details = exif.get_ifd(ExifTags.IFD.Exif)
            details[ExifTags.Base.DateTimeOriginal] = f"{taken[index]:%Y:%m:%d %H:%M:%S}"
            details[ExifTags.Base.OffsetTimeOriginal] = taken[index].isoformat()[19:]
        Image.fromarray(pixels).save(path, exif=exif)
        os.utime(path, (saved[index].timestamp() if saved else 1e9,) * 2)
    return folder


def named(times, pattern="gate_%Y%m%d_%H%M%S"):
    return [time.strftime(pattern) for time in times]


@pytest.mark.parametrize(
    ("names", "taken", "saved", "warning"),
    [
        (WRAPPED, MORNING, (), None),
        (WRAPPED, (), MORNING, "the dates are used"),
        (COUNTED, (), MORNING, None),
        (COUNTED, AUTUMN, (), None),
        (named(AUTUMN), (), AUTUMN, "changes by an hour"),
        (named(MONTHS_END, "gate_%d-%m-%Y_%H-%M-%S"), (), (), None),
        (named(MONTHS_END, "%m%d%Y %I.%M.%S %p"), (), (), None),
        (named(MORNING, "%d.%m.%Y %H.%M"), (), (), "could begin with the day or with the month"),
        ([f"gate-{time.timestamp() + 0.41:.6f}-k3v{6 - at}xq" for at, time in enumerate(MORNING)], (), (), None),
        (named(MORNING[::-1]), [time.replace(tzinfo=UTC) for time in MORNING], (), "the EXIF data are used"),
    ],
)
def test_stills_are_ordered_and_timed_by_the_most_trustworthy_clock(tmp_path, names, taken, saved, warning):
    warnings = summary(write_arrival(tmp_path / "stills", names, taken, saved)).warnings
    assert events(tmp_path, "event", "start") == [("left", 3 * 16 * 60)]
    assert [warning in one for one in warnings] == [True] * bool(warning)


def test_a_counter_that_wraps_is_followed_even_without_times(tmp_path):
    wraps, untimed = summary(write_arrival(tmp_path / "stills", WRAPPED)).warnings
    assert (events(tmp_path, "first"), "start again" in wraps, untimed) == ([("IMG_0000.jpg",)], True, NO_TIMES)


def test_a_nas_own_folders_are_not_footage(tmp_path):
    folder = write_arrival(tmp_path / "stills", named(MORNING))
    for hidden in ("@eaDir/gate.jpg", "#recycle", "@Recycle/old", "$RECYCLE.BIN"):
        (folder / hidden).mkdir(parents=True)
        Image.fromarray(VISITED).save(folder / hidden / "THUMB.jpg")
    assert [row["status"] for row in run(folder)] == ["unchanged"] * 2 + ["changed"] + ["unchanged"] * 2


@pytest.mark.parametrize("pattern", ["{}_%Y%m%d_%H%M%S.png", "%Y%m%d_%H%M%S_{}.png", "{}_%M.png"])
def test_two_cameras_in_one_folder_are_noticed(tmp_path, pattern):
    names = [*named(MORNING[:3], pattern.format("cam1")), *named(MORNING[:3], pattern.format("cam2"))]
    with pytest.raises(TabcapError, match="mixes two cameras"):
        run(write_stills(tmp_path / "stills", [ground(192, 256)] * 3 + [ground(192, 256, seed=1)] * 3, names))


def test_deep_stills_share_one_stretch(tmp_path):
    counts = [29000 + 2 * pixels[..., 0].astype(np.uint16) for pixels in ARRIVAL]
    run(write_stills(tmp_path / "stills", counts))
    assert events(tmp_path, "first", "box") == [("still3.png", pytest.approx(VISITOR, abs=5))]


def test_pixels_that_are_not_square_are_shown_as_a_player_shows_them(tmp_path):
    samples = run(encode(tmp_path / "gate.mp4", [pixels[:, ::2] for pixels in ARRIVAL], "mp4", aspect=2))
    assert (samples[0]["size"], events(tmp_path, "box")) == ([256, 192], [(pytest.approx(VISITOR, abs=5),)])


def test_cover_art_ahead_of_the_track_is_passed_over(tmp_path):
    def atom(kind, *parts):
        return struct.pack(">I4s", 8 + sum(map(len, parts)), kind) + b"".join(parts)

    movie, cover = encode(tmp_path / "gate.mp4", ARRIVAL, "mp4").read_bytes(), io.BytesIO()
    Image.fromarray(YARD).save(cover, "JPEG")
    art = atom(b"ilst", atom(b"covr", atom(b"data", struct.pack(">II", 13, 0), cover.getvalue())))
    tags = atom(b"udta", atom(b"meta", bytes(4), atom(b"hdlr", bytes(8), b"mdirappl", bytes(9)), art))
    index, track = movie.rindex(b"moov") - 4, movie.rindex(b"trak") - 4
    (tmp_path / "gate.mp4").write_bytes(movie[:index] + atom(b"moov", movie[index + 8 : track], tags, movie[track:]))
    assert (len(run(tmp_path / "gate.mp4")), events(tmp_path, "start")) == (5, [(3,)])


def test_a_bare_stream_that_states_no_rate_says_so_and_takes_one(tmp_path):
    video = encode(tmp_path / "gate.mjpeg", ARRIVAL, "mjpeg", "mjpeg")
    assert ["--fps" in warning for warning in warnings_of(video)] == [True]
    assert (warnings_of(video, fps=5, overwrite=True), events(tmp_path, "start")) == ([], [(3,)])


def test_a_bare_stream_that_states_its_rate_needs_none(tmp_path):
    assert warnings_of(encode(tmp_path / "gate.h264", ARRIVAL, "h264")) == []
    ((start, clip),) = events(tmp_path, "start", "clip")
    with av.open(str(tmp_path / "out" / clip)) as container:
        assert (start, container.duration / av.time_base) == (3, pytest.approx(6, abs=0.3))


def test_a_transport_stream_that_ends_inside_a_packet_is_cut_short(tmp_path):
    video = encode(tmp_path / "gate.ts", ARRIVAL, "mpegts")
    assert "error" not in [row["status"] for row in run(video)]
    video.write_bytes(video.read_bytes()[:-600])
    assert "cut short" in run(video)[-1]["error"]["message"]


def test_videos_without_times_in_their_names_go_by_their_creation_times(tmp_path):
    paths = [
        encode(tmp_path / name, frames, "mp4", creation_time=f"2026-12-25T22:00:0{second}Z")
        for name, frames, second in (("a.mp4", ARRIVAL[3:], 3), ("b.mp4", ARRIVAL[:3], 0))
    ]
    run(paths)
    assert events(tmp_path, "object", "start_timestamp") == [("box", "2026-12-25T22:00:03+00:00")]
