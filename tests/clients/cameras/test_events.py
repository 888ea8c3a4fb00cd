"""What an operator is told of staged scenes, whose truth is in the script."""

import random
from datetime import datetime

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from difference import LEVEL, DifferenceCaptioner, ground, with_block
from footage import BAG, CAR, DARK, PERSON, SPOT, YARD, bag, car, events, person, run, scene, stage, walk
from jobs import rows, table, write_stills, write_video
from tabcap import InputError
from tabcap_clients.jobs.boxes import share_inside
from tabcap_clients.jobs.cameras.events import Event
from tabcap_clients.jobs.cameras.options import CameraOptions
from tabcap_clients.jobs.cameras.source import CameraSource
from tabcap_clients.jobs.findings import Findings
from tabcap_clients.jobs.folder import open_folder
from tabcap_clients.jobs.job import stream_job
from tabcap_clients.jobs.publishing import publisher_for
from tabcap_clients.jobs.tiling import merge_changes
from tabcap_clients.review.deciding import Order, decide


def film(folder, frames, captioner=None, **options):
    return run(write_video(folder / "yard.mp4", frames), captioner, **options)


def test_a_bag_that_is_put_down_is_left_once_whoever_walks_in_front_and_is_then_removed(tmp_path):
    frames = stage(50, (6, [bag()] * 34), (2, walk()), (18, walk()), (36, walk()))
    film(tmp_path, frames, dwell=10, start=datetime(2025, 3, 1, 12))
    told = rows(tmp_path / "out", "events.jsonl")
    assert [(one["event"], one["object"]) for one in told] == [
        ("passed", "person"),
        ("left", "suitcase"),
        ("passed", "person"),
        ("passed", "person"),
        ("removed", "suitcase"),
    ]
    left, removed = told[1], told[4]
    assert (left["start"], removed["start"]) == pytest.approx((7, 40), abs=1)  # its owner hides it at first
    assert (left["box"], removed["box"]) == (pytest.approx(SPOT, abs=5), pytest.approx(SPOT, abs=5))
    assert (left["label"], removed["label"]) == ("a suitcase has been left", "a suitcase has been removed")
    assert (removed["follows"], left["end"], left["category"]) == (left["id"], 39, "item")
    assert removed["start_timestamp"] == f"2025-03-01T12:00:{removed['start']:02.0f}+00:00"
    assert [row["event"] for row in table(tmp_path / "out", "events.csv")] == [one["event"] for one in told]


def test_a_car_is_one_parked_and_one_departed_whatever_passes_in_between(tmp_path):
    parks = [car(x) for x in (-20, 40, 80, *[96] * 36, 120, 170, 230)]
    passes = [car(x, 48) for x in range(-30, 250, 70)]
    film(tmp_path, stage(52, (2, parks), (12, passes), (22, passes), (31, passes)), dwell=10)
    told = events(tmp_path, "event", "start", "id", "follows")
    assert [one[0] for one in told] == ["parked", "passed", "passed", "passed", "departed"]
    assert (told[0][1], told[4][1], told[4][3]) == (pytest.approx(5, abs=1), pytest.approx(42, abs=1), told[0][2])


def test_a_car_that_stops_for_less_than_the_dwell_has_passed(tmp_path):
    film(tmp_path, stage(24, (2, [car(x) for x in (-20, 40, *[96] * 8, 130, 180, 230)])), dwell=10)
    assert events(tmp_path, "event", "start", "end") == [("passed", 2, 14)]


