"""Two models' answers to the same pairs, with an interval for each difference."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from tabcap import ModelInfo
from tabcap_training.evaluation.grading import grade, is_right
from tabcap_training.evaluation.location import pixel_counts
from tabcap_training.evaluation.trials import Trial

RESAMPLES = 2000
ENOUGH_SCENES = 10  # to draw whole scenes, whose pairs go right and wrong together
CLEAR_LOSS = 2.0  # points
FOUND, QUIET, BALANCED = "change_found", "no_change_recognised", "balanced_accuracy"
DECIDING = (BALANCED, "object_and_event", "pixel_f1", "box_recall")
_SHARES = (FOUND, QUIET, "object_and_event", "count_exact", "colour_right", "box_iou", "box_recall", "box_precision")


class Difference(BaseModel):
    """In percentage points. `low` and `high` bound the new figure minus the old, with 95% confidence."""

    old: float
    new: float
    low: float
    high: float
    clearly_worse: bool


class Comparison(BaseModel):
    model: ModelInfo
    """The old one."""
    overall: dict[str, Difference]
    by_domain: dict[str, dict[str, Difference]]
    now_wrong: list[str]
    now_right: list[str]
    clearly_worse: bool


def compare(new: Sequence[Trial], old: Sequence[Trial], new_model: ModelInfo, old_model: ModelInfo) -> Comparison:
    by_fields = bool(new_model.categories), bool(old_model.categories)
    tallies = [_tallies(trials, fields) for trials, fields in zip((new, old), by_fields, strict=True)]
    pairs = [trial.case.pair for trial in new]

    def differences(rows: list[int]) -> dict[str, Difference]:
        weights = _resamples([pairs[row].scene for row in rows])
        return _differences(*(_figures(each, rows, weights) for each in tallies))

    overall = differences(list(range(len(pairs))))
    domains = sorted({pair.domain for pair in pairs})
    by_domain = {
        domain: differences([row for row, pair in enumerate(pairs) if pair.domain == domain])
        for domain in domains
        if domain and len(domains) > 1
    }
    right_now = [is_right(trial.case, trial.result, by_fields[0]) for trial in new]
    right_then = [is_right(trial.case, trial.result, by_fields[1]) for trial in old]
    outcomes = list(zip(pairs, right_now, right_then, strict=True))
    return Comparison(
        model=old_model,
        overall=overall,
        by_domain=by_domain,
        now_wrong=[pair.id for pair, now, then in outcomes if then and not now],
        now_right=[pair.id for pair, now, then in outcomes if now and not then],
        clearly_worse=any(each.clearly_worse for group in (overall, *by_domain.values()) for each in group.values()),
    )


def _tallies(trials: Sequence[Trial], by_fields: bool) -> dict[str, np.ndarray]:
    """For each figure, every pair's part of its numerator and of its denominator: [pairs, 2]."""
    tallies = {name: np.zeros((len(trials), 2)) for name in (*_SHARES, "pixel_f1")}
    for row, trial in enumerate(trials):
        for name, hits in grade(trial, by_fields).items():
            if name in tallies:
                tallies[name][row] = sum(hits), len(hits)
        if trial.case.outlined:
            both, outlined, labelled = pixel_counts(trial.case, trial.result)
            tallies["pixel_f1"][row] = 2 * both, outlined + labelled
    return tallies


def _resamples(scenes: list[str]) -> np.ndarray:
    """How often each pair counts in each resample of the bootstrap. In the first row each counts once."""
    _, units = np.unique(scenes, return_inverse=True)
    if "" in scenes or units.max() + 1 < ENOUGH_SCENES:
        units = np.arange(len(scenes))
    count = units.max() + 1
    drawn = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), RESAMPLES)
    return np.vstack([np.ones(count), drawn])[:, units]


def _figures(tallies: dict[str, np.ndarray], rows: list[int], weights: np.ndarray) -> dict[str, np.ndarray]:
    """Each figure in every resample; NaN in one that has no case for it."""
    figures = {}
    for name, tally in tallies.items():
        hits, cases = (weights @ tally[rows]).T
        if cases[0]:
            figures[name] = 100 * hits / np.where(cases, cases, np.nan)
    if FOUND in figures and QUIET in figures:
        figures[BALANCED] = (figures[FOUND] + figures[QUIET]) / 2
    return figures


def _differences(new: dict[str, np.ndarray], old: dict[str, np.ndarray]) -> dict[str, Difference]:
    deciding = DECIDING if BALANCED in new else (*DECIDING, FOUND, QUIET)
    differences = {}
    for name in (name for name in new if name in old):
        gains = new[name] - old[name]
        low, high = np.nanpercentile(gains, [2.5, 97.5])
        differences[name] = Difference(
            old=round(old[name][0], 1),
            new=round(new[name][0], 1),
            low=round(low, 1),
            high=round(high, 1),
            clearly_worse=bool(name in deciding and high < 0 and gains[0] <= -CLEAR_LOSS),
        )
    return differences
