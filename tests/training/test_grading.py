from dataclasses import replace

import numpy as np
import pytest

import labels
from tabcap import Change, ModelInfo, Result, SetupError
from tabcap.classes import Only
from tabcap_training.data.pairs import LabelledChange, Pair, Part
from tabcap_training.evaluation.baseline import Reading, best_balanced_accuracy, best_f1, pixel_difference
from tabcap_training.evaluation.cases import Case, from_row
from tabcap_training.evaluation.grading import grade
from tabcap_training.evaluation.location import pixel_counts
from tabcap_training.evaluation.summary import choose_threshold, summarise
from tabcap_training.evaluation.trials import Trial, run_trials

ARRIVAL = LabelledChange(event="appeared", object="person", after=Part(box=(0, 0, 20, 20)))


def trial(changes, caption="there is no change", score=0.0, boxes=(), after=((0, 0), (0, 0)), image="a.png"):
    """Labels at 100×100 and an answer at 200×200."""
    pair = Pair(id="p", before=str(image), after=str(image), split="test", size=(100, 100), changes=changes)
    result = Result(
        changed=score > 0.5,
        score=score,
        caption=caption,
        confidence=1,
        changes=[{"caption": caption, "box": box, "score": score} for box in boxes],
        attention={"before": [[0, 0], [0, 0]], "after": after},
        size=(200, 200),
        model={"name": "m", "version": 1},
    )
    return Trial(Case(pair), result)


@pytest.mark.parametrize(
    ("caption", "both", "place"),
    [
        ("a person has appeared in the top left", True, True),
        ("people have appeared on the left", True, False),
        ("a person has disappeared in the top left", False, True),
        ("a vehicle has appeared in the top left", False, True),
    ],
)
def test_words_are_matched_whole(caption, both, place):
    grades = grade(trial([ARRIVAL], caption, 0.9), by_fields=False)
    assert (grades["object_and_event"], grades["place"]) == ([both], [place])


@pytest.mark.parametrize(
    ("place", "right"), [("in the top left", True), ("in the top right", True), ("at the top", False)]
)
def test_the_place_of_several_must_hold_one_of_them(place, right):
    other = LabelledChange(event="appeared", object="person", after=Part(box=(80, 0, 100, 20)))
    assert grade(trial([ARRIVAL, other], f"people have appeared {place}", 0.9), by_fields=False)["place"] == [right]


@pytest.mark.parametrize(
    ("boxes", "recall", "precision"),
    [
        ([(0, 0, 30, 30), (150, 150, 200, 200)], [True], [True, False]),
        ([(30, 30, 60, 60)], [False], [True]),
        ([(0, 0, 200, 200)], [False], []),
    ],
)
def test_boxes_must_hold_the_centre_and_not_the_whole_image(boxes, recall, precision):
    grades = grade(trial([ARRIVAL], score=0.9, boxes=boxes), by_fields=False)
    assert (grades["box_recall"], grades["box_precision"]) == (recall, precision)


def test_the_pg_threshold_lies_between_noise_and_signal():
    trials = [trial([ARRIVAL], after=[[0.4, 0], [0, 0]]), trial([], after=[[0, 0.22], [0, 0]])]
    assert choose_threshold(trials) == 0.25


def test_accuracy_is_balanced_and_calibration_is_measured(tmp_path):

    labels.save(labels.ground(0), image := tmp_path / "a.png")
    trials = [trial([ARRIVAL], score=0.85, image=image)] * 3 + [trial([], score=0.85, image=image)]
    summary = summarise(trials, ModelInfo(name="m", version=1, fingerprint="", size=8, grid=2, threshold=0.5), None, ())
    assert summary.overall["balanced_accuracy"].value == 50
    assert summary.calibration.expected_error == pytest.approx(0.1)
    assert summary.calibration.brier == pytest.approx((3 * 0.15**2 + 0.85**2) / 4)


def test_the_pixel_difference_gets_its_best_setting():
    values = np.array([[1, 1], [3, 2], [2, 3], [4, 4]])
    assert best_balanced_accuracy(values, [False, False, True, True]) == 1
    assert best_balanced_accuracy(values[:, :1], [False, False, True, True]) == 0.75


def test_the_event_is_graded_even_if_the_labels_name_no_object():
    grades = grade(
        trial([LabelledChange(event="Appeared")], "a person has disappeared on the left", 0.9), by_fields=False
    )
    assert grades["event"] == [False]


def answered(labelled, *changes):
    """A trial whose caption is no help: each change is its box, its event, its category and any other fields."""
    plain = trial(labelled, "?", 0.9)
    found = [
        Change(caption="?", score=0.9, box=box, event=event, category=category, **dict(*more))
        for box, event, category, *more in changes
    ]
    return replace(plain, result=plain.result.model_copy(update={"changes": found}))


def test_a_model_with_categories_is_judged_by_its_largest_change():
    person, vehicle = ((0, 0, 40, 40), "appeared", "person"), ((50, 50, 150, 150), "appeared", "vehicle")
    assert grade(answered([ARRIVAL], person), by_fields=True)["object_and_event"] == [True]
    assert grade(answered([ARRIVAL], person, vehicle), by_fields=True)["object_and_event"] == [False]
    assert grade(answered([ARRIVAL], person, (*vehicle, {"area": 900})), by_fields=True)["object_and_event"] == [True]
    assert grade(answered([ARRIVAL]), by_fields=True)["object_and_event"] == [False]
    assert grade(answered([ARRIVAL], person, person), by_fields=True)["one_or_several_changes"] == [False]


