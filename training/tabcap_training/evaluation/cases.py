"""Labelled pairs to score, from a training set or from a manifest's columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from tabcap.errors import SetupError
from tabcap_training.data.labelled import read_mask
from tabcap_training.data.pairs import LabelledChange, Pair, Part

_UNCHANGED = {"none", "no change", "unchanged"}
_EVENTS = {"appeared", "disappeared", "moved"}


@dataclass(frozen=True)
class Case:
    pair: Pair
    kind: str  # the change type that results are broken down by

    @property
    def located(self) -> bool:
        """Whether the labels say where; an unchanged pair needs no mask to say "nowhere"."""
        return all(change.before or change.after for change in self.pair.changes)

    def parts(self) -> list[np.ndarray]:
        sides = (part for change in self.pair.changes for part in (change.before, change.after))
        return [part.pixels(self.pair.size) > 0 for part in sides if part]


def from_pair(pair: Pair) -> Case:
    kinds = {f"{change.object} {change.event}".strip() for change in pair.changes}
    return Case(pair, "none" if not kinds else kinds.pop() if len(kinds) == 1 else "several kinds")


def from_row(id: str, before: Path, after: Path, columns: Mapping[str, object], folder: Path) -> Case:
    """A manifest row with `event` and, optionally, `object`, `domain`, `mask` and `caption`. Each blob is a change."""
    row = {name.strip().lower(): str(value or "").strip() for name, value in columns.items()}
    event, noun, domain = (row.get(name, "").lower() for name in ("event", "object", "domain"))
    if event not in _UNCHANGED | _EVENTS:
        raise SetupError(
            f'pair "{id}" has the event "{event}"; the "event" column takes none, {", ".join(sorted(_EVENTS))}'
        )
    size, changes = (1, 1), [] if event in _UNCHANGED else [LabelledChange(event=event, object=noun)]
    if changes and row.get("mask"):
        mask = read_mask(folder / row["mask"].replace("\\", "/")) > 0
        if not mask.any():
            raise SetupError(f'pair "{id}" has the event "{event}", but its mask {row["mask"]} is empty')
        count, labels = cv2.connectedComponents(mask.astype(np.uint8))
        size = (mask.shape[1], mask.shape[0])
        parts = [Part.from_mask(labels == label) for label in range(1, count)]
        gone, come = event != "appeared", event != "disappeared"
        located = [
            LabelledChange(event=event, object=noun, before=p if gone else None, after=p if come else None)
            for p in parts
        ]
        changes = located
    pair = Pair(
        id=id,
        before=str(before),
        after=str(after),
        split="test",
        size=size,
        domain=domain,
        changes=tuple(changes),
        captions=(row["caption"],) if row.get("caption") else (),
    )
    return from_pair(pair)
