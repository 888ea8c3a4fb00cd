"""Counts, colours, one model against another, and the page that shows them."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import labels
import needs
from tabcap import Change, ModelInfo, Result, SetupError
from tabcap_training.evaluation.caption_words import first_place, says_several
from tabcap_training.evaluation.cases import from_row
from tabcap_training.evaluation.comparison import compare
from tabcap_training.evaluation.grading import grade
from tabcap_training.evaluation.page import write_page
from tabcap_training.evaluation.summary import summarise
from tabcap_training.evaluation.trials import Trial

MODEL = ModelInfo(name="m", version=1, fingerprint="", size=8, grid=2, threshold=0.5, categories=("vehicle", "person"))
CAR = {"category": "vehicle", "event": "appeared"}


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """Makes a trial from a manifest's columns and the fields of the answer's changes. Its captions are no help."""
    folder = tmp_path_factory.mktemp("pairs")
    labels.save(labels.ground(0), image := folder / "a.png")
    two = np.zeros((labels.SIDE, labels.SIDE), np.uint8)
    two[10:30, 10:30] = two[60:80, 60:80] = 255
    labels.save(two, folder / "two.png")

    def make(columns, *changes, id="p"):
        found = [Change(caption="?", score=0.9, box=(10, 10, 30, 30), **fields) for fields in changes]
        answer = {"changed": bool(found), "score": 0.9 * bool(found), "caption": "?", "confidence": 1}
        result = Result(**answer, changes=found, size=two.shape, model={"name": "m", "version": 1})
        return Trial(from_row(id, image, image, columns, folder), result)

    return make


@pytest.mark.parametrize(
    ("columns", "cars", "exact", "close"),
    [
        ({"count": "3"}, 3, [True], [True]),
        ({"count": "3.0"}, 2, [False], [False]),
        ({"count": 20}, 17, [False], [True]),
        ({"mask": "two.png"}, 2, [True], [True]),
        ({"mask": "two.png", "count": "5"}, 2, [False], [False]),
        ({"box": "10 10 80 80"}, 1, None, None),
    ],
)
def test_a_count_is_that_of_the_changes_of_the_labelled_category(trial, columns, cars, exact, close):
    grades = grade(trial(CAR | columns, *[CAR] * cars, CAR | {"category": "person"}), by_fields=True)
    assert (grades.get("count_exact"), grades.get("count_close")) == (exact, close)


@pytest.mark.parametrize("count", ["three", "0", "2.5", "1,000", "-1"])
def test_a_count_that_is_no_whole_number_names_its_pair(trial, count):
    with pytest.raises(SetupError, match=f'pair "p": the count is "{count}"'):
        trial(CAR | {"count": count})


@pytest.mark.parametrize(
    ("columns", "said", "expected"),
    [
        ({"colour": "Red"}, "red", {"colour_said": [True], "colour_right": [True]}),
        ({"Color": "gray"}, "grey", {"colour_said": [True], "colour_right": [True]}),
        ({"colour": "red"}, "blue", {"colour_said": [True], "colour_right": [False]}),
        ({"colour": "red"}, None, {"colour_said": [False], "colour_right": []}),
        ({"colour": "none"}, "white", {"colour_withheld": [False]}),
        ({}, "red", {}),
    ],
)
def test_silence_about_a_colour_is_not_a_wrong_colour(trial, columns, said, expected):
    grades = grade(trial(CAR | columns, CAR | {"colour": said}), by_fields=True)
    assert {name: hits for name, hits in grades.items() if name.startswith("colour")} == expected


def test_a_caption_of_two_kinds_is_judged_by_the_first():
    assert not says_several("a building and two roads have appeared on the left")
    assert says_several("three buildings and a road have appeared on the left")
    assert first_place("a black backpack has appeared on the left, and a person on the right") == "on the left"


def answers(trial, missed, count=60, **columns):
    """Changed and unchanged pairs in turn, of which the first `missed` changed ones are not found."""
    return [
        trial({"event": "none"} | columns, id=str(index))
        if index % 2
        else trial(CAR | columns, *[CAR] * (index // 2 >= missed), id=str(index))
        for index in range(count)
    ]


@pytest.mark.parametrize(("new", "old", "worse"), [(12, 2, True), (3, 2, False), (2, 2, False), (2, 12, False)])
def test_only_a_loss_beyond_chance_is_clearly_worse(trial, new, old, worse):
    comparison = compare(answers(trial, new), answers(trial, old), MODEL, MODEL)
    balanced = comparison.overall["balanced_accuracy"]
    assert balanced.new - balanced.old == pytest.approx(100 * (old - new) / 60, abs=0.1)
    assert balanced.low - 0.1 <= balanced.new - balanced.old <= balanced.high + 0.1
    assert comparison.clearly_worse == worse
    assert comparison.now_wrong == [str(2 * index) for index in range(old, new)]


def test_a_gain_in_one_domain_does_not_hide_a_loss_in_another(trial):
    new = answers(trial, 0, domain="land") + answers(trial, 12, domain="camera")
    old = answers(trial, 12, domain="land") + answers(trial, 0, domain="camera")
    comparison = compare(new, old, MODEL, MODEL)
    assert comparison.clearly_worse and not comparison.overall["balanced_accuracy"].clearly_worse


def test_pairs_of_one_scene_count_as_one_piece_of_evidence(trial):
    def in_scenes(trials):
        pairs = (each.case.pair.model_copy(update={"scene": str(index // 12)}) for index, each in enumerate(trials))
        return [replace(each, case=replace(each.case, pair=pair)) for each, pair in zip(trials, pairs, strict=True)]

    new, old = answers(trial, 6, 120), answers(trial, 0, 120)
    assert compare(new, old, MODEL, MODEL).clearly_worse
    assert not compare(in_scenes(new), in_scenes(old), MODEL, MODEL).clearly_worse


def test_every_cell_of_the_page_fits_on_a_sheet_of_a4(trial, tmp_path):
    from playwright.sync_api import sync_playwright

    sources = [f"a_long_unbroken_name_of_camera_{index}" for index in range(11)]
    trials = [trial(CAR | {"mask": "two.png", "source": source}, CAR) for source in sources]
    summary = summarise(trials, MODEL, None, ()).model_copy(update={"against": compare(trials, trials, MODEL, MODEL)})
    write_page(summary, trials, path := tmp_path / "page.html", lambda *_: Image.new("RGB", (720, 360)))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=needs.program("chromium"))
        page = browser.new_page(viewport={"width": (width := 688), "height": 1000})  # 182 mm
        page.emulate_media(media="print")
        page.goto(path.as_uri())
        edges = page.eval_on_selector_all("th, td, img", "all => all.map((one) => one.getBoundingClientRect().right)")
        headings = page.locator("thead th").all_text_contents()
    assert max(edges) <= width and set(sources) <= set(headings)
