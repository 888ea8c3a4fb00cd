"""report.html: one page that needs no network. Its entries are data, which the page's script shows as text."""

import base64
import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from tempfile import TemporaryFile
from typing import IO, Any, Literal, NamedTuple, Self

import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from tabcap import Change, ModelInfo
from tabcap.edits import Rectangle
from tabcap.files import replacing
from tabcap.wording import label
from tabcap_clients.jobs.rows import Row, heat
from tabcap_clients.pages import template
from tabcap_clients.reports.pictures import Pictures

PLAIN_ENTRIES = 500  # changes, and failures, that are listed where scripts do not run
OUTLINE_STEPS = 250  # a drawn area keeps at most two corners for each of these along its edge
_DRAWN = {"caption", "box", "before_box", "after_box", "outline"}
_DRAWN |= {"event", "category", "object", "before_object", "after_object"}

Facet = dict[str, str | Sequence[str] | None]


@dataclass
class Area:
    """A polygon that the user drew."""

    kind: Literal["ignored", "focus", "zone"]
    points: Sequence[Sequence[float]]
    name: str = ""

    def __post_init__(self) -> None:
        if len(self.points) > 2 * OUTLINE_STEPS:
            self.points = _thinned(np.array(self.points))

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


class Link(NamedTuple):
    """A file that goes with an entry, such as a clip."""

    words: str
    path: str
    """From the report."""
    start: float | None = None
    """The second at which a video opens."""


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
    facets: list[Facet] = field(default_factory=list)
    """One for each change in the entry, such as {"category": "item", "zone": ["gate"]}. Every name becomes a filter."""
    period: Sequence[float] = ()
    """Its start and end in seconds, which gives the page a filter by time."""
    links: list[Link] = field(default_factory=list)
    place: Any = None
    """Where it lies, in whatever JSON the overview's script reads."""
    review: str | None = None
    """`accepted`, `relabelled` or `added`."""

    @property
    def facet_values(self) -> list[str]:
        values = (value for facet in self.facets for value in facet.values() if value)
        return list(dict.fromkeys(word for value in values for word in ([value] if isinstance(value, str) else value)))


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
    offsets: Sequence[tuple[float, float]] = ()
    """For summer time: from which second on that clock is how many seconds ahead of where `start` put it."""
    summary: str = ""
    """The paragraph that opens the report."""
    set_aside: int = 0
    """How many things set-aside.jsonl lists."""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def facets_of(changes: Iterable[Change]) -> list[Facet]:
    return [{"category": change.category, "object": change.object, "event": change.event} for change in changes]


def write_page(
    page: Page, counts: Counter[str], warnings: list[str], model: ModelInfo, files: list[str], pictures: Pictures
) -> set[str]:
    """Write it beside its pictures, and return their names. Entries pass through one at a time."""
    with (
        TemporaryFile("w+", encoding="ascii", dir=pictures.out) as spool,
        replacing(pictures.out / "report.html") as draft,
    ):
        listing = _Listing(page.entries, spool)
        shown = [name for name in dict.fromkeys([*page.overview.pictures, *listing.pictures]) if pictures.exists(name)]
        addresses, reduced = pictures.embed(shown, whole=page.overview.pictures)
        template("report.html").stream(
            page=page,
            counts=counts,
            warnings=warnings,
            model=model,
            files=files,
            written=datetime.now().astimezone(),
            listing=listing,
            addresses=addresses,
            embedded={name: number for number, name in enumerate(shown[: len(addresses)])},
            unembedded=len(shown) - len(addresses),
            reduced=reduced,
            probe=pictures.probe(),
        ).dump(str(draft), "utf-8", "backslashreplace")
    return set(shown)


class _Listing:
    """The entries as JSON in a file, and in memory only what the page shows of them without a script."""

    def __init__(self, entries: Iterable[Entry], spool: IO[str]) -> None:
        self._spool = spool
        self.changes = self.failures = self.doubtful = 0
        """Counts. A doubtful entry is one of no change that carries a warning."""
        self.first_failures: list[Entry] = []
        strongest: list[tuple[float, int, Entry]] = []
        pictures: list[tuple[bool, float, Sequence[str]]] = []
        self.areas: dict[str, int] = {}
        """Each set of drawn areas as JSON, with its number. A camera's zones are on every picture, and stored once."""
        for entry in entries:
            comparisons = [self._with_numbered_areas(comparison) for comparison in entry.comparisons]
            spool.write(f"{_json(_filled(vars(entry) | {'comparisons': comparisons}))}\n")
            score = entry.score or 0
            pictures += [(at != entry.peak, -score, one.pictures) for at, one in enumerate(entry.comparisons)]
            if entry.kind == "error":
                self.failures += 1
                if self.failures <= PLAIN_ENTRIES:
                    self.first_failures.append(entry)
            elif entry.kind == "unchanged" and entry.warnings:
                self.doubtful += 1
            elif entry.kind in ("change", "scene"):
                self.changes += 1
                push = heapq.heappush if len(strongest) < PLAIN_ENTRIES else heapq.heappushpop
                opening = entry.comparisons[entry.peak : entry.peak + 1]
                push(strongest, (score, -self.changes, replace(entry, comparisons=opening)))
        self.strongest = [entry for _, _, entry in sorted(strongest, reverse=True)]
        self.pictures = [name for _, _, names in sorted(pictures, key=lambda item: item[:2]) for name in names]
        """Those that cards open at come first, from the strongest down."""

    def lines(self) -> Iterator[Markup]:
        self._spool.seek(0)
        return map(Markup, self._spool)

    def _with_numbered_areas(self, comparison: Comparison) -> dict[str, Any]:
        fields = pack(comparison)
        return fields | {"areas": self.areas.setdefault(_json(fields["areas"]), len(self.areas))}


def pack(comparison: Comparison) -> dict[str, Any]:
    """As the pages' `frames` draws it, with one byte for each cell of a map."""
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


def _thinned(corners: np.ndarray) -> list[list[float]]:
    """Without the corners that lie close to both of their neighbours along the edge."""
    lengths = np.linalg.norm(np.diff(corners, axis=0, prepend=corners[:1]), axis=1)
    steps = np.minimum(lengths.cumsum() * OUTLINE_STEPS // lengths.sum(), OUTLINE_STEPS - 1)
    kept = (steps != np.roll(steps, 1)) | (steps != np.roll(steps, -1))
    return list(corners[kept].round(1).tolist())


def _json(value: object) -> Markup:
    return htmlsafe_json_dumps(value, separators=(",", ":"))


def _filled(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in ([], (), None)}
