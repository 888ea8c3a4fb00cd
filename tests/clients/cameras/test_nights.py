"""Many files, and jobs that are carried on."""

import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from difference import DifferenceCaptioner, ground
from footage import YARD, bag, events, run, scene, stage, summary, walk
from jobs import rows, write_stills, write_video
from tabcap import ServiceError, TabcapError
from tabcap_clients.jobs.cameras import engine

NIGHT = stage(40, (3, [bag()] * 27), (12, walk(20)))


def record(folder, frames, *names):
    folder.mkdir(exist_ok=True)
    length = len(frames) // len(names)
    return [write_video(folder / name, frames[at * length : (at + 1) * length]) for at, name in enumerate(names)]


def told(folder):
    return events(folder, "id", "event", "start", "end", "box", "follows")


def test_recordings_go_in_time_order_and_a_bag_taken_in_the_gap_is_reported(tmp_path):
    names = ["gate_31-12-2026_23-59-50.mp4", "gate_01-01-2027_00-00-00.mp4", "gate_01-01-2027_06-00-10.mp4"]
    record(tmp_path / "night", stage(30, (6, [bag()] * 14)), *names)
    done = summary(tmp_path / "night", dwell=10)
    assert events(tmp_path, "kind", "event", "start_timestamp", "end_timestamp", "camera") == [
        ("change", "left", "2026-12-31T23:59:56+00:00", "2027-01-01T00:00:09+00:00", "gate"),
        ("gap", None, "2027-01-01T00:00:10+00:00", "2027-01-01T06:00:10+00:00", "gate"),
        ("change", "removed", "2027-01-01T06:00:10+00:00", "2027-01-01T06:00:10+00:00", "gate"),
    ]
    assert done.headline == "2 events in 0:00:29 of footage, with a gap of 6:00:00"


def test_missing_hours_among_stills_are_a_gap(tmp_path):
    names = [f"20250301_{time}.png" for time in ("000000", "000001", "060000", "060001")]
    assert "with a gap of 5:59:59" in summary(write_stills(tmp_path / "stills", [YARD] * 4, names)).headline
    assert events(tmp_path, "kind", "start", "end") == [("gap", 1, 21600)]


@pytest.mark.parametrize("dated", [True, False])
def test_new_files_extend_a_job_whose_old_ones_are_deleted_as_if_it_had_seen_them_all_at_once(tmp_path, dated):
    names = [f"gate_20261225_2200{at}0.mp4" if dated else f"part{at + 8}.mp4" for at in range(4)]
    paths = record(tmp_path / "all", NIGHT, *names)
    (whole := tmp_path / "whole").mkdir()
    run(tmp_path / "all", dwell=10, out=whole / "out")
    assert [one[1] for one in told(whole)] == ["left", "passed", "removed"]
    for path in paths:
        shutil.rmtree(tmp_path / "inbox", ignore_errors=True)
        (tmp_path / "inbox").mkdir()
        shutil.copy(path, tmp_path / "inbox")
        samples = run(tmp_path / "inbox", dwell=10)
    assert (told(tmp_path), len(samples)) == (told(whole), 39)
    assert all((tmp_path / "out" / name).exists() for names in events(tmp_path, "clip", "picture") for name in names)


def test_a_start_with_an_offset_can_be_added_later(tmp_path):
    video, captioner = write_video(tmp_path / "yard.mp4", NIGHT[:12]), DifferenceCaptioner()
    run(video, dwell=5)
    samples = run(video, captioner, dwell=5, start=datetime.fromisoformat("2026-12-25T22:00+01:00"))
    assert (samples[0]["timestamp"], captioner.calls) == ("2026-12-25T22:00:01+01:00", 0)
    assert events(tmp_path, "start_timestamp") == [("2026-12-25T22:00:03+01:00",)]


def test_a_job_that_is_stopped_carries_on_to_the_same_events(tmp_path, monkeypatch):
    class Failing(DifferenceCaptioner):
        def caption(self, *pair, **options):
            if self.calls >= 9:
                raise ServiceError("the server is gone")
            return super().caption(*pair, **options)

    monkeypatch.setattr(engine, "COMMIT_SECONDS", 0)
    video, first, rest = write_video(tmp_path / "yard.mp4", NIGHT), DifferenceCaptioner(), DifferenceCaptioner()
    run(video, first, dwell=10, out=tmp_path / "whole/out")
    with pytest.raises(ServiceError, match="run the same command again"):
        run(video, Failing(), dwell=10)
    assert len(run(video, rest, dwell=10)) == 39
    assert (told(tmp_path), rest.calls) == (told(tmp_path / "whole"), first.calls - 9)


