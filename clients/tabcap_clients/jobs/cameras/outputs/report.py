"""What a camera's report shows: the digest, every sample on a timeline, and a card for each event."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import pairwise

from tabcap import Change
from tabcap.wording import label
from tabcap_clients.jobs.cameras.events import DEPARTURES, RESTS, Event, Evidence
from tabcap_clients.jobs.cameras.outputs.digest import Digest
from tabcap_clients.jobs.cameras.outputs.timeline import Timeline, place_of
from tabcap_clients.jobs.cameras.samples import SampleRow
from tabcap_clients.jobs.cameras.scene.areas import Zones
from tabcap_clients.jobs.cameras.sources.clock import clock_changes, moment_at
from tabcap_clients.jobs.cameras.sources.footage import clock
from tabcap_clients.reports.page import Area, Comparison, Entry, Link, Overview, Page, count
from tabcap_clients.reports.pictures import Pictures

MOST_STEPS = 24  # on a card; the timeline has every sample
MOST_EMBEDDED = 200  # pictures of samples that the page carries inside it
CLIP_LEAD = 1.0  # seconds before its event at which a clip opens
UNWATCHED = ("gap", "camera_lost")
_ROWS = {"passed": "Passed", **dict.fromkeys(DEPARTURES, "Gone"), **dict.fromkeys(RESTS, "At rest")}


def camera_page(
    subject: str,
    rows: Iterable[SampleRow],
    events: Sequence[Event],
    zones: Zones,
    facts: list[tuple[str, str]],
    start: datetime | None,
    pictures: Pictures,
) -> Page:
    """`rows` is read twice, and `events` are earliest first."""
    timeline = Timeline(rows, events, pictures)
    areas = [Area("zone", polygon, name) for name, polygon in zones.polygons]
    data = {
        "timed": timeline.timed,
        "dated": start is not None,
        "span": [timeline.begin, timeline.end],
        "size": zones.size,
        "areas": [vars(area) for area in areas],
        "pictures": list(timeline.pictures),
        "samples": timeline.samples,
        "activity": timeline.activity,
    }
    embedded = list(timeline.pictures) if len(timeline.pictures) <= MOST_EMBEDDED else []
    return Page(
        subject=subject,
        headline=_headline(events, timeline),
        unit="sample",
        overview=Overview("timeline", data, embedded, "Show on the timeline"),
        entries=_Cards(timeline, areas, zones.size, start, pictures).of(rows, events),
        facts=facts,
        section="Events",
        order="Earliest first",
        strongest_first=False,
        start=start and moment_at(start, 0),
        offsets=clock_changes(start, timeline.end) if start else (),
        summary=Digest(events).text(),
    )


def _headline(events: Sequence[Event], timeline: Timeline) -> str:
    gaps = [(event.end or 0) - (event.start or 0) for event in events if event.kind == "gap"]
    happened = len(events) - len(gaps)
    length = max(0, round(timeline.end - timeline.begin - sum(gaps)))
    extent = clock(length) if timeline.timed else count(timeline.count, "sample")
    headline = f"{count(happened, 'event') if happened else 'No event'} in {extent}"
    if len(gaps) > 1:
        return f"{headline} of footage, with {len(gaps):,} gaps of {clock(round(sum(gaps)))} in all"
    return f"{headline} of footage, with a gap of {clock(round(gaps[0]))}" if gaps else headline


class _Cards:
    def __init__(
        self, timeline: Timeline, areas: list[Area], size: tuple[int, int], start: datetime | None, pictures: Pictures
    ) -> None:
        self._timeline, self._areas, self._size, self._start, self._pictures = timeline, areas, size, start, pictures

    def of(self, rows: Iterable[SampleRow], events: Sequence[Event]) -> Iterator[Entry]:
        entries = {event.id: self._entry(event) for event in events}
        showing = defaultdict(list)
        for event in events:
            if person := entries.get(event.by or ""):
                person.facts.append((event.event or "", event.id))
            is_a_visit = event.event in ("passed", "stayed")
            for id in self._samples_of(event) if is_a_visit or not event.frames else ():
                showing[id].append(event)
        failures = []
        for number, row in enumerate(rows, 1):
            at = place_of(row, number)
            if row.error:
                failures.append(Entry("error", row.id, row.error.message, period=[at, row.until or at]))
                failures[-1].facts, failures[-1].place = [("at", self._when(row.time, row.id))], {"row": "Failed"}
            elif row.pictures and row.pictures[-1] in self._timeline.pictures:
                for event in showing.get(row.id, ()):
                    self._show_sample(row, at, event, entries[event.id])
        for event in events:
            if not entries[event.id].comparisons:
                self._show_evidence(event, entries[event.id])
        yield from entries.values()
        yield from failures

    def _entry(self, event: Event) -> Entry:
        is_change = event.kind == "change"
        entry = Entry("change" if is_change else "scene", event.id, event.label, event.score, review=event.review)
        entry.period = [event.start or 0, event.end or 0]
        if event.start is None:
            entry.period = [self._timeline.places.get(id, 0) for id in (event.first, event.last)]
        start, end = self._when(event.start, event.first), self._when(event.end, event.last)
        entry.facts = (
            [("at", start)] if start == end else [("from", start), ("still at" if event.ongoing else "to", end)]
        )
        related = {"zones": ", ".join(event.zones), "by": event.by, "follows": event.follows}
        entry.facts += [(name, value) for name, value in related.items() if value]
        happening = event.what
        entry.facets = [{"event": happening, "category": event.category, "object": event.object, "zone": event.zones}]
        if event.clip:
            into_clip = 0 if event.clip_start is None else (event.start or 0) - event.clip_start
            entry.links.append(Link("Clip", event.clip, round(max(0, into_clip - CLIP_LEAD), 2)))
        if event.picture:
            entry.links.append(Link("Picture", event.picture))
        row = _ROWS.get(happening, "Change" if is_change else "Camera")
        entry.place = {"row": row, "gap": event.kind in UNWATCHED}
        return entry

    def _show_evidence(self, event: Event, entry: Entry) -> None:
        """Each frame beside the next. The card opens at the two that show the thing and whoever moved it."""
        frames = [frame for frame in event.frames if self._pictures.exists(frame.picture)]
        for earlier, later in pairwise(frames):
            entry.comparisons.append(
                Comparison(
                    pictures=[earlier.picture, later.picture],
                    size=self._size,
                    changes=[*_marks(event, earlier, "before"), *_marks(event, later, "after")],
                    labels=[self._caption(frame) for frame in (earlier, later)],
                    caption=f"{earlier.role} and {later.role}",
                    areas=self._areas,
                    time=later.time,
                )
            )
        entry.peak = 0 if event.event in DEPARTURES else max(0, len(entry.comparisons) - 1)

    def _samples_of(self, event: Event) -> Iterable[str]:
        if not event.things:
            return dict.fromkeys([event.first, event.peak, event.last])
        seen = (
            []
            if event.event in DEPARTURES
            else [id for thing in event.things for id in self._timeline.sightings[thing]]
        )
        return dict.fromkeys([*seen[:: len(seen) // MOST_STEPS + 1], event.peak])

    def _show_sample(self, row: SampleRow, at: float, event: Event, entry: Entry) -> None:
        """With the event's own change alone, whatever else went on."""
        labels = self._timeline.name_of_before(row), self._when(row.time, row.id)
        comparison = Comparison.of(row, labels=labels, areas=self._areas, time=at)
        if event.things:
            own = [seen.change for seen in row.observations if seen.thing in event.things and seen.change is not None]
            comparison.changes = event.changes if row.id == event.peak else [row.changes[index] for index in own[:1]]
            comparison.heat = comparison.heat if len(row.changes) == 1 else ()
        described = "; ".join(map(label, comparison.changes)) if event.kind == "change" else ""
        comparison.caption = described or event.label
        if row.id == event.peak:
            entry.peak = len(entry.comparisons)
            entry.warnings += [] if row.scene_change else [warning.message for warning in row.warnings]
        entry.comparisons.append(comparison)

    def _caption(self, frame: Evidence) -> str:
        role = frame.role.capitalize()
        return f"{role}, {self._when(frame.time, '')}" if self._timeline.timed and frame.time is not None else role

    def _when(self, time: float | None, id: str) -> str:
        if time is None:
            return id
        return f"{moment_at(self._start, time):%Y-%m-%d %H:%M:%S}" if self._start else clock(round(time))


def _marks(event: Event, frame: Evidence, side: str) -> list[Change]:
    """The frame's box, on its own side of the comparison. While an item is put down or taken, it is the person's."""
    if not frame.box:
        return []
    noun = "person" if frame.role == "during" and event.event in ("left", "removed") else event.object
    fields = {"box": frame.box, f"{side}_box": frame.box, "object": noun, f"{side}_object": noun}
    return [Change.model_validate({"caption": noun or event.label, "score": event.score, **fields})]
