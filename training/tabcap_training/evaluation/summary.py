"""The figures of an evaluation, overall and for each group of pairs. Shares are percentages."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from tabcap import ModelInfo
from tabcap.documents import Document
from tabcap_training.evaluation.baseline import Baseline, Reading, best_balanced_accuracy, best_f1, pixel_difference
from tabcap_training.evaluation.caption_metrics import score_captions
from tabcap_training.evaluation.comparison import Comparison
from tabcap_training.evaluation.grading import grade
from tabcap_training.evaluation.location import pixel_counts, points_right
from tabcap_training.evaluation.pointing_game import pointing_game
from tabcap_training.evaluation.trials import Trial

# The paper's steps of 0.05, and finer ones below, since a map spread over a large change never reaches 0.05.
THRESHOLDS = (0.001, 0.002, 0.005, 0.01, 0.02, *(round(0.05 * step, 2) for step in range(1, 20)))
BINS = 10


class Figure(BaseModel):
    value: float
    n: int


Figures = dict[str, Figure]


class Calibration(BaseModel):
    brier: float
    expected_error: float
    bins: list[tuple[float, float, int]]  # mean score, share changed, pairs


class Summary(Document):
    model: ModelInfo
    overall: Figures
    by_domain: dict[str, Figures]
    by_source: dict[str, Figures] = {}
    by_condition: dict[str, Figures] = {}
    by_category: dict[str, Figures] = {}
    by_change: dict[str, Figures]
    calibration: Calibration
    pg_threshold: float | None
    captions: dict[str, float | None] = {}
    notes: list[str] = []
    against: Comparison | None = None


def choose_threshold(validation: Sequence[Trial]) -> float | None:
    """The threshold with the best PG+ on these trials."""
    scores = {threshold: _pg_plus(validation, threshold) for threshold in THRESHOLDS}
    return max((t for t in THRESHOLDS if scores[t]), key=lambda t: scores[t]["pg_plus"].value, default=None)


def summarise(
    trials: Sequence[Trial],
    model: ModelInfo,
    pg_threshold: float | None,
    metrics: Sequence[str],
    features: Baseline | None = None,
) -> Summary:
    """`metrics` names the caption metrics, which apply to the pairs that have reference captions."""
    grades = [grade(trial, by_fields=bool(model.categories)) for trial in trials]
    counts = {index: pixel_counts(t.case, t.result) for index, t in enumerate(trials) if t.case.outlined}
    baselines = {"pixel_difference": pixel_difference} | ({"feature_distance": features} if features else {})
    readings = {name: [Reading.of(baseline, trial.case) for trial in trials] for name, baseline in baselines.items()}

    def figures(indices: Sequence[int]) -> Figures:
        hits: dict[str, list[bool]] = defaultdict(list)
        for index in indices:
            for name, values in grades[index].items():
                hits[name] += values
        found = {name: _share(values) for name, values in sorted(hits.items()) if values}
        found |= _balanced("balanced_accuracy", hits["change_found"], hits["no_change_recognised"])
        changed = [trials[i].case.pair.changed for i in indices]
        outlined = [index for index in indices if index in counts]
        found |= _figure("pixel_f1", best_f1([counts[index] for index in outlined]), len(outlined))
        for name, read in readings.items():
            found |= _figure(
                name, best_balanced_accuracy([read[i].percentiles for i in indices], changed), len(indices)
            )
            found |= _figure(f"{name}_f1", best_f1([read[i].pixel_counts for i in outlined]), len(outlined))
        return found | (_pg_plus([trials[i] for i in indices], pg_threshold) if pg_threshold else {})

    def grouped(keys: list[str]) -> dict[str, Figures]:
        return {key: figures([i for i, own in enumerate(keys) if own == key]) for key in sorted(set(keys)) if key}

    captions: dict[str, float | None] = {}
    notes = [] if pg_threshold else ["PG+ is left out: its threshold needs validation pairs with masks or boxes."]
    if worded := {str(index): trial for index, trial in enumerate(trials) if trial.case.pair.captions}:
        said = {key: trial.result.caption for key, trial in worded.items()}
        scored = score_captions(said, {key: trial.case.pair.captions for key, trial in worded.items()}, metrics)
        captions, notes = dict(scored.scores), [*notes, *scored.notes]
    if not model.editable:
        captions["pointing_game"] = pointing_game([t.case.pair for t in trials], [t.result for t in trials])

    return Summary(
        model=model,
        overall=figures(range(len(trials))),
        by_domain=grouped([trial.case.pair.domain for trial in trials]),
        by_source=grouped([trial.case.source for trial in trials]),
        by_condition=grouped([trial.case.condition for trial in trials]),
        by_category=grouped([trial.case.category for trial in trials]),
        by_change=grouped([trial.case.kind for trial in trials]),
        calibration=_calibration(trials),
        pg_threshold=pg_threshold,
        captions=captions,
        notes=notes,
    )


def _share(hits: Sequence[bool]) -> Figure:
    return Figure(value=round(100 * float(np.mean(hits)), 1), n=len(hits))


def _figure(name: str, share: float | None, count: int) -> Figures:
    return {} if share is None else {name: Figure(value=round(100 * share, 1), n=count)}


def _balanced(name: str, changed: Sequence[bool], unchanged: Sequence[bool]) -> Figures:
    if not changed or not unchanged:
        return {}
    return _figure(name, float(np.mean(changed) + np.mean(unchanged)) / 2, len(changed) + len(unchanged))


def _pg_plus(trials: Sequence[Trial], threshold: float) -> Figures:
    hits = defaultdict(list)
    for trial in trials:
        if trial.case.located and trial.result.attention:
            hits[trial.case.pair.changed].append(points_right(trial.case, trial.result, threshold))
    return _balanced("pg_plus", hits[True], hits[False])


def _calibration(trials: Sequence[Trial]) -> Calibration:
    scores = np.array([trial.result.score for trial in trials])
    truth = np.array([trial.case.pair.changed for trial in trials])
    numbers = np.minimum(BINS - 1, (scores * BINS).astype(int))
    members = [numbers == number for number in np.unique(numbers)]
    bins = [(round(float(scores[m].mean()), 4), round(float(truth[m].mean()), 4), int(m.sum())) for m in members]
    error = sum(abs(said - seen) * count for said, seen, count in bins) / len(trials)
    return Calibration(brier=round(float(np.mean((scores - truth) ** 2)), 4), expected_error=round(error, 4), bins=bins)
