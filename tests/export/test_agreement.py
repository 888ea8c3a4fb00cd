"""What parity counts as the same changes, and what it lets pass as a tie."""

import numpy as np
import pytest

from tabcap import Change, Result
from tabcap_export.agreement import Answer, compare
from tabcap_export.parity import LEEWAYS
from tabcap_serving.stages.decoder import Sentence

END = 0


def change(box=(0, 0, 40, 40), **fields):
    usual = {"score": 0.95, "event": "appeared", "category": "vehicle", "object": "van", "object_score": 0.9}
    return Change(caption="", box=box, **usual | fields)


def answer(*changes, word=1, logits=(0, 9, 0)):
    model = {"name": "m", "version": 1}
    result = Result(
        changed=True, score=0.99, caption=str(word), confidence=1, changes=changes, size=(100, 100), model=model
    )
    return Answer(result, [Sentence([word], {"logits": [np.array(logits), np.array([9, 0, 0])]})], END)


def outlined(*corners):
    return change(outline=[[[*corners, corners[0]]]])


@pytest.mark.parametrize(
    ("found", "problem"),
    [
        ([change((0, 0, 44, 40))], None),
        ([change((0, 0, 18, 40)), change((18, 0, 40, 40))], None),
        ([change(), change((60, 60, 80, 80), score=0.55)], None),
        ([change(object="truck", object_score=0.51)], None),
        ([change(), change((60, 60, 80, 80))], "added a change at (60, 60, 80, 80)"),
        ([], "lacks a change at (0, 0, 40, 40)"),
        ([change((0, 0, 10, 10))], "added a change at (0, 0, 10, 10)"),
        ([outlined((0, 0), (40, 0), (0, 20))], "added a change at (0, 0, 40, 40)"),
        ([change(event="disappeared")], "gave event disappeared for appeared"),
        ([change(category="animal")], "gave category animal for vehicle"),
        ([change(object="truck")], "gave object truck for van"),
    ],
)
def test_int8_may_differ_in_its_changes_only_where_float32_was_undecided(found, problem):
    problems = compare(answer(*found), answer(change()), 0.5, LEEWAYS["int8"]).change_disagreements
    assert problems[:1] == ([problem] if problem else [])


@pytest.mark.parametrize("found", [change((0, 0, 50, 40)), change(object="truck", object_score=0.4)])
def test_float32_gets_no_such_allowance(found):
    assert compare(answer(found), answer(change()), 0.5, LEEWAYS["fp32"]).change_disagreements


@pytest.mark.parametrize(("runner_up", "agrees"), [(8.7, True), (8.3, False)])
def test_another_word_passes_only_if_it_was_tied(runner_up, agrees):
    found, expected = answer(change(object="bus"), word=2), answer(change(), logits=(0, 9, runner_up))
    comparison = compare(found, expected, 0.5, LEEWAYS["int8"])
    assert (comparison.disagreement is None, not comparison.change_disagreements) == (agrees, agrees)
