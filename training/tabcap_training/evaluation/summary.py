"""The figures of an evaluation, overall and by domain and change type. Shares are percentages."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from tabcap import ModelInfo
from tabcap.documents import Document
from tabcap_training.evaluation import baseline
from tabcap_training.evaluation.caption_metrics import score_captions
from tabcap_training.evaluation.marks import mark, points_right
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
    by_change: dict[str, Figures]
    calibration: Calibration
    pg_threshold: float | None
    captions: dict[str, float | None] = {}
    notes: list[str] = []


def choose_threshold(validation: Sequence[Trial]) -> float | None:
    """The threshold with the best PG+ on these trials."""
    scores = {threshold: _pg_plus(validation, threshold) for threshold in THRESHOLDS}
    return max((t for t in THRESHOLDS if scores[t]), key=lambda t: scores[t]["pg_plus"].value, default=None)


def summarise(trials: Sequence[Trial], model: ModelInfo, pg_threshold: float | None, metrics: Sequence[str]) -> Summary:
    """`metrics` names the caption metrics, which apply to the pairs that have reference captions."""
    marks = [mark(trial) for trial in trials]
    pixels = [baseline.differences(trial.case) for trial in trials]

    def figures(indices: Sequence[int]) -> Figures:
        hits: dict[str, list[bool]] = defaultdict(list)
        for index in indices:
            for name, values in marks[index].items():
                hits[name] += values
        found = {name: _share(values) for name, values in sorted(hits.items()) if values}
        found |= _balanced("balanced_accuracy", hits["change_found"], hits["no_change_recognised"])
        changed = [trials[i].case.pair.changed for i in indices]
        if (yardstick := baseline.best_balanced_accuracy([pixels[i] for i in indices], changed)) is not None:
            found["pixel_difference"] = Figure(value=round(100 * yardstick, 1), n=len(indices))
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
        by_change=grouped([trial.case.kind for trial in trials]),
        calibration=_calibration(trials),
        pg_threshold=pg_threshold,
        captions=captions,
        notes=notes,
    )


def _share(hits: Sequence[bool]) -> Figure:
    return Figure(value=round(100 * float(np.mean(hits)), 1), n=len(hits))


def _balanced(name: str, changed: Sequence[bool], unchanged: Sequence[bool]) -> Figures:
    if not changed or not unchanged:
        return {}
    return {
        name: Figure(value=round(50 * float(np.mean(changed) + np.mean(unchanged)), 1), n=len(changed) + len(unchanged))
    }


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
