"""From what the samples say of things to events. It needs no pixels and no model.

The tracker has decided what rested, and for how long. Here that is only held against the dwell.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pydantic import BaseModel

from tabcap import Change
from tabcap.results import UNNAMED
from tabcap.wording import label, one
from tabcap_clients.jobs.cameras.categories import ITEM, Categories
from tabcap_clients.jobs.cameras.events import DWELL, Event, Evidence, Happening, departure_of, rest_of, words
from tabcap_clients.jobs.cameras.history import History, Shot
from tabcap_clients.jobs.cameras.recent import Recent
from tabcap_clients.jobs.cameras.samples import Mark, Observation, SampleRow
from tabcap_clients.jobs.cameras.scene.areas import Zones
from tabcap_clients.jobs.cameras.scene.scene_change import UNSEEING
from tabcap_clients.jobs.cameras.sources.footage import clock

UNSEEN = 5.0  # seconds from which someone who is out of sight, as in a blackout, is not just hidden for a moment
MOST_NAMED = 1000  # things whose events' ids are remembered, for `by`


@dataclass
class Rules:
    zones: Zones
    dwell: float = DWELL
    categories: Categories = field(default_factory=Categories)
    is_timed: bool = True
    is_live: bool = False
    """An event cannot be amended once it is out, so `by` is promised an id before the person's event is known."""


class FinderMemory(BaseModel):
    open: dict[int, History] = {}
    recent: Recent = Recent()
    scene: Event | None = None
    camera_lost: bool = False
    named: dict[int, str] = {}
    """The latest event of each thing."""
    promised: dict[int, str] = {}

    def ongoing(self) -> list[Event]:
        events = [self.scene, *(history.rest for history in self.open.values())]
        return [event for event in events if event]


