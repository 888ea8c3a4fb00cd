import re
import shutil
from datetime import datetime

import av
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageFilter

from difference import DifferenceCaptioner, ground, with_block
from jobs import rows, table, write_stills, write_video
from tabcap import TabcapError
from tabcap.bundled import example_pairs
from tabcap.images import read_image
from tabcap_clients.jobs.cameras import CameraSource
from tabcap_clients.jobs.cameras.events import find_events
from tabcap_clients.jobs.cameras.scene_change import Glance, scene_change
from tabcap_clients.jobs.job import run_job

YARD = ground(192, 256)
VISITOR, CLOCK = (32, 96, 64, 144), (163, 5, 251, 29)
VISITED = with_block(YARD, VISITOR)


def watch(footage, captioner=None, **options):
    captioner, out = captioner or DifferenceCaptioner(heedless=True), footage.parent / "out"
    run_job(CameraSource(footage, captioner.info(), **options), captioner, out)
    return rows(out)


def events(folder, *fields):
    return [tuple(event[name] for name in fields) for event in rows(folder / "out", "events.jsonl")]


def test_against_the_previous_sample_a_visit_is_an_arrival_and_a_departure(tmp_path):
    watch(write_video(tmp_path / "12:00.mp4", [YARD] * 2 + [VISITED] * 3 + [YARD] * 2), start=datetime(2025, 3, 1, 12))
    assert events(tmp_path, "label", "start_timestamp") == [
        ("an object has appeared", "2025-03-01T12:00:02"),
        ("an object has disappeared", "2025-03-01T12:00:05"),
    ]


def test_against_a_baseline_each_visit_is_one_event_with_a_start_and_an_end(tmp_path):
    Image.fromarray(YARD).resize((512, 384)).save(tmp_path / "empty.png")
    frames = [YARD, VISITED, with_block(YARD, (192, 96, 224, 144)), VISITED, YARD, VISITED]
    samples = watch(write_video(tmp_path / "yard.mp4", frames), baseline=tmp_path / "empty.png")
    assert events(tmp_path, "start", "end", "samples") == [(1, 3, 3), (5, 5, 1)]
    assert samples[1]["changes"][0]["box"] == list(VISITOR)
    assert [(row["start"], row["end"]) for row in table(tmp_path / "out", "events.csv")] == [
        ("1.0", "3.0"),
        ("5.0", "5.0"),
    ]


def test_a_walk_through_the_view_is_one_event_and_a_vehicle_after_it_is_another():
    captions = [
        "a person has appeared on the left",
        "people have moved in the centre",
        "a person has disappeared at the bottom",
        "a vehicle has appeared on the right",
    ]
    samples = [
        {"id": text, "status": "changed", "changed": True, "score": 1, "caption": text, "changes": []}
        for text in captions
    ]
    assert [event.label for event in find_events(samples)] == [
        "a person has appeared, moved and disappeared",
        "a vehicle has appeared",
    ]


def test_samples_follow_the_real_timestamps_of_a_variable_frame_rate(tmp_path):
    times = [5000, 5100, 5200, 7100, 7200, 14000, 14500, 15000]
    samples = watch(write_video(tmp_path / "uneven.mkv", [YARD] * 8, times), every=2)
    assert [sample["time"] for sample in samples] == [2.1, 9, 10]


def test_a_stretch_without_frames_earns_a_warning(tmp_path):
    captioner, times = DifferenceCaptioner(), [*range(0, 3000, 100), *range(9000, 12000, 100)]
    video = write_video(tmp_path / "gap.mp4", [YARD] * 60, times)
    Image.fromarray(YARD).resize((256, 256)).save(tmp_path / "square.png")
    source = CameraSource(video, captioner.info(), baseline=tmp_path / "square.png")
    stretched, gap = run_job(source, captioner, tmp_path / "out").warnings
    assert stretched.startswith("the baseline is 256×256 and the footage 256×192")
    assert re.fullmatch(r"the video has no pictures from 0:00:03\S* to 0:00:09", gap)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_a_rotation_flag_is_honoured(tmp_path, quarter_turns):
    stored = [np.rot90(frame, -quarter_turns) for frame in (YARD, VISITED)]
    (sample,) = watch(write_video(tmp_path / "phone.mp4", stored, rotation=90 * quarter_turns))
    assert (sample["size"], sample["changes"][0]["box"]) == ([256, 192], list(VISITOR))


