"""Events as the store keeps them, which is as findings, and as they are shown under the user's verdicts."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from PIL import Image

from tabcap import Change
from tabcap_clients.jobs.cameras.categories import Categories
from tabcap_clients.jobs.cameras.events import (
    DEPARTURES,
    RESTS,
    Event,
    Evidence,
    departure_of,
    rest_of,
    words,
)
from tabcap_clients.jobs.cameras.scene.areas import Zones, read_zones
from tabcap_clients.jobs.cameras.sources.clock import timestamp
from tabcap_clients.jobs.cameras.state import Camera, load_camera
from tabcap_clients.jobs.findings import Finding, Findings
from tabcap_clients.jobs.judging import Judge, Judged
from tabcap_clients.jobs.likeness import colours
from tabcap_clients.jobs.run import Run
from tabcap_clients.jobs.store import Store

READING, AS_TOLD = "reading", "as_told"
"""In a record, beside the event's fields: `Progress.reading`, and the first values of the fields that were amended."""


def finding_of(event: Event, camera: Camera, reading: int, folder: Path, arrival: Finding | None = None) -> Finding:
    """The embedding moves from the event to the finding. A thing that has gone looks as it did at its `arrival`."""
    finding = Finding(id=event.id, scene=camera.name, start=event.start, end=event.end, clip=event.clip)
    if event.frames and camera.size:
        finding.pictures = [event.frames[0].picture, event.frames[-1].picture]
        finding.window = (0, 0, *camera.size)
    if event.changes:
        named = {"category": event.category, "object": event.object} if event.event else {}
        finding.change = event.changes[0].model_copy(update=named)
        event.changes = [change.model_copy(update={"embedding": None}) for change in event.changes]
        if arrival and arrival.change:
            finding.change.embedding, finding.spectrum = (
                _reversed(arrival.change.embedding),
                _reversed(arrival.spectrum),
            )
        else:
            finding.spectrum = _spectrum(finding, finding.change, folder)
    finding.record = event.model_dump(mode="json") | {READING: reading}
    return finding


def amended(finding: Finding, event: Event) -> Finding:
    record = finding.record
    changed = {name: value for name, value in event.model_dump(mode="json").items() if record.get(name) != value}
    as_told = {name: record.get(name) for name in changed} | record.get(AS_TOLD, {})
    fields = {"end": event.end, "clip": event.clip, "record": record | changed | {AS_TOLD: as_told}}
    return finding.model_copy(update=fields)


def event_of(finding: Finding, as_told: bool = False) -> Event:
    fields = finding.record | (finding.record.get(AS_TOLD, {}) if as_told else {})
    return Event.model_validate({name: value for name, value in fields.items() if name not in (READING, AS_TOLD)})


def stored_events(store: Store, start: float | None = None, end: float | None = None) -> Iterator[Event]:
    """Those that reach into this period, one at a time, as they stand now."""
    return Showing(store, Judge(store)).events(Findings(store).between(start, end))


class Showing:
    """Applies the verdicts and `--only`."""

    def __init__(self, store: Store, judge: Judge) -> None:
        run = store.load("run", Run)
        assert run
        self.camera, self._judge = load_camera(store), judge
        self._only, self._categories = run.only, Categories.of(run.model)
        size = self.camera.size
        self.zones = read_zones(run.output_settings.get("zones", []), size) if size else Zones([], (1, 1))

    def events(self, findings: Iterable[Finding], as_told: bool = False) -> Iterator[Event]:
        return filter(None, (self.event(finding, as_told) for finding in findings))

    def event(self, finding: Finding, as_told: bool = False) -> Event | None:
        """None if it is left out."""
        judged = self._judge(finding)
        if judged.reason:
            return None
        event = self._added(judged) if finding.added else event_of(finding, as_told)
        event.review = judged.review
        if judged.finding.change and judged.finding.change != finding.change:
            self._rename(event, judged.finding.change)
        # A blind camera or a gap matters whatever the operator is looking for.
        is_wanted = event.kind != "change" or not self._only or self._only.matching(event.category, event.object)
        return event if is_wanted else None

    def _rename(self, event: Event, change: Change) -> None:
        event.category, event.object, event.caption = change.category, change.object, change.caption
        event.changes = [change.model_copy(update={"embedding": None})]
        if event.event in RESTS:
            event.event = rest_of(event.category, self._categories)
        elif event.event in DEPARTURES:
            event.event = departure_of(event.category, self._categories)
        event.label = words(event.object, event.event) if event.event else change.caption

    def _added(self, judged: Judged) -> Event:
        finding, change = judged.finding, judged.finding.change
        assert change, "a reviewer adds a change"
        has_gone = change.event == "disappeared"
        event = Event(id=finding.id, label="", start=finding.start, end=finding.end, first="", last="", peak="")
        event.event = "removed" if has_gone or self._categories.lives(change.category) else "left"
        self._rename(event, change)
        event.camera, event.box, event.score = self.camera.name, change.box, change.score
        event.zones = self.zones.along(change.box, change.box)
        event.start_timestamp = event.end_timestamp = timestamp(self.camera.origin, finding.start)
        if len(finding.pictures) == 2:
            before, after = finding.pictures
            event.frames = [
                Evidence(role="before", time=None, picture=before, box=change.box if has_gone else None),
                Evidence(role="after", time=finding.start, picture=after, box=change.box),
            ]
            event.picture = before if has_gone else after
        return event


def _reversed(halves: list[float] | None) -> list[float] | None:
    """With before and after exchanged."""
    return halves and halves[len(halves) // 2 :] + halves[: len(halves) // 2]


def _spectrum(finding: Finding, change: Change, folder: Path) -> list[float] | None:
    if not finding.pictures:
        return None
    try:
        with Image.open(folder / finding.pictures[0]) as before, Image.open(folder / finding.pictures[1]) as after:
            return colours(before, after, change, finding.window)
    except OSError:  # deleted, or emptied by a power cut
        return None
