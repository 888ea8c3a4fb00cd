"""Grading one answer against its labels. Each grade is a list of hits and misses, empty where it does not apply.

A model with categories is judged by the fields of its largest change, and any other by its caption.
"""

from collections import Counter
from collections.abc import Sequence

from tabcap import Change, Result
from tabcap_training.data.geometry import facts
from tabcap_training.data.pairs import LabelledChange
from tabcap_training.data.wording import main_change, place
from tabcap_training.evaluation.caption_words import (
    EVENT_WORDS,
    first_place,
    names_event,
    names_object,
    says_no_change,
    says_several,
)
from tabcap_training.evaluation.cases import NO_COLOUR, Case
from tabcap_training.evaluation.location import grade_location
from tabcap_training.evaluation.trials import Trial

Grades = dict[str, list[bool]]
CLOSE_COUNT = 0.15


def grade(trial: Trial, by_fields: bool) -> Grades:
    case, result = trial.case, trial.result
    grades = {"change_found" if case.pair.changed else "no_change_recognised": [result.changed == case.pair.changed]}
    grades["caption_agrees_with_score"] = [says_no_change(result.caption) != result.changed]
    grades |= _grade_naming(case.pair.changes, result, by_fields)
    if by_fields:
        grades |= _grade_details(case, _largest(result)) | _grade_count(case, result)
    if case.located:
        grades |= grade_location(case, result)
        if any(change.object for change in case.pair.changes) and not case.pair.captions:
            grades |= _grade_number_and_place(case, result, by_fields)
    if trial.zeroed:
        grades["zeroed_says_no_change"] = [says_no_change(trial.zeroed.caption)]
    if trial.corrected:
        grades["right_unedited"] = [is_right(case, result, by_fields)]
        grades["right_corrected"] = [is_right(case, trial.corrected, by_fields)]
        if case.pair.changed and not grades["right_unedited"][0]:
            grades["wrong_put_right"] = grades["right_corrected"]
    grades["moved_map_names_it"] = [_hits(target, answer, by_fields)[0] for target, answer in trial.moved]
    return grades


def is_right(case: Case, result: Result, by_fields: bool) -> bool:
    """It says "no change" when there is none, and otherwise names a true change as far as the labels do."""
    unchanged = not result.changed if by_fields else says_no_change(result.caption)
    if unchanged or not case.pair.changed:
        return unchanged != case.pair.changed
    grades = _grade_naming(case.pair.changes, result, by_fields)
    return all(grades.get("object_and_event", grades.get("event", [])))


def _grade_naming(labels: Sequence[LabelledChange], result: Result, by_fields: bool) -> Grades:
    named = [label for label in labels if label.object]
    if not named:  # a public set may say no more than that something changed
        events = [_hits(label, result, by_fields)[1] for label in labels if label.event in EVENT_WORDS]
        return {"event": [any(events)]} if events else {}
    hits = [_hits(label, result, by_fields) for label in named]
    grades = {
        "object": [any(noun for noun, _ in hits)],
        "event": [any(event for _, event in hits)],
        "object_and_event": [any(map(all, hits))],
    }
    if all(label.event == "moved" for label in named):
        grades["move_called_move"] = grades["event"]
    return grades


def _hits(label: LabelledChange, result: Result, by_fields: bool) -> tuple[bool, bool]:
    """Whether the answer has the label's noun and its event. One cover's going is as true as the other's coming."""
    change = _largest(result)

    def has(noun: str, event: str) -> tuple[bool, bool]:
        if by_fields:
            return (_is_called(change, noun), change.event == event) if change else (False, False)
        return names_object(result.caption, noun), names_event(result.caption, event)

    covers = (label.before_object, "disappeared"), (label.after_object, "appeared")
    return (
        (True, True)
        if any(noun and all(has(noun, event)) for noun, event in covers)
        else has(label.object, label.event)
    )


def _grade_details(case: Case, change: Change | None) -> Grades:
    grades = {}
    if case.noun:
        grades["fine_noun"] = [change is not None and _is_called(change, case.noun)]
    said = change.colour if change else None
    if case.colour == NO_COLOUR:
        grades["colour_withheld"] = [said is None]
    elif case.colour:
        grades["colour_said"] = [said is not None]
        grades["colour_right"] = [said == case.colour] if said else []
    covers = {(label.before_object, label.after_object) for label in case.pair.changes}
    if covers := {both for both in covers if all(both)}:
        grades["both_covers"] = [change is not None and (change.before_object, change.after_object) in covers]
    return grades


def _grade_count(case: Case, result: Result) -> Grades:
    """For each labelled category, the number of its changes. A number in the labels goes before a mask's blobs."""
    true = Counter(change.object for change in case.pair.changes)
    if case.count:
        true = Counter({case.category: case.count})
    elif not case.counted:
        return {}
    found = {noun: sum(not noun or _is_called(change, noun) for change in result.changes) for noun in true}
    return {
        "count_exact": [found[noun] == count for noun, count in true.items()],
        "count_close": [abs(found[noun] - count) <= CLOSE_COUNT * count for noun, count in true.items()],
    }


def _grade_number_and_place(case: Case, result: Result, by_fields: bool) -> Grades:
    """Among changes of several kinds, both belong to the kind that the answer speaks of."""
    true = facts(case.pair)
    spoken = [fact for fact, label in zip(true, case.pair.changes, strict=True) if all(_hits(label, result, by_fields))]
    subject, count = main_change(spoken or true)
    alike = [fact for fact in true if (fact.object, fact.event) == (subject.object, subject.event)]
    grades = {
        "one_or_several": [says_several(result.caption) == (count > 1)],
        "place": [any(first_place(result.caption) == place(fact.x, fact.y) for fact in alike)],
    }
    if by_fields:
        main = _largest(result)
        kin = sum((each.category, each.event) == (main.category, main.event) for each in result.changes) if main else 0
        grades["one_or_several_changes"] = [min(kin, 2) == min(count, 2)]
    return grades


def _is_called(change: Change, noun: str) -> bool:
    noun = "other" if noun == "object" else noun  # training sets' word for a change without a class
    return noun in {name.lower() for name in (change.category, change.object) if name}


def _largest(result: Result) -> Change | None:
    def area(change: Change) -> float:
        x0, y0, x1, y1 = change.box
        return (x1 - x0) * (y1 - y0) if change.area is None else change.area

    return max(result.changes, key=area, default=None)
