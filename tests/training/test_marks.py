import numpy as np
import pytest

import labels
from tabcap import ModelInfo, Result
from tabcap_training.data.pairs import LabelledChange, Pair, Part
from tabcap_training.evaluation.baseline import best_balanced_accuracy
from tabcap_training.evaluation.cases import from_pair
from tabcap_training.evaluation.marks import mark
from tabcap_training.evaluation.summary import choose_threshold, summarise
from tabcap_training.evaluation.trials import Trial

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
    return Trial(from_pair(pair), result)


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
    marks = mark(trial([ARRIVAL], caption, 0.9))
    assert (marks["object_and_event"], marks["place"]) == ([both], [place])


@pytest.mark.parametrize(
    ("place", "right"), [("in the top left", True), ("in the top right", True), ("at the top", False)]
)
def test_the_place_of_several_must_hold_one_of_them(place, right):
    other = LabelledChange(event="appeared", object="person", after=Part(box=(80, 0, 100, 20)))
    assert mark(trial([ARRIVAL, other], f"people have appeared {place}", 0.9))["place"] == [right]


@pytest.mark.parametrize(
    ("boxes", "recall", "precision"),
    [
        ([(0, 0, 30, 30), (150, 150, 200, 200)], [True], [True, False]),
        ([(30, 30, 60, 60)], [False], [True]),
        ([(0, 0, 200, 200)], [False], []),
    ],
)
def test_boxes_must_hold_the_centre_and_not_the_whole_image(boxes, recall, precision):
    marks = mark(trial([ARRIVAL], score=0.9, boxes=boxes))
    assert (marks["box_recall"], marks["box_precision"]) == (recall, precision)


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


def test_the_event_is_marked_even_if_the_labels_name_no_object():
    marks = mark(trial([LabelledChange(event="Appeared")], "a person has disappeared on the left", 0.9))
    assert marks["event"] == [False]
