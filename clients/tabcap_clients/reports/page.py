"""report.html: one page that needs no network. Its entries are data, which the page's script shows as text."""

import base64
import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self

import numpy as np

from tabcap import Change, ModelInfo
from tabcap.edits import Rectangle
from tabcap.wording import label
from tabcap_clients.jobs.rows import Row, heat
from tabcap_clients.pages import template
from tabcap_clients.reports.pictures import Pictures

EMBEDDED_ENTRIES = 100  # the strongest carry their pictures inside the page, so that a short report is one file
EMBEDDED_BYTES = 16 * 2**20
_DRAWN = {"caption", "box", "before_box", "after_box", "event", "category", "object", "object_score", "outline"}


@dataclass
class Area:
    """A polygon that the user drew."""

    kind: Literal["ignored", "focus", "zone"]
    points: Sequence[Sequence[float]]
    name: str = ""

    @classmethod
    def box(cls, kind: Literal["ignored", "focus", "zone"], box: Rectangle) -> Self:
        x0, y0, x1, y1 = box
        return cls(kind, [(x0, y0), (x1, y0), (x1, y1), (x0, y1)])


@dataclass
class Comparison:
    """A before and an after picture, with what is drawn on them in pixels of `size`."""

    pictures: Sequence[str]
    size: Sequence[int]
    changes: Sequence[Change]
    heat: Sequence[np.ndarray] = ()
    """A map for each picture, with values from 0 to 1."""
    labels: Sequence[str] = ("Before", "After")
    caption: str = ""
    areas: Sequence[Area] = ()
    time: float | None = None
    """On the scale of the entry's `period`."""

    @classmethod
    def of(cls, row: Row, **fields: Any) -> Self:
        maps = [heat(row.attention.before), heat(row.attention.after)] if row.attention else []
        return cls(row.pictures, row.size or (1, 1), row.changes, maps, **fields)


@dataclass
class Entry:
    kind: Literal["change", "scene", "error", "no_data", "unchanged"]
    id: str
    title: str
    score: float | None = None
    facts: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    """In order of time; the card opens at `comparisons[peak]`."""
    peak: int = 0
    facets: list[dict[str, str | Sequence[str] | None]] = field(default_factory=list)
    """One for each change in the entry, such as {"category": "item", "zone": ["gate"]}. Every name becomes a filter."""
    period: Sequence[float] = ()
    """Its start and end in seconds, which gives the page a filter by time."""
    links: list[tuple[str, str]] = field(default_factory=list)
    """The words and the path from the report of each file that goes with it, such as a clip."""
    place: Any = None
    """Where it lies, in whatever JSON the overview's script reads."""


@dataclass
class Overview:
    name: str
    """It is drawn by pages/overviews/NAME.js, and styled by NAME.css beside that."""
    data: Mapping[str, Any]
    pictures: Sequence[str] = ()
    way_back: str = ""
    """The words on a card's button that leads to its mark on the overview."""


@dataclass
class Page:
    subject: str
    headline: str
    unit: str
    """What one row of the results is: a pair, a tile or a sample."""
    overview: Overview
    entries: Iterable[Entry]
    facts: list[tuple[str, str]] = field(default_factory=list)
    section: str = "Changes"
    order: str = "As listed"
    """What the order of `entries` is called."""
    strongest_first: bool = True
    """Whether the page opens by score rather than in that order."""
    start: datetime | None = None
    """The time of day at second 0 of the entries' periods, on the camera's own clock."""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def facets_of(changes: Iterable[Change]) -> list[dict[str, str | Sequence[str] | None]]:
    return [{"category": change.category, "object": change.object, "event": change.event} for change in changes]


def write_page(
    page: Page, counts: Counter[str], warnings: list[str], model: ModelInfo, files: list[str], pictures: Pictures
) -> set[str]:
    """Write it beside its pictures, and return their names. Entries pass through one at a time."""
    shown, embed = set(page.overview.pictures), list(page.overview.pictures)
    strongest: list[tuple[float, int, list[str], list[str]]] = []

    def entries() -> Iterator[Mapping[str, Any]]:
        for order, entry in enumerate(page.entries):
            if entry.comparisons:
                names = [name for comparison in entry.comparisons for name in comparison.pictures]
                shown.update(names)
                push = heapq.heappush if len(strongest) < EMBEDDED_ENTRIES else heapq.heappushpop
                push(strongest, (entry.score or 0, -order, list(entry.comparisons[entry.peak].pictures), names))
            yield _filled(vars(entry) | {"comparisons": [_pack(comparison) for comparison in entry.comparisons]})

    def embedded() -> Iterator[tuple[str, str]]:
        strongest.sort(reverse=True)
        embed.extend(name for _, _, opening, _ in strongest for name in opening)
        embed.extend(name for _, _, _, names in strongest for name in names)
        room = EMBEDDED_BYTES
        for name in filter(pictures.exists, dict.fromkeys(embed)):
            address = pictures.embedded(name)
            room -= len(address)
            if room < 0:
                return
            yield name, address

    draft = pictures.out / ".report.html.partial"
    template("report.html").stream(
        page=page,
        counts=counts,
        warnings=warnings,
        model=model,
        files=files,
        written=datetime.now().astimezone(),
        entries=entries(),
        embedded=embedded(),
    ).dump(str(draft), "utf-8", "backslashreplace")
    draft.replace(pictures.out / "report.html")
    return shown


def _pack(comparison: Comparison) -> dict[str, Any]:
    """As JSON, with one byte for each cell of a map."""
    cells = [np.rint(values * 255).astype(np.uint8) for values in comparison.heat]
    return vars(comparison) | {
        "heat": [
            {"columns": values.shape[1], "cells": base64.b64encode(values.tobytes()).decode()} for values in cells
        ],
        "changes": [
            _filled(change.model_dump(include=_DRAWN)) | {"label": label(change)} for change in comparison.changes
        ],
        "areas": [vars(area) for area in comparison.areas],
    }


def _filled(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in ([], (), None)}
