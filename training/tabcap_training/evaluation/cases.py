"""Labelled pairs to score, from a training set or from a manifest's columns."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from tabcap.classes import Only
from tabcap.edits import parse_box
from tabcap.errors import InputError, SetupError
from tabcap.images import image_size
from tabcap.results import Box
from tabcap_training.data.labelled import read_mask
from tabcap_training.data.pairs import LabelledChange, Pair, Part

NO_COLOUR = "none"
_UNCHANGED = ("none", "no change", "unchanged")
_EVENTS = ("appeared", "disappeared", "moved", "changed")
_ANSWERS = dict.fromkeys(("1", "true", "yes"), True) | dict.fromkeys(("0", "false", "no"), False)


@dataclass(frozen=True)
class Case:
    pair: Pair
    source: str = ""
    condition: str = ""
    noun: str = ""
    """Finer than its changes' `object`, which holds the category."""
    box: Box | None = None
    """One around the whole change, where the labels give it."""
    count: int | None = None
    """How many things of its kind changed, where the labels give a number."""
    colour: str = ""
    """Of the largest change; `NO_COLOUR` where none should be said."""
    from_manifest: bool = False

    @property
    def kind(self) -> str:
        return _only_one({f"{change.object} {change.event}".strip() for change in self.pair.changes})

    @property
    def category(self) -> str:
        return _only_one({change.object for change in self.pair.changes})

    @property
    def located(self) -> bool:
        """Whether the labels say where; an unchanged pair needs no mask to say "nowhere"."""
        return all(change.before or change.after for change in self.pair.changes)

    @property
    def outlined(self) -> bool:
        """Whether they say so to the pixel."""
        return self.located and all(part.mask for part in self._parts())

    @property
    def counted(self) -> bool:
        """Whether each labelled change is one thing. A manifest's box may hold several, and its move has two blobs."""
        if not self.from_manifest:
            return self.located
        return self.outlined and all(change.event != "moved" for change in self.pair.changes)

    def parts(self) -> list[np.ndarray]:
        return [part.pixels(self.pair.size) > 0 for part in self._parts()]

    def mask(self) -> np.ndarray:
        return np.any([np.zeros(self.pair.size[::-1], bool), *self.parts()], axis=0)

    def boxes(self) -> list[Box]:
        """One for each change; that of a move spans both of its places."""
        corners = ([part.box for part in (change.before, change.after) if part] for change in self.pair.changes)
        spans = [(*np.min(boxes, axis=0)[:2], *np.max(boxes, axis=0)[2:]) for boxes in corners if boxes]
        return [self.box] if self.box else spans

    def narrowed(self, only: Only) -> Self:
        """Without the changes that the labels call something else."""
        kept = tuple(
            change
            for change in self.pair.changes
            if not change.object or only.matching(change.object, self.noun, change.before_object, change.after_object)
        )
        if not only or kept == self.pair.changes:
            return self
        return replace(
            self,
            pair=self.pair.model_copy(update={"changes": kept, "captions": ()}),
            noun="",
            box=None,
            count=None,
            colour="",
        )

    def _parts(self) -> list[Part]:
        return [part for change in self.pair.changes for part in (change.before, change.after) if part]


def _only_one(names: set[str]) -> str:
    return "none" if not names else names.pop() if len(names) == 1 else "several kinds"


def from_row(id: str, before: Path, after: Path, columns: Mapping[str, object], folder: Path) -> Case:
    """A manifest row; docs/training.md lists its columns. Each blob of a mask is a change."""
    row = {name.strip().lower(): "" if value is None else str(value).strip() for name, value in columns.items()}
    event, category, noun, gone, come, domain, condition = (
        row.get(name, "").lower() for name in ("event", "category", "object", "from", "to", "domain", "condition")
    )
    try:
        changed, size = _has_changed(event, row.get("changed", "").lower()), image_size(after, "after image")
        box = np.array(parse_box(row["box"].replace(";", " "))) if changed and row.get("box") else None
        things = _count(row.get("count", "")) if changed else None
    except InputError as error:
        raise SetupError(f'pair "{id}": {error.message}') from error
    parts: list[Part | None] = [None] if changed else []
    if changed and row.get("mask"):
        mask = read_mask(folder / row["mask"].replace("\\", "/")) > 0
        if not mask.any():
            raise SetupError(f'pair "{id}" is labelled as changed, but its mask {row["mask"]} is empty')
        count, labels = cv2.connectedComponents(mask.astype(np.uint8))
        parts = [Part.from_mask(labels == label) for label in range(1, count)]
        box = None if box is None else box * (mask.shape[::-1] * 2) / (size * 2)
        size = (mask.shape[1], mask.shape[0])
    whole = None if box is None else Part(box=box.round().astype(int).tolist())
    if whole and not whole.pixels(size).any():
        raise SetupError(f'pair "{id}": its box "{row["box"]}" holds no pixel of the image; give x0 y0 x1 y1 in pixels')
    changes = tuple(
        LabelledChange(
            event=event,
            object=category or noun,
            before=None if event == "appeared" else part or whole,
            after=None if event == "disappeared" else part or whole,
            before_object=gone,
            after_object=come,
        )
        for part in parts
    )
    captions = (row["caption"],) if row.get("caption") else ()
    pair = Pair(
        id=id,
        before=str(before),
        after=str(after),
        split="test",
        size=size,
        domain=domain,
        changes=changes,
        captions=captions,
    )
    if not changed:
        return Case(pair, row.get("source", ""), condition)
    colour = (row.get("colour") or row.get("color", "")).lower().replace("gray", "grey")
    finer = noun if category else ""
    case = Case(pair, row.get("source", ""), condition, finer, whole.box if whole else None, from_manifest=True)
    return replace(case, count=things, colour=colour)


def _count(text: str) -> int | None:
    """A spreadsheet or a data frame may write 3 as 3.0."""
    if not text:
        return None
    if not (number := re.fullmatch(r"([1-9]\d{0,5})([.,]0{1,2})?", text)):
        raise InputError(f'the count is "{text}"; a changed pair takes a whole number from 1, in digits')
    return int(number[1])


def _has_changed(event: str, answer: str) -> bool:
    if event not in ("", *_UNCHANGED, *_EVENTS):
        raise InputError(f'the event is "{event}"; the "event" column takes none, {", ".join(_EVENTS)}')
    if answer and answer not in _ANSWERS:
        raise InputError(f'"changed" is "{answer}"; it takes {", ".join(_ANSWERS)}')
    if not (event or answer):
        raise InputError('it has no label; fill in the column "event" or "changed"')
    if event and answer and _ANSWERS[answer] != (event in _EVENTS):
        raise InputError(f'"changed" is {answer}, but the event is "{event}"')
    return _ANSWERS[answer] if answer else event in _EVENTS