class EventFinder:
    """An event is given out once, as soon as it is known. It is kept up to date for as long as it lasts."""

    def __init__(self, rules: Rules, memory: FinderMemory, give_id: Callable[[Event | None], str]) -> None:
        self.rules, self.memory, self._give_id = rules, memory, give_id
        self.amended: list[Event] = []
        """Those that have ended, or learnt their `by`, since this was last emptied."""
        self._awaiting_person: list[tuple[int, Event]] = []

    def add(self, row: SampleRow) -> list[Event]:
        """A sample that failed says nothing, and neither ends nor extends an event."""
        if row.status == "error":
            return []
        self.memory.recent.add(row)
        events = list(self._of_the_scene(row))
        for observation in row.observations:
            events += self._follow(observation, row)
        if row.scene_change and row.scene_change.code in UNSEEING:
            return [*events, *self._last_seen(before=row.clock - UNSEEN)]
        return [*events, *self._rests(row.mark)]

    def finish(self, end: Mark | None) -> list[Event]:
        """At the end of the footage, what is still in view and has not rested for long enough."""
        untold = [history for history in self.memory.open.values() if not history.told and history.latest.credible]
        return [self._unfinished(history, end) for history in untold]

    def place_rests(self) -> None:
        """In the present zones, which may have been drawn since they were told."""
        for event in self.memory.ongoing():
            if event.box:
                event.zones = self.rules.zones.along(event.box, event.box)

    def lose_camera(self, cause: str, last: Mark, now: float) -> list[Event]:
        self.memory.camera_lost = True
        people = list(self._last_seen(before=now))
        return [*people, self.announce("camera_lost", f"the camera is lost: {cause}", last, Mark(id=last.id, time=now))]

    def announce(self, kind: str, message: str, first: Mark, last: Mark) -> Event:
        return self._given_out(self._event(kind, message, first, last))

    def _of_the_scene(self, row: SampleRow) -> Iterator[Event]:
        memory, now = self.memory, row.mark
        if row.gap_from is not None:
            message = f"there is no footage for {clock(round(now.time - row.gap_from))}"
            yield self.announce("gap", message, Mark(id=row.before or row.id, time=row.gap_from), now)
        if memory.camera_lost:
            memory.camera_lost = False
            yield self.announce("camera_restored", "the camera is back", now, now)
        change = row.scene_change
        if change and memory.scene and memory.scene.kind == change.code:
            self._extend(memory.scene, now)
            return
        self._close(memory.scene)
        memory.scene = self.announce(change.code, change.message, now, now) if change else None
        if memory.scene:
            memory.scene.ongoing = memory.scene.kind == "view_lost"
            memory.scene.frames = [Evidence(role="after", time=now.time, picture=path) for path in row.pictures[-1:]]
            yield memory.scene

    def _follow(self, seen: Observation, row: SampleRow) -> Iterator[Event]:
        now = row.mark
        if seen.thing not in self.memory.open:
            self.memory.open[seen.thing] = History(
                things=[seen.thing], latest=seen, first=now, last=now, came_to_rest=now
            )
        history = self.memory.open[seen.thing]
        earlier = history.latest
        history.take(seen, row, self.memory.recent)
        if seen.state == "seen":
            history.zones = list(dict.fromkeys([*history.zones, *self.rules.zones.along(earlier.box, seen.box)]))
            if seen.since > earlier.since:
                self._close(history.rest)
                history.rest = None
        elif seen.state in ("gone", "lost"):
            del self.memory.open[seen.thing]
            yield from self._ending(history, row)

    def _ending(self, history: History, row: SampleRow) -> Iterator[Event]:
        seen = history.latest
        self._close(history.rest)
        if seen.state == "gone" and self._had_rested(history):
            yield self._gone(history, row)
        if successor := self.memory.open.get(seen.successor or 0):
            successor.continue_from(history)
        if seen.thing in self.memory.promised or (seen.credible and not history.told and not successor):
            yield self._passed(history)

    def _had_rested(self, history: History) -> bool:
        seen = history.latest
        if seen.present_from is None:
            return bool(history.rest) or (not seen.missing and seen.rested >= self.rules.dwell)
        # A thing that was there when the footage began may have been there for any length of time.
        return not self.rules.categories.lives(seen.category) or seen.since - seen.present_from >= self.rules.dwell

    def _rests(self, now: Mark) -> Iterator[Event]:
        categories = self.rules.categories
        for history in self.memory.open.values():
            seen = history.latest
            is_staying = seen.state == "seen" and categories.lives(seen.category) and seen.credible and not seen.missing
            if seen.state == "resting":
                history.samples += history.last != now
                history.last = now
            elif not is_staying:
                continue
            if history.rest and history.rest.event != rest_of(seen.category, categories) and not is_staying:
                self._close(history.rest)  # what was taken for someone who stayed has turned out to be left
                history.rest = None
            if history.rest:
                history.rest.box = history.rest.box if is_staying else seen.box
                self._extend(history.rest, history.last)
            elif round(history.last.time - seen.since, 3) >= self.rules.dwell:
                history.rest = self._rest(history)
                if not is_staying:  # the model is not shown it again, so there will be no better shot
                    history.best = history.best_at_rest = None
                yield history.rest

    def _last_seen(self, before: float) -> Iterator[Event]:
        """Whoever was about when the camera went blind may have blinded it, so that is not kept until it sees again."""
        for history in self.memory.open.values():
            seen = history.latest
            is_about = seen.state == "seen" and seen.credible and not seen.missing and seen.category != ITEM
            if is_about and not history.told and history.last.time <= before:
                yield self._passed(history)

    # The events of one thing

    def _unfinished(self, history: History, end: Mark | None) -> Event:
        seen = history.latest
        if seen.state == "seen" and history.last != end:
            return self._passed(history)
        has_only_appeared = seen.since <= history.first.time
        lies_still = seen.category == ITEM and (has_only_appeared or seen.since < history.last.time)
        if not seen.missing and (seen.state != "seen" or lies_still):
            event = self._rest(history)
            event.label = f"{one(seen.object or UNNAMED)} is still there at the end of the footage"
            return event
        event = self._passed(history)
        event.ongoing = True
        if seen.missing or has_only_appeared:
            event.label = words(seen.object, "disappeared" if seen.missing else "appeared")
        return event

    def _rest(self, history: History) -> Event:
        seen, shot = history.latest, history.best_at_rest or history.best
        start = Mark(id=history.came_to_rest.id, time=seen.since)
        event = self._about(history, rest_of(seen.category, self.rules.categories), start, history.last, shot)
        event.ongoing, event.frames = True, history.frames(shot)
        return self._told(event, history)

    def _passed(self, history: History) -> Event:
        event = self._about(history, "passed", history.first, history.last, history.best)
        event.zones = history.zones or event.zones
        event.box = history.best.box if history.best else event.box
        event.frames = history.frames(history.best, is_passing=True)
        return self._told(event, history)

    def _gone(self, history: History, row: SampleRow) -> Event:
        seen, categories = history.latest, self.rules.categories
        went = Mark(id=history.first.id if seen.missing else row.id, time=seen.since)
        if categories.lives(seen.category):
            event = self._about(history, "stayed", Mark(id=went.id, time=seen.present_from or 0), went, history.best)
        else:
            event = self._about(history, departure_of(seen.category, categories), went, went, history.best)
            event.samples = 1
        if history.rest:
            event.follows, event.object, event.score = history.rest.id, history.rest.object, history.rest.score
        if not seen.missing:  # the shots are of its arrival
            change = Change(caption="", box=seen.box, before_box=seen.box, score=event.score, event="disappeared")
            change.category, change.object, change.before_object = seen.category, event.object, event.object
            event.caption = change.caption = label(change)
            event.changes, event.peak = [change], row.id
        event.frames = history.frames(row)
        return self._told(event, history)

    def _about(self, history: History, happening: Happening, first: Mark, last: Mark, shot: Shot | None) -> Event:
        seen = history.latest
        event = self._event("change", words(seen.object, happening), first, last)
        event.event, event.category, event.object, event.box = happening, seen.category, seen.object, seen.box
        event.zones = self.rules.zones.along(seen.box, seen.box)
        event.samples, event.things = max(1, history.samples), list(history.things)
        if shot:
            change = history.change(shot)
            event.peak, event.changes, event.score, event.caption = shot.id, [change], change.score, change.caption
        return event

    def _told(self, event: Event, history: History) -> Event:
        history.told = True
        if history.by and event.event in ("left", "removed"):
            self._credit(event, history.by.thing)
        elif event.event != "passed":
            event.frames = [frame for frame in event.frames if frame.role != "during"]
        return self._given_out(event)

    def _credit(self, event: Event, person: int) -> None:
        memory = self.memory
        event.by = memory.named.get(person) or memory.promised.get(person)
        if event.by or person not in memory.open:
            return
        if self.rules.is_live:
            event.by = memory.promised[person] = self._give_id(None)
        else:
            self._awaiting_person.append((person, event))

    # Any event

    def _event(self, kind: str, message: str, first: Mark, last: Mark) -> Event:
        start, end = self._time(first), self._time(last)
        return Event(
            kind=kind, label=message, caption=message, start=start, end=end, first=first.id, last=last.id, peak=last.id
        )

    def _given_out(self, event: Event) -> Event:
        memory = self.memory
        promised = memory.promised.pop(event.things[-1], None) if event.things else None
        event.id = promised or self._give_id(event)
        memory.named.update(dict.fromkeys(event.things, event.id))
        for thing in list(memory.named)[:-MOST_NAMED]:
            del memory.named[thing]
        for person, earlier in self._awaiting_person:
            if person in event.things:
                earlier.by = event.id
                self.amended.append(earlier)
        self._awaiting_person = [(person, earlier) for person, earlier in self._awaiting_person if not earlier.by]
        return event

    def _extend(self, event: Event, now: Mark) -> None:
        if event.last != now.id:
            event.last, event.end = now.id, self._time(now)
            event.samples += 1

    def _close(self, event: Event | None) -> None:
        if event:
            event.ongoing = False
            self.amended.append(event)

    def _time(self, mark: Mark) -> float | None:
        return round(mark.time, 3) if self.rules.is_timed else None
