"""Merging consecutive samples that tell one story into events."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tabcap_clients.jobs.rows import Record, without_place
from tabcap_clients.jobs.tiling import overlap_of

SAME_PLACE = 0.5
_SMALL_WORDS = ("a", "an", "the", "has", "have", "is", "are")


@dataclass
class Event:
    first: Record
    last: Record
    peak: Record
    """The sample with the highest score."""
    ids: list[str] = field(default_factory=list)
    gists: dict[tuple[str, str], None] = field(default_factory=dict)
    """What its samples said, in order of first mention."""

    def add(self, record: Record) -> None:
        self.last = record
        self.peak = record if record["score"] > self.peak["score"] else self.peak
        self.ids.append(record["id"])
        self.gists[_gist(record["caption"])] = None

    @property
    def label(self) -> str:
        """Such as "a person has appeared, moved and disappeared"."""
        if "scene_change" in self.first:
            return self.first["scene_change"]["message"]
        label, (subject, _) = without_place(self.peak["caption"]), _gist(self.peak["caption"])
        *earlier, final = (verb for who, verb in self.gists if who == subject)
        return f"{label.rpartition(' ')[0]} {', '.join(earlier)} and {final}" if earlier else label


def find_events(records: Iterable[Record]) -> Iterator[Event]:
    """A sample without change ends an event. One that failed says nothing, and neither ends nor extends it."""
    event = None
    for record in records:
        if record["status"] == "error":
            continue
        if event and not (record["changed"] and _alike(event.last, record)):
            yield event
            event = None
        if record["changed"]:
            event = event or Event(record, record, record)
            event.add(record)
    if event:
        yield event


def _alike(last: Record, record: Record) -> bool:
    if "scene_change" in last or "scene_change" in record:
        return last.get("scene_change") == record.get("scene_change")
    (who, did), (who_next, did_next) = _gist(last["caption"]), _gist(record["caption"])
    # Someone who walks through appears, moves and disappears, which is one visit.
    if who == who_next and (did == did_next or "moved" in (did, did_next)):
        return True
    # The model may waver between "a vehicle" and "an object" about one thing that stays where it is.
    return any(
        _gist(earlier["caption"])[1] == _gist(later["caption"])[1]
        and overlap_of(earlier["box"], later["box"]) >= SAME_PLACE
        for earlier in last["changes"]
        for later in record["changes"]
    )


def _gist(caption: str) -> tuple[str, str]:
    """Who did what: "a person has moved on the left" and "people have moved" are both (person, moved)."""
    subject, _, verb = without_place(caption).replace("people", "person").rpartition(" ")
    return " ".join(word.removesuffix("s") for word in subject.split() if word not in _SMALL_WORDS), verb
