"""Asking a captioner about every case: as it is, and with the attention zeroed, corrected and moved."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, Unpack

import numpy as np
from rich.console import Console
from rich.progress import track

from tabcap import Captioner, Edit, InputError, Result
from tabcap.classes import Only
from tabcap.request import RequestOptions
from tabcap_training.data.geometry import cover, focus_map, paper_map
from tabcap_training.data.pairs import LabelledChange
from tabcap_training.evaluation.cases import Case

Correction = Literal["region", "patch"]
"""The true attention: spread over the change, or on the one patch that the TAB paper trains towards."""

_ALL = Only()


@dataclass(frozen=True)
class Trial:
    case: Case
    result: Result
    zeroed: Result | None = None
    corrected: Result | None = None
    moved: Sequence[tuple[LabelledChange, Result]] = ()
    """Of two unlike changes, each with the answer when all attention lies on it."""


def run_trials(
    captioner: Captioner,
    cases: Sequence[Case],
    correction: Correction | None,
    only: Only = _ALL,
    **options: Unpack[RequestOptions],
) -> list[Trial]:
    """With no `correction`, or a model that cannot be edited, the editing experiments are left out."""
    info = captioner.info()

    def trial(case: Case) -> Trial:
        pair = case.pair

        def ask(edit: Edit | None) -> Result:
            try:
                result = captioner.caption(pair.before, pair.after, id=pair.id, **(options | {"edit": edit}))
            except InputError as error:  # leaving the pair out would flatter the figures
                raise InputError(f'pair "{pair.id}": {error.message}', error.code) from error
            return only.apply(result)

        result = ask(None)
        if correction is None or not info.editable:
            return Trial(case, result)
        zeroed = ask(Edit(zero=True))
        if not case.pair.changed:
            return Trial(case, result, zeroed, zeroed)
        if not case.located:
            return Trial(case, result, zeroed)
        covers = np.array([cover(change, pair.size, info.grid) for change in pair.changes])
        moved = [(pair.changes[i], ask(_as_edit(focus_map(covers[i])))) for i in _two_unlike(pair.changes, covers)]
        if correction == "region":
            return Trial(case, result, zeroed, ask(_as_edit(focus_map(covers.sum(axis=0)))), moved)
        patches = paper_map(pair, info.size, info.size // info.grid)
        return Trial(case, result, zeroed, ask(_as_edit(patches / patches.sum(axis=1, keepdims=True))), moved)

    pool = ThreadPoolExecutor(4)
    try:
        return list(track(pool.map(trial, cases), "evaluating", len(cases), console=Console(stderr=True)))
    finally:
        pool.shutdown(cancel_futures=True)


def _two_unlike(changes: Sequence[LabelledChange], covers: np.ndarray) -> tuple[int, ...]:
    """The largest two of different categories that share no patch, if there are such."""
    named = [
        index for index in np.argsort(-covers.sum(axis=(1, 2, 3))) if changes[index].object and covers[index].any()
    ]
    touched = covers.any(axis=1)
    apart = (
        (i, j)
        for i, j in combinations(named, 2)
        if changes[i].object != changes[j].object and not (touched[i] & touched[j]).any()
    )
    return next(apart, ())


def _as_edit(maps: np.ndarray) -> Edit:
    before, after = maps[:, 1:].reshape(2, math.isqrt(maps.shape[1] - 1), -1).tolist()
    return Edit(before=before, after=after)