def test_a_recording_that_has_grown_is_carried_on_and_one_that_was_replaced_is_read_afresh(tmp_path):
    whole = write_video(tmp_path / "whole.ts", NIGHT, codec="mpeg2video", group=1).read_bytes()
    (video := tmp_path / "yard.ts").write_bytes(whole[: len(whole) // 2 + 1])
    assert run(video, dwell=10)[-1]["status"] == "error"
    video.write_bytes(whole)
    assert (summary(video, dwell=10).reused > 10, [one[1] for one in told(tmp_path)]) == (
        True,
        ["left", "passed", "removed"],
    )
    assert [row["time"] for row in rows(tmp_path / "out")] == list(range(1, 40))
    write_video(video, [YARD] * 45, codec="mpeg2video", group=1)
    assert (len(run(video, dwell=10)), told(tmp_path)) == (44, [])


def test_a_recording_that_cannot_be_opened_is_one_failure_that_is_remembered(tmp_path):
    paths = record(tmp_path / "night", [YARD] * 30, *(f"gate_20261225_2200{at}0.mp4" for at in range(3)))
    paths[1].write_bytes(b"the power failed")
    for _ in range(2):
        failed = [(row["id"], row["time"]) for row in run(tmp_path / "night") if "error" in row]
        assert failed == [(paths[1].name, 10)]


def test_a_folder_of_stills_costs_only_its_new_ones_and_pruning_it_erases_nothing(tmp_path):
    folder, captioner = write_stills(tmp_path / "stills", [YARD, *[scene(bag())] * 5]), DifferenceCaptioner()
    run(folder, dwell=3)
    for index in range(5):
        (folder / f"still{index}.png").unlink()
    for index in (6, 7):
        Image.fromarray(YARD).save(folder / f"still{index}.png")
    assert (len(run(folder, captioner, dwell=3)), captioner.calls) == (7, 1)
    assert events(tmp_path, "event", "start", "first") == [
        ("left", None, "still1.png"),
        ("removed", None, "still7.png"),
    ]


def test_a_still_that_comes_late_is_fitted_in(tmp_path):
    names = [f"20250301_06{minute:02}00.png" for minute in range(4)]
    folder = write_stills(tmp_path / "stills", [YARD] * 3, names[:1] + names[2:])
    run(folder)
    Image.fromarray(scene(bag())).save(folder / names[1])
    assert [row["id"] for row in run(folder)] == names[1:]
    assert events(tmp_path, "event", "start") == [("passed", 60)]


def test_other_footage_is_refused_and_the_results_are_kept(tmp_path):
    run(write_video(tmp_path / "yard.mp4", NIGHT[:10]), dwell=5)
    kept = (tmp_path / "out/results.jsonl").read_bytes()
    for other in (write_video(tmp_path / "zoo.mp4", NIGHT[:4]), write_stills(tmp_path / "stills", NIGHT[:4])):
        with pytest.raises(TabcapError, match="results from other footage"):
            run(other, every=1)
    assert (tmp_path / "out/results.jsonl").read_bytes() == kept


def test_a_closer_look_that_fails_stops_the_job_and_loses_nothing(tmp_path):
    class FailingUpClose(DifferenceCaptioner):
        def caption(self, before, after, **options):
            if after.shape != YARD.shape:
                raise ServiceError("the server is gone")
            return super().caption(before, after, **options)

    video = write_video(tmp_path / "yard.mp4", stage(10, (2, [bag((126, 94, 132, 100))] * 8)))
    with pytest.raises(ServiceError):
        run(video, FailingUpClose(), dwell=5)
    run(video, dwell=5)
    assert events(tmp_path, "event", "start") == [("left", 2)]


def test_an_id_stays_with_its_event_under_other_options_and_after_overwriting(tmp_path):
    video, known = write_video(tmp_path / "yard.mp4", stage(26, (2, [bag()] * 10), (12, walk(20)))), {}
    for options in (
        {"dwell": 5},
        {"dwell": 30},
        {"dwell": 5, "only": ["person"], "zones": ["path=0,60,256,100"]},
        {"dwell": 5, "overwrite": True},
    ):
        run(video, **options)
        for id, *event in events(tmp_path, "id", "event", "category", "start"):
            assert known.setdefault(id, event) == event
    assert sorted(event[0] for event in known.values()) == ["left", "passed", "passed", "removed"]
    run(write_video(video, [255 - one for one in stage(3)] + stage(26, (2, [bag()] * 10))[3:]), dwell=5, overwrite=True)
    assert not known.keys() & {id for (id,) in events(tmp_path, "id")}


def test_a_new_model_carries_the_job_on_and_each_row_names_its_own(tmp_path):
    paths = record(tmp_path / "night", NIGHT, "gate_20261225_220000.mp4", "gate_20261225_220020.mp4")
    run(paths[:1], dwell=10, out=tmp_path / "out")
    samples = run(paths, DifferenceCaptioner(version=2), dwell=10, out=tmp_path / "out")
    assert [row["model"]["version"] for row in samples] == [1] * 19 + [2] * 20
    assert events(tmp_path, "event", "follows") == [("left", None), ("passed", None), ("removed", told(tmp_path)[0][0])]


def test_lost_files_come_back_and_only_the_owner_can_read_them(tmp_path):
    video, out = write_video(tmp_path / "yard.mp4", NIGHT[:12]), tmp_path / "out"
    run(video, dwell=5)
    written = {name: (out / name).read_bytes() for name in ("events.jsonl", "events.csv", "results.jsonl", "run.json")}
    for name in written:
        (out / name).write_bytes(b"")
    assert summary(video, dwell=5).reused == 11
    assert ({name: (out / name).read_bytes() for name in written}, out.stat().st_mode & 0o777) == (written, 0o700)


HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("footage", "lost"), [("stills", None), ("stills", "events.jsonl"), ("yard.mp4", None), ("yard.mp4", "run.json")]
)
def test_a_folder_of_9af1271_keeps_its_rows_and_events_and_takes_new_footage(tmp_path, footage, lost):
    """Made by that release from six frames, with a block in the third and fourth, and its difference captioner."""
    shutil.copytree(HERE / "9af1271", tmp_path, dirs_exist_ok=True)
    (tmp_path / f"{Path(footage).stem}-out").rename(out := tmp_path / "out")
    old_rows, old_events = rows(out), rows(out, "events.jsonl")
    if lost:
        (out / lost).write_bytes(b"")
    captioner = DifferenceCaptioner(plain=True)
    samples = run(tmp_path / footage, captioner)
    assert captioner.calls == 0
    for old, new in zip(old_rows, samples, strict=True):
        assert all(new[name] == old[name] for name in old.keys() - {"changes", "timestamp"})
    fields = ["id", "start", "end", "first", "caption"]
    assert events(tmp_path, *fields) == [tuple(event[name] for name in fields) for event in old_events]

    empty = Image.open(tmp_path / "stills/gate_20250301_060000.png")
    frames = [scene(bag((8, 8, 24, 24)), on=np.asarray(empty))] * 8
    if footage == "stills":
        for second, frame in enumerate(frames, 6):
            Image.fromarray(frame).save(tmp_path / f"stills/gate_20250301_0600{second:02}.png")
    paths = [tmp_path / footage] + [write_video(tmp_path / "yard2.mp4", frames)] * (footage != "stills")
    assert len(run(paths, captioner, dwell=5)) == 13
    assert events(tmp_path, "id", "event", "start") == [
        ("event-1", None, 2),
        ("event-2", None, 4),
        ("event-3", "left", 6),
    ]
    assert all((out / name).exists() for row in old_rows for name in row.get("pictures", ()))


@pytest.mark.parametrize("lost", [None, "run.json", ".camera-state/state.json"])
def test_a_folder_of_8a23236_keeps_its_events_and_knows_what_was_resting(tmp_path, lost):
    """Made by that release from 14 frames, in which someone passes and a suitcase is left."""
    shutil.copytree(HERE / "8a23236/camera", out := tmp_path / "out")
    (inbox := tmp_path / "inbox").mkdir()
    shutil.copy(HERE / "8a23236/gate_20250301_060000.mp4", inbox)
    if lost:
        (out / lost).write_bytes(b"")
    empty = ground(48, 64) // 2 + 20
    write_video(inbox / "gate_20250301_060014.mp4", [scene(bag((24, 24, 36, 36)), on=empty)] * 3 + [empty] * 5)
    assert summary(inbox, dwell=3).reused == 13
    follows = None if lost == ".camera-state/state.json" else "event-2"
    assert events(tmp_path, "id", "event", "start", "follows") == [
        ("event-1", "passed", 1, None),
        ("event-2", "left", 8, None),
        ("event-3", "removed", 17, follows),
    ]
