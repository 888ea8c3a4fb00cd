"""Marking one answer against its labels. Each mark is a list of hits and misses, empty where it does not apply."""

import re

import numpy as np

from tabcap import Result
from tabcap_training.data.geometry import cover, facts
from tabcap_training.data.wording import PAPER_TEMPLATES, main_change, place, plural
from tabcap_training.evaluation.cases import Case
from tabcap_training.evaluation.trials import Trial

SMALLEST_BLOB, LARGEST_BOX = 0.005, 0.6  # shares of the image
_EVENT_WORDS = {
    "appeared": "appeared|added|placed|new|shows up",
    "disappeared": "disappeared|missing|gone|no longer|removed|deleted",
    "moved": "moved|location",
    "replaced": "replaced|gave up its position|original position",
    "recolored": "turned|became|changed to|is now|painted",
    "retextured": "turned|became|changed to|is now|made",
}


def says_no_change(caption: str) -> bool:
    return caption.strip(" .") in PAPER_TEMPLATES["none"]


def names_object(caption: str, noun: str) -> bool:
    return bool(re.search(rf"\b({re.escape(noun)}|{re.escape(plural(noun))})\b", caption))


def names_event(caption: str, event: str) -> bool:
    return bool(re.search(rf"\b({_EVENT_WORDS.get(event, re.escape(event))})\b", caption))


def mark(trial: Trial) -> dict[str, list[bool]]:
    case, result = trial.case, trial.result
    marks = {"change_found" if case.pair.changed else "no_change_recognised": [result.changed == case.pair.changed]}
    marks["caption_agrees_with_score"] = [says_no_change(result.caption) != result.changed]
    marks |= _wording(case, result.caption)
    if case.located:
        marks |= _location(case, result)
    if trial.zeroed:
        marks["zeroed_says_no_change"] = [says_no_change(trial.zeroed.caption)]
    if trial.corrected:
        marks["right_unedited"] = [is_right(case, result.caption)]
        marks["right_corrected"] = [is_right(case, trial.corrected.caption)]
    return marks


def is_right(case: Case, caption: str) -> bool:
    """It says "no change" when there is none, and otherwise names a true change as far as the labels do."""
    if says_no_change(caption) or not case.pair.changed:
        return says_no_change(caption) != case.pair.changed
    marks = _wording(case, caption)
    return all(marks.get("object_and_event", marks.get("event", [])))


def points_right(case: Case, result: Result, threshold: float) -> bool:
    """PG+: some patch above the threshold lies on the change, or none is above it when nothing changed."""
    above = _maps(result) > threshold
    return bool((above & _changed_patches(case, above.shape[-1])).any() if case.pair.changed else not above.any())


def _wording(case: Case, caption: str) -> dict[str, list[bool]]:
    named = [change for change in case.pair.changes if change.object]
    if not named:  # a public set may say no more than that something changed
        events = [change.event for change in case.pair.changes if change.event in _EVENT_WORDS]
        return {"event": [any(names_event(caption, event) for event in events)]} if events else {}
    hits = [(names_object(caption, change.object), names_event(caption, change.event)) for change in named]
    marks = {
        "object": [any(noun for noun, _ in hits)],
        "event": [any(event for _, event in hits)],
        "object_and_event": [any(map(all, hits))],
    }
    if case.located and not case.pair.captions:
        # Among changes of several kinds, the place belongs to the kind that the caption speaks of.
        true = facts(case.pair)
        spoken = [fact for fact in true if names_object(caption, fact.object) and names_event(caption, fact.event)]
        subject, count = main_change(spoken or true)
        alike = [fact for fact in true if (fact.object, fact.event) == (subject.object, subject.event)]
        marks["one_or_several"] = [(" have " in caption) == (count > 1)]
        marks["place"] = [any(caption.endswith(place(fact.x, fact.y)) for fact in alike)]
    if all(change.event == "moved" for change in named):
        marks["move_called_move"] = [names_event(caption, "moved")]
    return marks


def _location(case: Case, result: Result) -> dict[str, list[bool]]:
    width, height = case.pair.size
    boxes = np.array([change.box for change in result.changes], float).reshape(-1, 4) / (result.size * 2)
    small = boxes[(boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]) <= LARGEST_BOX] * (
        width,
        height,
        width,
        height,
    )
    parts = case.parts()
    centres = [np.mean(np.nonzero(part), axis=1) + 0.5 for part in parts if part.mean() > SMALLEST_BLOB]
    marks = {
        "box_recall": [any(x0 <= x < x1 and y0 <= y < y1 for x0, y0, x1, y1 in small) for y, x in centres],
        "box_precision": [
            any(part[y0:y1, x0:x1].any() for part in parts) for x0, y0, x1, y1 in small.round().astype(int)
        ],
    }
    if parts and result.attention:
        maps = _maps(result)
        marks["strongest_patch_on_change"] = [
            bool(_changed_patches(case, maps.shape[-1]).flat[maps.max(axis=0).argmax()])
        ]
    return marks


def _maps(result: Result) -> np.ndarray:
    assert result.attention is not None
    return np.array([result.attention.before, result.attention.after])


def _changed_patches(case: Case, grid: int) -> np.ndarray:
    return np.any([cover(change, case.pair.size, grid) for change in case.pair.changes], axis=(0, 1))