@pytest.mark.parametrize(
    ("event", "category", "right"),
    [
        ("appeared", "water", True),
        ("disappeared", "field", True),
        ("disappeared", "water", False),
        ("appeared", "field", False),
        ("appeared", "road", False),
    ],
)
def test_on_land_the_old_cover_may_go_or_the_new_one_come(event, category, right):
    flood = LabelledChange(event="appeared", object="water", before_object="field", after_object="water")
    assert grade(answered([flood], ((0, 0, 9, 9), event, category)), by_fields=True)["object_and_event"] == [right]


@pytest.mark.parametrize(("width", "right"), [(40, True), (21, True), (20, False), (81, False)])
def test_a_box_must_overlap_the_true_one_by_over_half(width, right):
    assert grade(trial([ARRIVAL], score=0.9, boxes=[(0, 0, width, 40)]), by_fields=False)["box_iou"] == [right]


def test_pixels_are_counted_inside_the_outline_without_its_holes_or_else_inside_the_box():
    def square(low, high):
        return [(low, low), (high, low), (high, high), (low, high), (low, low)]

    ring = answered([ARRIVAL], ((0, 0, 60, 60), "appeared", "person", {"outline": [[square(0, 60), square(20, 40)]]}))
    assert pixel_counts(ring.case, ring.result).tolist() == [300, 800, 400]
    box = answered([ARRIVAL], ((0, 0, 60, 60), "appeared", "person"))
    assert pixel_counts(box.case, box.result).tolist() == [400, 900, 400]
    assert best_f1([np.array([300, 800, 400]), np.array([0, 300, 0])]) == 0.4


@pytest.fixture
def row(tmp_path):
    after, mask = labels.with_crate(labels.ground(0), 10, 20, 255)
    for name, pixels in {"a": labels.ground(0), "b": after, "mask": mask}.items():
        labels.save(pixels, tmp_path / f"{name}.png")
    return lambda **columns: from_row("p", tmp_path / "a.png", tmp_path / "b.png", columns, tmp_path)


def test_a_row_gives_a_category_a_finer_noun_covers_and_a_box(row):
    case = row(Changed=1, Category="Item", object="crate", event="Appeared ", box="10 20 36 50", condition="Night")
    assert case.pair.changes == (LabelledChange(event="appeared", object="item", after=Part(box=(10, 20, 36, 50))),)
    assert (case.noun, case.condition, case.located, case.outlined) == ("crate", "night", True, False)
    flood = row(changed="TRUE", category="water", event="appeared", mask="mask.png", **{"from": "field", "to": "water"})
    assert (flood.pair.changes[0].before_object, flood.boxes(), flood.outlined) == ("field", [(10, 20, 36, 50)], True)
    assert not row(changed=0, event="", mask="mask.png").pair.changed


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({}, "no label"),
        ({"event": "arrived"}, 'the event is "arrived"'),
        ({"changed": "maybe"}, '"changed" is "maybe"'),
        ({"changed": "0", "event": "appeared"}, "but the event"),
        ({"changed": "1", "box": "10 20 5 8"}, "two corners"),
        ({"changed": "1", "box": "0.1 0.1 0.4 0.4"}, "in pixels"),
    ],
)
def test_a_faulty_label_names_the_pair_and_the_cause(row, columns, cause):
    with pytest.raises(SetupError, match=f'pair "p".*{cause}'):
        row(**columns)


def test_the_pixel_difference_outlines_a_plain_change(row):
    reading = Reading.of(pixel_difference, row(event="appeared", mask="mask.png"))
    assert best_f1([reading.pixel_counts]) > 0.9


class Pointer:
    """Sees a person on the left and a vehicle on the right, and names whichever an override points at."""

    def __init__(self, follows_the_map):
        self.follows_the_map = follows_the_map

    def info(self):
        return ModelInfo(name="m", version=1, fingerprint="", size=8, grid=2, threshold=0.5)

    def caption(self, before, after, *, id, edit):
        both = [((0, 0, 40, 40), "appeared", "person"), ((120, 0, 200, 80), "appeared", "vehicle")]
        if self.follows_the_map and edit and edit.after:
            both = [change for change, attention in zip(both, edit.after[0], strict=True) if attention]
        return answered([], *both).result


TWO = [ARRIVAL, LabelledChange(event="appeared", object="vehicle", after=Part(box=(60, 0, 100, 40)))]


@pytest.mark.parametrize(("follows", "hits"), [(True, [True, True]), (False, [True, False])])
def test_a_map_moved_to_each_of_two_changes_must_name_that_one(follows, hits):
    (asked,) = run_trials(Pointer(follows), [trial(TWO).case], "region")
    assert grade(asked, by_fields=True)["moved_map_names_it"] == hits


def test_only_leaves_other_changes_out_of_the_labels_and_the_answers():
    people = Only.read(["People"])
    (asked,) = run_trials(Pointer(False), [trial(TWO).case.narrowed(people)], None, only=people)
    grades = grade(asked, by_fields=True)
    assert (grades["object_and_event"], grades["box_precision"], asked.zeroed) == ([True], [True], None)
    assert not trial(TWO).case.narrowed(Only.read(["building"])).pair.changed
