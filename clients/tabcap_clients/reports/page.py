"""report.html: one page that needs no network. Its entries are data, which the page's script shows as text."""

import base64
import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import numpy as np

from tabcap import ModelInfo
from tabcap_clients.jobs.rows import Record, heat
from tabcap_clients.pages import template
from tabcap_clients.reports.pictures import Pictures

EMBEDDED_ENTRIES = 100  # the strongest carry their pictures inside the page, so that a short report is one file
EMBEDDED_BYTES = 16 * 2**20


@dataclass
class View:
    """A before and an after picture, with what is drawn on them. Boxes are in pixels of `size`."""

    pictures: Sequence[str]
    size: Sequence[int]
    changes: list[Record]
    heat: list[Record]
    labels: Sequence[str] = ("Before", "After")
    caption: str = ""


@dataclass
class Entry:
    kind: Literal["change", "scene", "error", "no_data", "unchanged"]
    id: str
    title: str
    score: float | None = None
    facts: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    views: list[View] = field(default_factory=list)
    """In order of time; the page opens at `views[peak]`."""
    peak: int = 0
    place: Sequence[float] = ()
    """Where the overview shows it: a box on a map, or a start and an end on a timeline."""


@dataclass
class Page:
    subject: str
    headline: str
    unit: str
    """What one row of the results is: a pair, a tile or a sample."""
    facts: list[tuple[str, str]]
    overview: dict[str, Any]
    entries: Iterable[Entry]
    section: str = "Changes"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def pack_heat(maps: Iterable[np.ndarray]) -> list[Record]:
    """Maps with values from 0 to 1, as one byte for each cell."""
    cells = [np.rint(values * 255).astype(np.uint8) for values in maps]
    return [{"columns": values.shape[1], "cells": base64.b64encode(values.tobytes()).decode()} for values in cells]


def view_of(record: Record, labels: Sequence[str] = ("Before", "After"), caption: str = "") -> View:
    maps = [heat(record["attention"][side]) for side in ("before", "after")] if "attention" in record else []
    return View(record["pictures"], record["size"], record["changes"], pack_heat(maps), labels, caption)


def write_page(
    page: Page, counts: Counter[str], warnings: list[str], model: ModelInfo, files: list[str], pictures: Pictures
) -> None:
    """Written beside its pictures. Entries pass through one at a time, and the page sorts them."""
    shown: set[str] = {page.overview[side] for side in ("before", "after") if side in page.overview}
    embed = list(shown)
    strongest: list[tuple[float, int, list[str], list[str]]] = []

    def entries() -> Iterator[Mapping[str, Any]]:
        for order, entry in enumerate(page.entries):
            if entry.views:
                names = [name for view in entry.views for name in view.pictures]
                shown.update(names)
                push = heapq.heappush if len(strongest) < EMBEDDED_ENTRIES else heapq.heappushpop
                push(strongest, (entry.score or 0, -order, list(entry.views[entry.peak].pictures), names))
            fields = vars(entry) | {"views": [vars(view) for view in entry.views]}
            yield {name: value for name, value in fields.items() if value not in ([], (), None)}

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
    pictures.keep(shown)
