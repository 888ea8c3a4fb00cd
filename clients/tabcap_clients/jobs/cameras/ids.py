"""An event keeps its id when it is found again, and an id never passes to another event."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from tabcap.results import Box
from tabcap_clients.jobs.boxes import iou
from tabcap_clients.jobs.cameras.events import Event
from tabcap_clients.jobs.cameras.records import READING, event_of
from tabcap_clients.jobs.findings import Finding, Findings

PREFIX = "event"
SLACK = 2.0  # seconds by which two models may differ about an event's start
SAME_PLACE = 0.4  # intersection over union

Slot = tuple[str, int | str]


@dataclass(frozen=True)
class _Earlier:
    id: str
    reading: int
    start: float | None
    box: Box | None
    things: frozenset[int]


class EventIds:
    def __init__(self, findings: Findings, reading: int, earlier: Iterable[Finding] = ()) -> None:
        """`earlier` are of the same footage."""
        self._findings, self._reading = findings, reading
        self._earlier = defaultdict[Slot, list[_Earlier]](list)
        self._unstored = 0
        for finding in earlier:
            event = event_of(finding)
            known = _Earlier(event.id, finding.record[READING], event.start, event.box, frozenset(event.things))
            self._earlier[_slot(event)].append(known)

    def __call__(self, event: Event | None) -> str:
        """Without an event, a new one."""
        return (event and self._claim(event)) or self._new()

    def _claim(self, event: Event) -> str | None:
        slots = {_slot(event, shift) for shift in (-SLACK, 0, SLACK)}
        fits = [(self._fit(event, known), known, slot) for slot in slots for known in self._earlier.get(slot, ())]
        fit, known, slot = max(fits, key=lambda found: found[0], default=(0, None, None))
        if not (fit and known and slot):
            return None
        self._earlier[slot].remove(known)
        return known.id

    def _fit(self, event: Event, known: _Earlier) -> float:
        """Above 0 if they are the same event."""
        apart = abs((event.start or 0) - (known.start or 0))
        if apart > SLACK:
            return 0
        if not (event.box and known.box):
            return 1 / (1 + apart)
        if known.reading == self._reading:
            return 2 / (1 + apart / SLACK) if known.things.intersection(event.things) else 0
        overlap = iou(event.box, known.box)
        return overlap / (1 + apart) if overlap >= SAME_PLACE else 0

    def _new(self) -> str:
        try:
            return self._findings.new_id(PREFIX)
        except OSError:  # on a full disk the counter stands still, and the clock gives numbers that it never reaches
            self._unstored = max(self._unstored + 1, round(time.time() * 1000))
            return f"{PREFIX}-{self._unstored}"


def number_of(id: str) -> int:
    number = id.removeprefix(f"{PREFIX}-")
    return int(number) if number.isdecimal() else 0


def _slot(event: Event, shift: float = 0) -> Slot:
    """What happened and about when. Stills without times have only their names to go by."""
    when = event.first if event.start is None else int((event.start + shift) // SLACK)
    return event.what, when
