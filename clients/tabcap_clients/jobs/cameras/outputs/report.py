"""What a camera's report shows: every sample on a timeline, and a card for each event."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from tabcap.wording import label
from tabcap_clients.jobs.cameras.events import Event
from tabcap_clients.jobs.cameras.samples import SampleRow
from tabcap_clients.jobs.cameras.scene.areas import Zones
from tabcap_clients.jobs.cameras.sources.footage import clock
from tabcap_clients.reports.page import Area, Comparison, Entry, Overview, Page, count
from tabcap_clients.reports.pictures import Pictures

MOST_STEPS = 24  # on a card; the timeline has every sample
MOST_EMBEDDED = 200  # pictures of samples that the page carries inside it
INTERRUPTIONS = ("gap", "camera_lost")


def camera_page(
    subject: str,
    rows: Iterable[SampleRow],
    events: Sequence[Event],
    zones: Zones,
    facts: list[tuple[str, str]],
    start: datetime | None,
    pictures: Pictures,
) -> Page:
    """`rows` is read twice."""
    timeline = _Timeline(rows, events, pictures)
    areas = [Area("zone", polygon, name) for name, polygon in zones.polygons]
    data = {
        "timed": timeline.timed,
        "start": start and start.replace(tzinfo=None).isoformat(),
        "span": [timeline.begin, timeline.end],
        "size": zones.size,
        "areas": [vars(area) for area in areas],
        "pictures": list(timeline.pictures),
        "samples": timeline.samples,
    }
    embedded = list(timeline.pictures) if len(timeline.pictures) <= MOST_EMBEDDED else []

    gaps = [(event.end or 0) - (event.start or 0) for event in events if event.kind == "gap"]
    happened = len(events) - len(gaps)
    length = timeline.end - timeline.begin - sum(gaps)
    headline = f"{count(happened, 'event') if happened else 'No event'} in "
    headline += clock(max(0, round(length))) if timeline.timed else count(timeline.count, "sample")
    if gaps:
        headline += (
            f" of footage, with {'a gap' if len(gaps) == 1 else count(len(gaps), 'gap')} of {clock(round(sum(gaps)))}"
        )
        headline += " in all" * (len(gaps) > 1)
    entries = _entries(rows, events, timeline, areas, start)
    overview = Overview("timeline", data, embedded, "Show on the timeline")
    return Page(subject, headline, "sample", overview, entries, facts, "Events", "Earliest first", False, start)


class _Timeline:
    """Each sample with a picture of its own, and how many followed it that needed none."""

    def __init__(self, rows: Iterable[SampleRow], events: Sequence[Event], pictures: Pictures) -> None:
        self.samples: list[dict[str, Any]] = []
        self.pictures: dict[str, int] = {}
        self.places: dict[str, float] = {}
        """Of the samples that events begin or end with."""
        self.sightings: dict[int, list[str]] = defaultdict(list)
        """For each thing, the samples with pictures in which the model saw it."""
        self.timed, self.begin, self.end, self.count = True, 0.0, 0.0, 0
        wanted = {id for event in events for id in (event.first, event.last)}
        for self.count, row in enumerate(rows, 1):
            self.timed = row.time is not None
            at = self.place_of(row, self.count)
            self.begin = (row.before_time or 0) if self.count == 1 and row.before_time is not None else self.begin
            self.end = max(self.end, row.until or at)
            if row.id in wanted:
                self.places[row.id] = at
            if row.status == "error":
                continue
            if row.pictures and all(map(pictures.exists, row.pictures)):
                self._add(row, at)
            elif self.samples:
                self.samples[-1] |= {"until": at, "idle": self.samples[-1].get("idle", 0) + 1}

    def place_of(self, row: SampleRow, number: int) -> float:
        return number if row.time is None else row.time

    def _add(self, row: SampleRow, at: float) -> None:
        drawn = {"box", "before_box", "after_box", "event", "category", "object"}
        self.samples.append(
            {
                "at": at,
                "id": row.id,
                "score": round(row.score or 0, 2),
                "pictures": [self.pictures.setdefault(name, len(self.pictures)) for name in row.pictures],
                "changes": [
                    change.model_dump(include=drawn, exclude_none=True)
                    | dict.fromkeys(("label", "caption"), label(change))
                    for change in row.changes
                ],
            }
            | ({"scene": row.scene_change.message} if row.scene_change else {})
        )
        for seen in row.observations:
            if seen.change is not None:
                self.sightings[seen.thing].append(row.id)


def _entries(
    rows: Iterable[SampleRow], events: Sequence[Event], timeline: _Timeline, areas: list[Area], start: datetime | None
) -> Iterator[Entry]:
    def moment(time: float | None, id: str) -> str:
        if time is None:
            return id
        return f"{start + timedelta(seconds=time):%Y-%m-%d %H:%M:%S}" if start else clock(time)

    entries, showing = [], defaultdict(list)
    for event in events:
        period = [event.start or 0, event.end or 0]
        if event.start is None:
            period = [timeline.places.get(id, 0) for id in (event.first, event.last)]
        entries.append(entry := _entry(event, period, moment(event.start, event.first), moment(event.end, event.last)))
        seen = [id for thing in event.things for id in timeline.sightings[thing]]
        seen = [] if event.event in ("removed", "departed") else seen[:: len(seen) // MOST_STEPS + 1]
        for id in dict.fromkeys([*seen, event.peak] if event.things else [event.first, event.peak, event.last]):
            showing[id].append((event, entry))
    failures = []
    for number, row in enumerate(rows, 1):
        at = timeline.place_of(row, number)
        if row.error:
            facts, period = [("at", moment(row.time, row.id))], [at, row.until or at]
            failures.append(
                Entry("error", row.id, row.error.message, facts=facts, period=period, place={"row": "Failed"})
            )
        for event, entry in showing[row.id] if row.pictures and row.pictures[-1] in timeline.pictures else ():
            entry.peak = len(entry.comparisons) if row.id == event.peak else entry.peak
            entry.comparisons.append(_comparison(row, event, moment(row.time, row.id), areas, at))
            entry.warnings += [one.message for one in row.warnings if row.id == event.peak and not row.scene_change]
    yield from entries
    yield from failures


def _entry(event: Event, period: list[float], start: str, end: str) -> Entry:
    entry = Entry("change" if event.kind == "change" else "scene", event.id, event.label, event.score, period=period)
    entry.facts = [("at", start)] if start == end else [("from", start), ("still at" if event.ongoing else "to", end)]
    entry.facts += [("zones", ", ".join(event.zones))] * bool(event.zones)
    entry.facts += [("follows", event.follows)] if event.follows else []
    entry.facets = [
        {"event": event.event or event.kind, "category": event.category, "object": event.object, "zone": event.zones}
    ]
    entry.links = [(words, path) for words, path in (("Clip", event.clip), ("Picture", event.picture)) if path]
    row = "Passed" if event.event == "passed" else "Gone" if event.event in ("removed", "departed") else "At rest"
    row = row if event.event else "Change" if event.kind == "change" else "Camera"
    entry.place = {"row": row, "gap": event.kind in INTERRUPTIONS}
    return entry


def _comparison(row: SampleRow, event: Event, moment: str, areas: list[Area], at: float) -> Comparison:
    """With the event's own change alone, whatever else went on."""
    comparison = Comparison.of(row, labels=("Before", moment), areas=areas, time=at)
    if event.things:
        own = [
            row.changes[one.change] for one in row.observations if one.thing in event.things and one.change is not None
        ]
        comparison.changes = event.changes if row.id == event.peak else own[:1]
        comparison.heat = comparison.heat if len(row.changes) == 1 else ()
    comparison.caption = (
        event.label if event.kind != "change" else "; ".join(map(label, comparison.changes)) or event.label
    )
    return comparison
