"""Merging consecutive samples that say the same thing into events."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tabcap_clients.records import Record, without_place
from tabcap_clients.sources.tiling import overlap_of

SAME_PLACE = 0.5


@dataclass
class Event:
    first: Record
    last: Record
    peak: Record
    """The sample with the highest score."""
    ids: list[str]

    @property
    def label(self) -> str:
        scene = self.first.get("scene_change")
        return scene["message"] if scene else without_place(self.peak["caption"])


def find_events(records: Iterable[Record]) -> Iterator[Event]:
    """A sample without change ends an event. One that failed says nothing, and neither ends nor extends it."""
    event = None
    for record in records:
        if record["status"] == "error":
            continue
        if event and record["changed"] and _alike(event, record):
            event.last = record
            event.peak = record if record["score"] > event.peak["score"] else event.peak
            event.ids.append(record["id"])
            continue
        if event:
            yield event
        event = Event(record, record, record, [record["id"]]) if record["changed"] else None
    if event:
        yield event


def _alike(event: Event, record: Record) -> bool:
    if "scene_change" in event.first or "scene_change" in record:
        return event.first.get("scene_change") == record.get("scene_change")
    if _gist(record["caption"]) == _gist(event.last["caption"]):
        return True
    # The model may waver between "a vehicle" and "an object" about one thing that stays where it is.
    return any(
        _gist(earlier["caption"])[-1:] == _gist(later["caption"])[-1:]
        and overlap_of(earlier["box"], later["box"]) >= SAME_PLACE
        for earlier in event.last["changes"]
        for later in record["changes"]
    )


def _gist(caption: str) -> list[str]:
    """Who did what: "a person has moved on the left" and "people have moved" are both [person, moved]."""
    words = re.findall(r"\w+", without_place(caption).replace("people", "person"))
    return [word.removesuffix("s") for word in words if word not in ("a", "an", "the", "has", "have", "is", "are")]
