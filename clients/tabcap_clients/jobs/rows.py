"""The rows of results.jsonl: a result or an error, with what the job knows about the pair."""

import hashlib
import json
import os
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, SerializeAsAny
from pydantic_core import to_jsonable_python

from tabcap import Change, Result, TabcapError
from tabcap.classes import Only
from tabcap.results import Alignment, Attention, Box, ModelRef, Notice, PatchValues

Status = Literal["changed", "scene_change", "unchanged", "no_data", "error"]

Record = TypeVar("Record", bound=BaseModel)

FAINTEST_SCORE = 0.05  # below it a map shows nothing, and would be nine tenths of the row


class Unfiltered(BaseModel):
    """What a row said before `--only` narrowed it, so that results.jsonl holds the whole answer."""

    status: Status
    changed: bool | None
    score: float | None
    caption: str | None
    changes: Sequence[SerializeAsAny[Change]]


class Row(BaseModel):
    """Each job adds its own fields in a subclass. A new one needs a default, for the rows that are stored."""

    model_config = ConfigDict(extra="allow")

    CSV_COLUMNS: ClassVar[tuple[str, ...]] = ()
    """The subclass's fields that results.csv shows."""
    CHANGE_LISTS: ClassVar[tuple[str, ...]] = ("changes",)

    id: str
    format_version: int = 1
    status: Status = "error"
    """Until the row is answered."""
    changed: bool | None = None
    score: float | None = None
    caption: str | None = None
    confidence: float | None = None
    changes: Sequence[SerializeAsAny[Change]] = []
    attention: Attention | None = None
    alignment: Alignment | None = None
    size: tuple[int, int] | None = None
    warnings: list[Notice] = []
    model: ModelRef | None = None
    error: Notice | None = None
    pictures: list[str] = []
    """Names from `Pictures.save`. They are kept for as long as the row is."""
    columns: dict[str, Any] = {}
    """The user's own columns, carried through."""
    unfiltered: Unfiltered | None = None
    key: str = ""
    """Identifies the input. An earlier row is reused if its key starts with this one, so that a job which can no
    longer see a file leaves that file's part out and keeps the result."""

    def answered(self, result: Result) -> Self:
        fields = {name: value for name, value in result if name not in ("id", "attention") and value is not None}
        if result.attention and (result.changed or result.score >= FAINTEST_SCORE):
            maps = {side: np.round(getattr(result.attention, side), 5).tolist() for side in ("before", "after")}
            fields["attention"] = Attention(**maps)
        return self.model_copy(update=fields | {"status": "changed" if result.changed else "unchanged"})

    def failed(self, error: TabcapError) -> Self:
        return self.model_copy(update={"status": "error", "error": Notice(code=error.code, message=error.message)})

    @property
    def frame(self) -> Box:
        """What was compared, in the pixels of its changes."""
        return 0, 0, *(self.size or (1, 1))

    def narrowed(self, only: Only) -> Self:
        """The row as the outputs show it. `whole` undoes this."""
        fields = only.narrowed(self.changes, self.frame)
        if not fields:
            return self
        if self.status == "scene_change":
            fields = {"changes": fields["changes"]}
        elif not fields["changes"]:
            fields["status"] = "unchanged"
        earlier = Unfiltered(**{name: getattr(self, name) for name in Unfiltered.model_fields})
        return self.model_copy(update=fields | {"unfiltered": earlier})

    def whole(self) -> Self:
        if self.unfiltered is None:
            return self
        fields = self.stored()
        earlier = fields.pop("unfiltered")
        return self.model_validate(fields | earlier)

    def stored(self) -> dict[str, Any]:
        """An empty field is left out unless it was given, as is a change's missing side."""
        unsaid = {name for name, value in self if value in (None, [], {}) and name not in self.model_fields_set}
        fields = self.model_dump(exclude=unsaid)
        for change in fields.get("changes", ()):
            for side in ("before_box", "after_box"):
                if change[side] is None:
                    del change[side]
        return fields

    def line(self) -> bytes:
        """For results.jsonl. The embeddings stay in the store."""
        fields = self.stored()
        for holder in (fields, fields.get("unfiltered") or {}):
            for name in self.CHANGE_LISTS:
                for change in holder.get(name, ()):
                    change.pop("embedding", None)
        return to_json(fields) + b"\n"


def to_json(value: object) -> bytes:
    # Pydantic's own JSON refuses the lone surrogates that stand for a file name's undecodable bytes.
    return json.dumps(value, default=to_jsonable_python).encode()


def from_json(text: bytes, kind: type[Record]) -> Record:
    return kind.model_validate(json.loads(text))


def heat(attention: PatchValues) -> np.ndarray:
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