@pytest.mark.parametrize(("name", "codec"), [("yard.mp4", "libx264"), ("yard.avi", "mpeg4")])
def test_a_damaged_frame_is_reported_and_its_smear_is_no_change(tmp_path, name, codec):
    path = write_video(tmp_path / name, [YARD] * 15, codec=codec)
    with av.open(str(path)) as container:
        key = [packet for packet in container.demux() if packet.is_keyframe][1]
        position, size = key.pos, key.size
    with path.open("r+b") as file:
        file.seek(position + size // 3)
        file.write(np.random.default_rng(0).bytes(size // 3))
    samples = watch(path)
    (damage,) = [sample for sample in samples if "error" in sample]
    assert (damage["error"]["code"], damage["time"] <= 5, damage["until"]) == ("damaged_frame", True, 10)
    assert (samples[-1]["time"], events(tmp_path)) == (14, [])


@pytest.mark.parametrize(("name", "sound"), [("cut.avi", False), ("cut.mkv", False), ("cut.mkv", True)])
def test_a_video_that_is_cut_short_says_so(tmp_path, name, sound):
    path = write_video(tmp_path / name, [YARD] * 20, codec="mpeg4", group=1, sound=sound)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    *whole, last = watch(path)
    assert "to 0:00:20: the file is cut short" in last["error"]["message"]
    assert [sample["status"] for sample in whole[:6]] == ["unchanged"] * 6


def test_an_excerpt_that_starts_between_key_frames_keeps_its_times(tmp_path):
    path = write_video(tmp_path / "excerpt.ts", [YARD] * 60, range(0, 6000, 100), group=30)
    with av.open(str(path)) as container:
        second = [packet.pos for packet in container.demux()][1]
    stream = path.read_bytes()
    path.write_bytes(stream[: 3 * 188] + stream[second:])  # three packets of tables, and no first key frame
    samples = watch(path)
    assert [sample["status"] for sample in samples] == ["unchanged"] * 3
    assert 2.5 < samples[0]["before_time"] < 3  # the key frame was at 3 s, and a few frames are gone


def test_stills_go_in_natural_order_and_a_broken_one_is_stepped_over(tmp_path):
    folder = write_stills(tmp_path / "stills", [YARD, YARD, VISITED], ["s1.png", "s2.png", "s10.png"])
    (folder / "s9.png").write_bytes(b"not a picture")
    assert [(sample["id"], sample.get("before"), sample["status"]) for sample in watch(folder)] == [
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
    samples = watch(tmp_path / "stills", every=120)
    assert [sample["timestamp"] for sample in samples] == ["2025-03-01T22:02:00", "2025-03-01T22:07:00"]


def test_a_mask_and_a_report_inside_the_folder_are_not_stills(tmp_path):
    folder, captioner = write_stills(tmp_path / "stills", [YARD, VISITED]), DifferenceCaptioner()
    Image.fromarray(with_block(YARD * 0, CLOCK)).save(folder / "mask.png")
    for _ in range(2):
        run_job(CameraSource(folder, captioner.info(), ignore=[str(folder / "mask.png")]), captioner, folder / "out")
    assert [sample["id"] for sample in rows(folder / "out")] == ["still1.png"]


def test_a_folder_that_has_grown_costs_only_its_new_stills(tmp_path):
    folder, captioner = write_stills(tmp_path / "stills", [YARD, VISITED, VISITED]), DifferenceCaptioner()
    watch(folder)
    Image.fromarray(YARD).save(folder / "still3.png")
    assert (len(watch(folder, captioner)), captioner.calls) == (3, 1)


@pytest.mark.parametrize("tiles", [1, 2])
@pytest.mark.parametrize("given_as", ["box", "mask", "layer"])
def test_an_ignored_area_is_silent_and_its_neighbour_is_not(tmp_path, given_as, tiles):
    beside, area = (176, 30, 224, 48), ",".join(map(str, CLOCK))
    if given_as != "box":
        area, paint = str(tmp_path / "mask.png"), with_block(np.zeros((192, 256), np.uint8), CLOCK)
        Image.fromarray(paint if given_as == "mask" else np.dstack([paint * 0, paint])).save(area)
    frames = [YARD, with_block(YARD, CLOCK), with_block(YARD, beside)]
    ticking, visited = watch(write_stills(tmp_path / "stills", frames), ignore=[area], tiles=tiles)
    assert not ticking["changed"]
    assert [change["box"] for change in visited["changes"]] == [pytest.approx(beside, abs=10)]


def test_tiles_find_a_small_thing_that_the_whole_view_misses_and_report_it_once(tmp_path):
    small = (126, 94, 130, 98)
    folder = write_stills(tmp_path / "stills", [YARD, with_block(YARD, small)])
    assert not watch(folder)[0]["changed"]
    shutil.rmtree(tmp_path / "out")
    assert [change["box"] for change in watch(folder, tiles=4)[0]["changes"]] == [pytest.approx(small, abs=5)]


def test_a_frame_in_two_pairs_is_sent_as_the_same_pixels(tmp_path):
    sent = []

    class Recording(DifferenceCaptioner):
        def caption(self, before, after, **options):
            sent.extend([before.tobytes(), after.tobytes()])
            return super().caption(before, after, **options)

    watch(write_stills(tmp_path / "stills", [ground(192, 256, seed) for seed in range(4)]), Recording())
    assert (len(sent), len(set(sent))) == (6, 4)


def test_a_covered_lens_is_one_flagged_event_for_as_long_as_it_lasts(tmp_path):
    dark = np.random.default_rng(0).integers(4, 12, (3, 192, 256, 3), dtype=np.uint8)
    samples = watch(write_video(tmp_path / "yard.mp4", [YARD, YARD, *dark, YARD, YARD]))
    assert events(tmp_path, "kind", "start", "end") == [("view_lost", 2, 4), ("view_restored", 5, 5)]
    assert [sample["status"] for sample in samples] == ["unchanged", *["scene_change"] * 4, "unchanged"]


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
    assert scene_change(*(Glance.at(picture, None) for picture in pictures)) == code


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
        (video, {"baseline": tmp_path / "gone.png"}, "does not exist"),
    ]:
        with pytest.raises(TabcapError, match=cause):
            watch(footage, **options)
    assert not (tmp_path / "out").exists()


def test_pruning_a_folder_of_stills_does_not_erase_its_events(tmp_path):
    folder = write_stills(tmp_path / "stills", [YARD, VISITED, VISITED])
    watch(folder)
    (folder / "still0.png").unlink()
    with pytest.raises(TabcapError, match=r"first picture was .still0\.png"):
        watch(folder)
    assert events(tmp_path, "label") == [("an object has appeared",)]
