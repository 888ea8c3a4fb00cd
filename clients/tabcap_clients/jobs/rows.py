"""The rows of results.jsonl: a result or an error, with what the source knows about the pair."""

import hashlib
import os
import re
from typing import Any, Literal

import numpy as np

from tabcap import Result
from tabcap.results import Grid

Record = dict[str, Any]
Status = Literal["changed", "scene_change", "unchanged", "no_data", "error"]

FAINTEST_SCORE = 0.05  # below it a map shows nothing, and would be nine tenths of the row
_PLACE = re.compile(r"\s+(?:in|on|at) the(?:[ -](?:top|bottom|upper|lower|left|right|centre|center|middle))+$")


def to_record(result: Result) -> Record:
    record = result.model_dump(mode="json", exclude={"id", "attention"}, exclude_none=True)
    if result.attention and (result.changed or result.score >= FAINTEST_SCORE):
        record["attention"] = {side: np.round(values, 5).tolist() for side, values in result.attention}
    return {"status": "changed" if result.changed else "unchanged", **record}


def without_place(caption: str) -> str:
    """A caption without its closing "in the top left", which misleads once its tile is part of a larger scene."""
    return _PLACE.sub("", caption)


def heat(attention: Grid) -> np.ndarray:
    """A map scaled so that its peak is its patch mass: near 1 on any sure change, however many patches share it."""
    values = np.asarray(attention, np.float32)
    return values * (min(values.sum(), 1) / max(values.max(), 1e-9))


def digest(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=8).hexdigest()


def file_stamp(*paths: str | os.PathLike[str]) -> str:
    """Changes when one of the files is replaced; empty if one cannot be seen."""
    try:
        return digest(*((status.st_size, status.st_mtime_ns) for status in map(os.stat, paths)))
    except (OSError, ValueError):
        return ""
