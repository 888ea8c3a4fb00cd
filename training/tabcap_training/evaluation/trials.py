"""Asking a captioner about every case: as it is, with the attention zeroed, and with it corrected."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

import numpy as np
from rich.console import Console
from rich.progress import track

from tabcap import Captioner, Edit, InputError, Result
from tabcap_training.data.geometry import cover, focus_map
from tabcap_training.evaluation.cases import Case

Correction = Literal["region", "patch"]
"""The true attention: spread over the change, or on its one best patch, as the TAB paper has it."""


@dataclass(frozen=True)
class Trial:
    case: Case
    result: Result
    zeroed: Result | None = None
    corrected: Result | None = None


def run_trials(captioner: Captioner, cases: Sequence[Case], correction: Correction | None) -> list[Trial]:
    """With no `correction`, or a model that cannot be edited, the editing experiments are left out."""
    info = captioner.info()

    def trial(case: Case) -> Trial:
        def ask(edit: Edit | None) -> Result:
            try:
                return captioner.caption(case.pair.before, case.pair.after, edit=edit, id=case.pair.id)
            except InputError as error:  # leaving the pair out would flatter the figures
                raise InputError(f'pair "{case.pair.id}": {error.message}', error.code) from error

        result = ask(None)
        if correction is None or not info.editable:
            return Trial(case, result)
        zeroed = ask(Edit(zero=True))
        if not case.pair.changed:
            return Trial(case, result, zeroed, zeroed)
        return Trial(case, result, zeroed, ask(_true_attention(case, info.grid, correction)) if case.located else None)

    pool = ThreadPoolExecutor(4)
    try:
        return list(track(pool.map(trial, cases), "evaluating", len(cases), console=Console(stderr=True)))
    finally:
        pool.shutdown(cancel_futures=True)


def _true_attention(case: Case, grid: int, correction: Correction) -> Edit:
    maps = focus_map(np.sum([cover(change, case.pair.size, grid) for change in case.pair.changes], axis=0))
    if correction == "patch":
        maps = np.eye(maps.shape[1])[maps.argmax(axis=1)]
    before, after = maps[:, 1:].reshape(2, grid, grid).tolist()
    return Edit(before=before, after=after)