def test_who_left_and_who_took_a_bag_are_named_and_shown_in_real_frames(tmp_path):
    frames = stage(30, (7, [bag()] * 16), (2, walk()), (11, walk(10)), (18, walk()))
    film(tmp_path, frames, dwell=5)
    told = {(one["event"], one["start"]): one for one in rows(tmp_path / "out", "events.jsonl")}
    left, removed = (one for (event, _), one in told.items() if event != "passed")
    assert (left["by"], removed["by"]) == (told["passed", 2]["id"], told["passed", 18]["id"])
    for event, colours in ((left, [YARD[144, 124], PERSON, BAG]), (removed, [BAG, PERSON, YARD[144, 124]])):
        assert [frame["role"] for frame in event["frames"]] == ["before", "during", "after"]
        for frame, colour in zip(event["frames"], colours, strict=True):
            picture = np.asarray(Image.open(tmp_path / "out" / frame["picture"]), int)
            x0, y0, x1, y1 = frame["box"] or SPOT
            assert np.abs(picture - frames[round(frame["time"])]).mean() < 4
            assert picture[(y0 + y1) // 2, (x0 + x1) // 2] == pytest.approx(colour, abs=30)


def test_a_bag_that_still_lies_there_when_the_footage_ends_has_not_passed(tmp_path):
    film(tmp_path, stage(8, (2, [bag()] * 6)))
    assert events(tmp_path, "event", "ongoing", "label") == [
        ("left", True, "a suitcase is still there at the end of the footage")
    ]


def test_what_was_resting_is_remembered_while_the_view_is_blocked(tmp_path):
    film(
        tmp_path,
        stage(9, (2, [bag()] * 7)) + [ground(192, 256, seed=5)] * 14 + [scene(bag())] * 2 + [YARD] * 3,
        dwell=5,
    )
    assert events(tmp_path, "kind", "event", "start", "follows") == [
        ("change", "left", 2, None),
        ("view_changed", None, 9, None),
        ("view_restored", None, 23, None),
        ("change", "removed", 25, "event-1"),
    ]


@pytest.mark.parametrize(("is_in_place", "told"), [(True, []), (False, ["left"])])
def test_an_item_that_only_looks_different_in_its_place_has_not_been_left(tmp_path, is_in_place, told):
    class Relit(DifferenceCaptioner):
        def caption(self, before, after, **options):
            result = super().caption(before, after, **options)
            for change in result.changes if is_in_place else ():
                change.event, change.before_box, change.after_box = "changed", change.box, change.box
            return result

    film(tmp_path, stage(10, (2, [bag()] * 8)), Relit(), dwell=5)
    assert [event for (event,) in events(tmp_path, "event")] == told


def test_a_sliver_at_the_pictures_edge_is_no_item(tmp_path):
    film(tmp_path, stage(10, (2, [bag((0, 64, 4, 112))] * 8), (2, [bag((232, 64, 256, 112))] * 8)), dwell=5)
    assert events(tmp_path, "event", "box") == [("left", [232, 64, 256, 112])]


def test_a_piece_of_a_larger_change_is_no_item(tmp_path):
    train = YARD.copy()
    train[110:180, 60:200] = ground(70, 140, seed=3) // 4

    class Slivers(DifferenceCaptioner):
        def caption(self, before, after, **options):
            result = super().caption(before, after, **options)
            return result.model_copy(
                update={"changes": [one for one in result.changes if one.object == "suitcase" and one.after_box]}
            )

    samples = film(tmp_path, [YARD] * 2 + [scene(bag(), on=train)] * 16 + [YARD] * 5, Slivers(), dwell=5)
    assert (events(tmp_path, "event"), samples[1]["changed"]) == ([], True)


def test_an_item_that_the_model_sees_in_pieces_is_left_once(tmp_path):
    label = (0, 0, 0), (112, 112, 136, 136)  # to this model it is something that went
    film(
        tmp_path,
        stage(10, (2, [bag((112, 84, 136, 112))] * 8), (2, [label] * 8), (2, [bag((112, 136, 136, 160))] * 8)),
        dwell=5,
    )
    assert events(tmp_path, "event", "box") == [("left", pytest.approx((112, 84, 136, 160), abs=3))]


def test_a_speck_beside_someone_who_stands_is_an_item_only_if_it_outlasts_them(tmp_path):
    speck = bag((130, 148, 138, 154))
    film(
        tmp_path,
        stage(30, (2, [person(96)] * 8), (2, [speck] * 8), (16, [person(96)] * 8), (16, [speck] * 14)),
        dwell=5,
    )
    assert events(tmp_path, "event", "start") == [("stayed", 2), ("stayed", 16), ("left", 16)]


def test_someone_who_walks_for_a_while_behind_another_is_one_event(tmp_path):
    behind = [person(17 * step, y) for step, y in enumerate([4, 20, 36, 52, 68, 84, 84, 84, 84, 68, 52, 36, 20, 4])]
    film(tmp_path, stage(20, (1, behind), (1, [person(17 * step, 130) for step in range(14)])))
    assert events(tmp_path, "event", "start", "end") == [("passed", 1, 14)] * 2


def test_cars_that_the_whole_view_joins_are_parked_one_by_one(tmp_path):
    class Joining(DifferenceCaptioner):
        def caption(self, before, after, **options):
            result = super().caption(before, after, **options)
            if after.shape != YARD.shape or not result.changes:
                return result
            return result.model_copy(update={"changes": [merge_changes(result.changes)]})

    cars = [(CAR, (96, 64, 112, 96)), (CAR, (132, 64, 148, 96))]
    film(tmp_path, stage(14, (2, [cars[0]] * 12), (2, [cars[1]] * 8)), Joining(), dwell=5)
    assert sorted(events(tmp_path, "event", "start", "box")) == [
        ("departed", 10, pytest.approx(cars[1][1], abs=3)),
        *(("parked", 2, pytest.approx(box, abs=3)) for _, box in cars),
    ]


def test_fast_cars_are_looked_at_more_often_and_told_one_by_one(tmp_path):
    frames = stage(42, *((start, [car(x) for x in range(-48, 256, 32)]) for start in (6, 12, 18)))
    samples = run(write_video(tmp_path / "road.mp4", frames, [round(1000 * at / 6) for at in range(42)]))
    assert events(tmp_path, "event", "category") == [("passed", "vehicle")] * 3
    assert [row["time"] for row in samples if row["time"] < 2 or row["time"] > 5] == [1, 1.333, 1.667, 6]


def test_a_camera_traps_bursts_are_visits_of_their_own(tmp_path):
    fox = scene((LEVEL["yellow"], SPOT))
    names = [f"20250301_{hour}0000_{shot}.png" for hour in (20, 21, 22, 23) for shot in range(3)]
    run(write_stills(tmp_path / "trap", [YARD] * 3 + [fox, fox, YARD] * 2 + [YARD] * 3, names))
    assert [start for event, start in events(tmp_path, "event", "start") if event] == [3600, 7200]


def test_a_zone_with_too_many_corners_is_refused():
    with pytest.raises(InputError, match="10,001 corners; the limit is 10,000"):
        CameraOptions(zones=["coast=" + ",".join(["1,2"] * 10_001)])


class Unsure(DifferenceCaptioner):
    def caption(self, before, after, **options):
        result = super().caption(before, after, **options)
        changes = [
            one.model_copy(update={"object": one.category, "after_object": one.category, "object_score": 0.75})
            for one in result.changes
        ]
        return result.model_copy(update={"changes": changes})


@pytest.mark.parametrize(
    ("poses", "told"),
    [([car(96), car(104)], []), ([car(40), car(110)], ["vehicle"]), ([person(96), person(104)], ["person"])],
    ids=["a vehicle in one place", "a vehicle that drives", "a person in one place"],
)
def test_a_doubtful_vehicle_has_passed_only_if_it_was_seen_to_drive(tmp_path, poses, told):
    film(tmp_path, stage(10, (2, poses)), Unsure())
    assert events(tmp_path, "category") == [(category,) for category in told]


def test_things_that_happen_at_once_are_events_of_their_own(tmp_path):
    frames = stage(16, (0, [car(16)] * 4), (4, [bag()] * 12), (4, [person(200)] * 12))
    film(tmp_path, frames, dwell=5)
    assert sorted(events(tmp_path, "event", "category", "start")) == [
        ("departed", "vehicle", 4),
        ("left", "item", 4),
        ("stayed", "person", 4),
    ]


def test_everyone_in_a_single_still_is_an_event(tmp_path):
    group = scene(*(person(x) for x in range(4, 240, 48)))
    run(write_stills(tmp_path / "stills", [YARD, group, YARD], [f"20250301_060{at}00.png" for at in range(3)]))
    assert events(tmp_path, "event", "start") == [("passed", 60)] * 5


def test_two_people_who_cross_are_two_events(tmp_path):
    film(tmp_path, stage(18, (2, walk(20)), (2, walk(120)[::-1])))
    assert events(tmp_path, "event", "start", "end") == [("passed", 2, 11)] * 2


def test_someone_who_is_walking_when_the_footage_begins_passes_once(tmp_path):
    film(tmp_path, stage(14, (0, walk()[2:])))
    assert events(tmp_path, "event", "category") == [("passed", "person")]


def test_what_is_gone_after_a_blackout_is_reported(tmp_path):
    samples = film(tmp_path, [scene(bag())] * 4 + [DARK] * 4 + [YARD] * 5)
    assert events(tmp_path, "kind", "event", "start", "end") == [
        ("view_lost", None, 4, 7),
        ("view_restored", None, 8, 8),
        ("change", "removed", 8, 8),
    ]
    assert [sample["status"] for sample in samples[2:8]] == ["unchanged", *["scene_change"] * 5]


@pytest.mark.parametrize(
    "relit", [lambda pixels: pixels * 0.5, lambda pixels: pixels.mean(axis=2)[..., None].repeat(3, 2)]
)
def test_a_bag_outlasts_a_change_of_light_and_its_removal_is_seen_in_the_new_one(tmp_path, relit):
    bright = ground(192, 256) + 20
    frames = [bright] * 2 + [scene(((255, 255, 255), SPOT), on=bright)] * 16 + [bright] * 5
    film(tmp_path, frames[:10] + [relit(one).astype(np.uint8) for one in frames[10:]], dwell=5)
    assert events(tmp_path, "event", "start") == [("left", 2), (None, 10), ("removed", 18)]


def test_a_camera_that_is_turned_goes_on_watching_its_new_view(tmp_path):
    turned = ground(192, 256, seed=5)
    film(tmp_path, [ground(192, 256)] * 3 + [turned] * 14 + [scene(bag(), on=turned)] * 8, dwell=5)
    assert events(tmp_path, "kind", "event", "start") == [("view_changed", None, 3), ("change", "left", 17)]


def test_against_a_baseline_what_is_there_from_the_start_is_told_too(tmp_path):
    Image.fromarray(YARD).resize((512, 384)).save(tmp_path / "empty.png")
    samples = film(tmp_path, stage(14, (0, [bag()] * 10)), baseline=tmp_path / "empty.png", dwell=5)
    assert events(tmp_path, "event", "start", "end") == [("left", 0, 9), ("removed", 10, 10)]
    assert [sample["changed"] for sample in samples[:10] + samples[12:]] == [True] * 10 + [False] * 2


def test_a_thing_that_the_whole_view_misses_is_found_in_a_closer_look(tmp_path):
    small = (126, 94, 132, 100)
    samples = film(tmp_path, stage(10, (2, [bag(small)] * 8)), dwell=5)
    assert not samples[1]["changed"]
    assert events(tmp_path, "event", "start", "box") == [("left", 2, pytest.approx(small, abs=3))]


def test_tiles_find_a_small_moving_thing_and_report_it_once(tmp_path):
    small = (126, 94, 130, 98)
    folder = write_stills(tmp_path / "stills", [YARD, with_block(YARD, small)])
    assert not run(folder)[0]["changed"]
    assert [one["box"] for one in run(folder, tiles=4, overwrite=True)[0]["changes"]] == [pytest.approx(small, abs=3)]


def test_a_thing_too_small_to_be_the_vehicle_that_the_model_calls_it_is_an_item(tmp_path):
    film(tmp_path, stage(22, (1, walk()), (13, [(CAR, SPOT)] * 9), (13, [car(176, 120)] * 9)), dwell=5)
    assert sorted(events(tmp_path, "event", "category")[1:]) == [("left", "item"), ("parked", "vehicle")]
    assert ("left", "an item has appeared") in events(tmp_path, "event", "caption")


@pytest.mark.parametrize("fallen", [(122, 140, 146, 156), (108, 134, 140, 156)])
def test_a_bag_that_falls_over_has_been_left_since_it_was_put_down(tmp_path, fallen):
    film(tmp_path, stage(22, (2, [bag((112, 120, 128, 156))] * 5 + [bag(fallen)] * 10)), dwell=10)
    assert events(tmp_path, "event", "start") == [("left", 2), ("removed", 17)]


def test_a_bag_that_falls_over_is_not_removed_though_the_model_sees_only_what_has_gone(tmp_path):
    upright, fallen = (112, 112, 132, 156), (112, 136, 156, 156)

    class OnlyTheTop(DifferenceCaptioner):
        def caption(self, before, after, **options):
            result = super().caption(before, after, **options)
            seen = [
                one for one in result.changes if one.before_box or one.box[3] - one.box[1] > one.box[2] - one.box[0]
            ]
            return result.model_copy(update={"changes": seen})

    film(tmp_path, stage(26, (2, [bag(upright)] * 6 + [bag(fallen)] * 12)), OnlyTheTop(), dwell=4)
    told = events(tmp_path, "event", "start", "box")
    assert [(event, start) for event, start, _ in told] == [("left", 2), ("removed", 20)]
    assert told[1][2] == pytest.approx(fallen, abs=3)


@pytest.mark.parametrize(("there_until", "told"), [(1, []), (12, ["removed"])])
def test_a_trace_of_the_first_frame_is_not_removed_when_something_like_it_comes_by(tmp_path, there_until, told):
    class Overlooking(DifferenceCaptioner):
        """It sees nothing at first, as in a crowd."""

        sees = False

        def caption(self, before, after, **options):
            self.sees |= after.shape == YARD.shape and after[0, 0, 2] > 200
            return super().caption(before, after if self.sees else before, **options)

    frames = stage(22, (0, [bag()] * there_until), (12, [bag()]))
    frames = [with_block(frame, (0, 0, 2, 2), level=255 * (at > 12)) for at, frame in enumerate(frames)]
    film(tmp_path, frames, Overlooking(), dwell=5)
    assert [event for (event,) in events(tmp_path, "event")] == told


def test_an_item_that_the_model_sees_in_pieces_is_removed_once(tmp_path):
    class InHalves(DifferenceCaptioner):
        def caption(self, before, after, **options):
            result = super().caption(before, after, **options)
            if after.shape != YARD.shape or not result.changes:
                return result
            halves = [(112, 96, 136, 124), (112, 128, 136, 156)]
            changes = [result.changes[0].model_copy(update={"box": box, "before_box": box}) for box in halves]
            return result.model_copy(update={"changes": changes})

    film(tmp_path, stage(14, (0, [bag((112, 96, 136, 156))] * 6)), InHalves(), dwell=5)
    assert events(tmp_path, "event", "box") == [("removed", [112, 96, 136, 156])]


def test_someone_is_named_a_few_times_and_their_event_has_a_sample_that_was(tmp_path):
    class Following(DifferenceCaptioner):
        named = 0

        def info(self):
            return super().info().model_copy(update={"follows": True})

        def caption(self, before, after, followed=None, **options):
            result = super().caption(before, after, **options)
            for change in result.changes:
                if any(share_inside(change.box, box) == 1 for box in followed or ()):
                    change.object, change.after_object, change.embedding = "vehicle", "vehicle", None
                self.named += change.embedding is not None
            return result

    model = Following()
    film(tmp_path, stage(26, (1, [car(x) for x in range(0, 200, 10)])), model, every=1.01)
    assert events(tmp_path, "event", "object") == [("passed", "car")]
    with open_folder(tmp_path / "out") as store:
        assert [bool(finding.change.embedding) for finding in Findings(store)] == [True]
    assert model.named <= 4 < 15 < model.calls


def test_uncovered_ground_that_the_model_takes_for_an_arrival_has_not_been_left(tmp_path):
    film(tmp_path, [scene(((0, 0, 0), SPOT))] * 3 + [YARD] * 9, dwell=5)  # to this model, what gets brighter has come
    assert "left" not in [event for (event,) in events(tmp_path, "event")]
    assert any(row["changed"] for row in rows(tmp_path / "out"))


def test_whoever_covers_the_lens_is_told_of_while_it_is_still_covered(tmp_path):
    film(tmp_path, stage(6, (1, walk())) + [DARK] * 8)
    assert events(tmp_path, "event", "label", "ongoing")[0] == ("passed", "a person has passed", False)


def test_a_model_without_categories_still_tells_what_was_left(tmp_path):
    film(tmp_path, stage(16, (2, [bag()] * 9)), DifferenceCaptioner(plain=True), dwell=5)
    assert events(tmp_path, "label", "start") == [("an object has been left", 2), ("an object has been removed", 11)]


def noisy(frames, seed=0):
    random = np.random.default_rng(seed)
    return [(frame + random.normal(0, 4, frame.shape)).clip(0, 255).astype(np.uint8) for frame in frames]


def test_noise_and_a_wandering_exposure_cost_no_captions(tmp_path):
    captioner, frames = DifferenceCaptioner(), [YARD * (1 + 0.04 * np.sin(second / 3)) for second in range(40)]
    samples = film(tmp_path, noisy(frames), captioner)
    assert (captioner.calls, events(tmp_path), len(samples)) == (0, [], 39)


def test_a_change_too_slow_to_see_between_two_samples_is_not_missed(tmp_path):
    frames = [YARD + (scene(bag()) - YARD.astype(float)) * min(1, second / 90) for second in range(100)]
    film(tmp_path, noisy(frames), dwell=10)
    assert events(tmp_path, "event", "box") == [("left", pytest.approx(SPOT, abs=5))]


class Unreliable(DifferenceCaptioner):
    """Now and then it overlooks a change, gives it another category, or sees one where there is none."""

    def __init__(self, seed):
        super().__init__()
        self.random = random.Random(seed)

    def caption(self, before, after, **options):
        result, chance = super().caption(before, after, **options), self.random.random
        changes = [change for change in result.changes if chance() > 0.1]
        changes = [
            one.model_copy(update={"category": "other", "object": "an object"}) if chance() < 0.15 else one
            for one in changes
        ]
        if changes and chance() < 0.2:
            x, y = self.random.randrange(56), self.random.randrange(8)
            changes.append(changes[0].model_copy(update=dict.fromkeys(("box", "after_box"), (x, y, x + 8, y + 8))))
        return result.model_copy(update={"changes": changes, "changed": bool(changes)})


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_a_model_that_flickers_changes_no_event(tmp_path_factory, seed):
    folder = tmp_path_factory.mktemp("flicker")
    film(folder, stage(34, (2, [bag()] * 26), (14, walk(64))), Unreliable(seed), dwell=8)
    assert events(folder, "event", "category") == [("left", "item"), ("passed", "person"), ("removed", "item")]


def test_zones_only_and_the_dwell_rebuild_the_events_without_a_caption(tmp_path):
    video = write_video(tmp_path / "yard.mp4", stage(30, (2, [bag()] * 12), (16, walk(10))))
    run(video)
    assert events(tmp_path, "event", "zones") == [("passed", []), ("passed", [])]
    captioner = DifferenceCaptioner()
    zones = ["door=0.4,0.75,0.6,0.75,0.5,0.9", "thin line=100,40,103,80", "sky=0,0,256,20"]
    run(video, captioner, dwell=10, zones=zones)
    assert events(tmp_path, "event", "zones") == [("left", ["door"]), ("removed", ["door"]), ("passed", ["thin line"])]
    run(video, captioner, dwell=10, only=["people"])
    assert events(tmp_path, "id", "event") == [("event-2", "passed")]
    assert len(run(video, captioner, dwell=10)) == 29
    assert (len(events(tmp_path)), captioner.calls) == (3, 0)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.ts", "libx264"), ("a.avi", "mpeg4")]
)
def test_an_event_has_a_picture_and_a_clip_of_the_recordings_own_frames(tmp_path, name, codec):
    video = write_video(tmp_path / name, stage(45, (24, [bag()] * 21)), codec=codec)
    run(video, dwell=5)
    ((picture, clip),) = events(tmp_path, "picture", "clip")
    assert np.asarray(Image.open(tmp_path / "out" / picture))[144, 124] == pytest.approx(BAG, abs=25)
    with av.open(str(video)) as whole, av.open(str(tmp_path / "out" / clip)) as part:
        recorded, cut = ([frame.to_ndarray().tobytes() for frame in one.decode(video=0)] for one in (whole, part))
    assert 12 <= len(cut) <= 22
    assert any(recorded[start : start + 12] == cut[:12] for start in range(12, 18))


def test_events_are_streamed_as_soon_as_they_are_known(tmp_path):
    captioner, video = DifferenceCaptioner(), write_video(tmp_path / "yard.mp4", stage(20, (2, [bag()] * 18)))
    items = list(stream_job(CameraSource([video], CameraOptions(dwell=5)), captioner, tmp_path / "out"))
    (at,) = [at for at, item in enumerate(items) if isinstance(item, Event)]
    assert (items[at - 1].time, items[at].event) == (7, "left")


def test_what_another_jobs_verdict_sets_aside_is_neither_streamed_nor_listed(tmp_path):
    film(tmp_path, stage(14, (2, [bag()] * 8)), dwell=5)
    with open_folder(tmp_path / "out", write=True) as store:
        decide(publisher_for(store), [Order("reject", "event-1")])
    source = CameraSource([tmp_path / "yard.mp4"], CameraOptions(dwell=5))
    items = list(stream_job(source, DifferenceCaptioner(), tmp_path / "next", learn_from=[tmp_path / "out"]))
    assert not any(isinstance(item, Event) for item in items)
    assert (rows(tmp_path / "next", "events.jsonl"), len(rows(tmp_path / "next", "set-aside.jsonl"))) == ([], 2)
