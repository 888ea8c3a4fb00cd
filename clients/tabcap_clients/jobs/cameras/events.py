"""From what the samples say of things to what an operator is told. It needs no pixels and no model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

from tabcap import Change
from tabcap.classes import Only
from tabcap.results import UNNAMED, Box
from tabcap.wording import label, one
from tabcap_clients.jobs.cameras.samples import LIVING, Observation, SampleRow, timestamp
from tabcap_clients.jobs.cameras.scene.areas import Zones
from tabcap_clients.jobs.cameras.scene.scene_change import UNSEEING
from tabcap_clients.jobs.cameras.sources.footage import clock

DWELL = 30.0
UNSEEN = 5.0  # seconds from which a thing that is out of sight, as in a blackout, is not just hidden for a moment

Happening = Literal["passed", "left", "parked", "removed", "departed", "stayed"]
_WORDS = {"left": "been left", "removed": "been removed"}


class Event(BaseModel):
    """A line of events.jsonl."""

    model_config = ConfigDict(extra="allow")

    id: str = ""
    format_version: int = 1
    kind: str = "change"
    """Or what became of the whole scene or of the footage, in which case `event` is None."""
    event: Happening | None = None
    label: str
    category: str | None = None
    object: str | None = None
    box: Box | None = None
    zones: list[str] = []
    camera: str | None = None
    start: float | None
    end: float | None
    start_timestamp: str | None = None
    end_timestamp: str | None = None
    ongoing: bool = False
    """It was not over when this line was written."""
    follows: str | None = None
    """For a thing that has gone, the id of the event in which it came to rest."""
    samples: int = 1
    score: float = 1
    caption: str = ""
    changes: list[Change] = []
    first: str
    last: str
    peak: str
    """The sample that shows it best."""
    things: list[int] = []
    """Its numbers in the samples' observations."""
    picture: str | None = None
    clip: str | None = None

    def stamp(self, start: datetime | None) -> None:
        self.start_timestamp, self.end_timestamp = timestamp(start, self.start), timestamp(start, self.end)


@dataclass(frozen=True)
class Rules:
    camera: str
    zones: Zones
    dwell: float = DWELL
    only: Only = field(default_factory=Only)
    start: datetime | None = None

    def keeps(self, event: Event) -> bool:
        """A blind camera or a gap matters whatever the operator is looking for."""
        return event.kind != "change" or not self.only or bool(self.only.matching(event.category, event.object))


class Mark(BaseModel):
    """A sample, as an event refers to it."""

    id: str
    time: float


class Shot(Mark):
    change: Change
    box: Box
    merit: float
    picture: str | None


class Story(BaseModel):
    """All that has been observed of one thing."""

    things: list[int]
    latest: Observation
    first: Mark
    last: Mark
    came_to_rest: Mark
    samples: int = 0
    zones: list[str] = []
    best: Shot | None = None
    best_at_rest: Shot | None = None
    rest: Event | None = None
    """The event that told of its present rest."""
    told: bool = False
    """An event speaks of it, so that its coming and going need none."""


class Stories(BaseModel):
    """All that the finder remembers between samples."""

    open: dict[int, Story] = {}
    scene: Event | None = None
    camera_lost: bool = False
    numbered: int = 0


class EventFinder:
    """An event is given out once, as soon as it is known. Its end goes on being updated for as long as it lasts."""

    def __init__(self, rules: Rules, memory: Stories | None = None) -> None:
        self._rules, self.memory, self._timed = rules, memory or Stories(), True

    def add(self, row: SampleRow) -> list[Event]:
        """A sample that failed says nothing, and neither ends nor extends an event."""
        if row.status == "error":
            return []
        self._timed = row.time is not None
        now = Mark(id=row.id, time=row.clock)
        events = list(self._of_the_scene(row, now))
        for observation in row.observations:
            events += self._follow(observation, row, now)
        if not row.scene_change or row.scene_change.code not in UNSEEING:
            events += self._rests(now)
        else:
            events += self._last_seen(before=now.time - UNSEEN)
        return self._given_out(events)

    def finish(self) -> list[Event]:
        """At the end of the footage, what is still in view and has not rested for long enough."""
        untold = [story for story in self.memory.open.values() if not story.told and story.latest.credible]
        events = [self._passed(story) for story in untold]
        for event, story in zip(events, untold, strict=True):
            event.ongoing = True
            if story.latest.missing or story.latest.state != "seen" or story.latest.since <= story.first.time:
                event.label = f"{_subject(story.latest)} has {'disappeared' if story.latest.missing else 'appeared'}"
        return self._given_out(events)

    def lose_camera(self, cause: str, last: Mark, now: float) -> list[Event]:
        self.memory.camera_lost = True
        lost = self._whole("camera_lost", f"the camera is lost: {cause}", last, Mark(id=last.id, time=now))
        return self._given_out([*self._last_seen(before=now), lost])

    def _last_seen(self, before: float) -> Iterator[Event]:
        """Whoever was about when the camera went blind may have blinded it, so that is not kept until it sees again."""
        for story in self.memory.open.values():
            seen = story.latest
            is_about = seen.state == "seen" and seen.credible and not seen.missing and seen.category != "item"
            if is_about and not story.told and story.last.time <= before:
                story.told = True
                yield self._passed(story)

    def _given_out(self, events: list[Event]) -> list[Event]:
        """Numbered before `--only` applies, so that an event keeps its id."""
        for event in events:
            self.memory.numbered += 1
            event.id, event.camera = f"event-{self.memory.numbered}", self._rules.camera
            event.stamp(self._rules.start)
        return [event for event in events if self._rules.keeps(event)]

    def _of_the_scene(self, row: SampleRow, now: Mark) -> Iterator[Event]:
        if row.gap_from is not None:
            words = f"there is no footage for {clock(round(now.time - row.gap_from))}"
            yield self._whole("gap", words, Mark(id=row.before or row.id, time=row.gap_from), now)
        if self.memory.camera_lost:
            self.memory.camera_lost = False
            yield self._whole("camera_restored", "the camera is back", now, now)
        change, open = row.scene_change, self.memory.scene
        if change and open and open.kind == change.code:
            self._extend(open, now)
            return
        if open:
            open.ongoing = False
        self.memory.scene = self._whole(change.code, change.message, now, now) if change else None
        if self.memory.scene:
            self.memory.scene.ongoing = self.memory.scene.kind == "view_lost"
            self.memory.scene.picture = row.pictures[-1] if row.pictures else None
            yield self.memory.scene

    def _follow(self, seen: Observation, row: SampleRow, now: Mark) -> Iterator[Event]:
        story = self.memory.open.setdefault(
            seen.thing, Story(things=[seen.thing], latest=seen, first=now, last=now, came_to_rest=now)
        )
        earlier, story.latest = story.latest, seen
        if seen.state == "seen":
            if seen.since > earlier.since:
                story.came_to_rest, story.best_at_rest = now, None
                self._close(story)
            story.last, story.samples = now, story.samples + 1
            story.zones = list(dict.fromkeys([*story.zones, *self._rules.zones.along(earlier.box, seen.box)]))
        if seen.change is not None:
            change = row.changes[seen.change]
            # The largest sure view under the name that won the vote.
            merit = change.score * math.sqrt(change.area or 1) * (1 if change.category == seen.category else 0.1)
            picture = row.pictures[0 if seen.missing else -1] if row.pictures else None
            shot = Shot(id=now.id, time=now.time, change=change, box=seen.box, merit=merit, picture=picture)
            story.best = max(story.best or shot, shot, key=lambda one: one.merit)
            story.best_at_rest = max(story.best_at_rest or shot, shot, key=lambda one: one.merit)
        if seen.state in ("gone", "lost"):
            del self.memory.open[seen.thing]
            yield from self._ending(story, row, now)

    def _ending(self, story: Story, row: SampleRow, now: Mark) -> Iterator[Event]:
        seen, came = story.latest, self._close(story)
        successor = self.memory.open.get(seen.successor or 0)
        if seen.state == "gone" and seen.category in LIVING:
            rested = seen.present_from is not None and seen.since - seen.present_from >= self._rules.dwell
        else:
            went_unseen = not seen.missing and seen.since - story.last.time >= UNSEEN
            long_enough = went_unseen and seen.since - story.came_to_rest.time >= self._rules.dwell
            rested = seen.state == "gone" and (bool(came) or seen.present_from is not None or long_enough)
        if rested:
            story.told = True
            yield self._gone(story, came, row, now)
        if successor and story.told:
            successor.told = True
        elif successor:
            successor.first, successor.things = story.first, story.things + successor.things
            successor.samples += story.samples
            successor.zones = list(dict.fromkeys([*story.zones, *successor.zones]))
        elif seen.credible and not story.told:
            yield self._passed(story)

    def _rests(self, now: Mark) -> Iterator[Event]:
        for story in self.memory.open.values():
            seen = story.latest
            if seen.state == "resting":
                story.samples += story.last != now
                story.last = now
            elif not (seen.state == "seen" and seen.category in LIVING and seen.credible and not seen.missing):
                continue
            if story.rest:
                story.rest.box = seen.box if seen.state == "resting" else story.rest.box
                self._extend(story.rest, story.last)
            elif story.last.time - seen.since >= self._rules.dwell - 1e-3:
                happening: Happening = (
                    "stayed" if seen.category in LIVING else "parked" if seen.category == "vehicle" else "left"
                )
                start = Mark(id=story.came_to_rest.id, time=seen.since)
                story.rest = self._about(story, happening, start, story.last, story.best_at_rest or story.best)
                story.rest.ongoing = story.told = True
                yield story.rest

    def _close(self, story: Story) -> Event | None:
        rest, story.rest = story.rest, None
        if rest:
            rest.ongoing = False
        return rest

    def _passed(self, story: Story) -> Event:
        event = self._about(story, "passed", story.first, story.last, story.best)
        event.zones, event.box = story.zones or event.zones, story.best.box if story.best else event.box
        return event

    def _gone(self, story: Story, came: Event | None, row: SampleRow, now: Mark) -> Event:
        seen = story.latest
        went = Mark(id=story.first.id if seen.missing else now.id, time=seen.since)
        if seen.category in LIVING:
            return self._about(story, "stayed", Mark(id=went.id, time=seen.present_from or 0), went, story.best)
        event = self._about(story, "departed" if seen.category == "vehicle" else "removed", went, went, story.best)
        event.samples = 1
        if came:
            event.follows, event.object = came.id, came.object
        if not seen.missing:  # the shots are of its arrival
            change = Change(caption="", box=seen.box, before_box=seen.box, score=event.score, event="disappeared")
            change.category, change.object, change.before_object = seen.category, event.object, event.object
            event.caption = change.caption = label(change)
            event.changes, event.peak, event.picture = [change], now.id, row.pictures[0] if row.pictures else None
        return event

    def _about(self, story: Story, happening: Happening, first: Mark, last: Mark, shot: Shot | None) -> Event:
        seen = story.latest
        event = self._whole("change", f"{_subject(seen)} has {_WORDS.get(happening, happening)}", first, last)
        event.event, event.category, event.object, event.box = happening, seen.category, seen.object, seen.box
        event.zones = self._rules.zones.along(seen.box, seen.box)
        event.samples, event.things = max(1, story.samples), list(story.things)
        if shot:
            change = _renamed(shot.change, seen) if shot.change.category != seen.category else shot.change
            event.peak, event.picture, event.changes = shot.id, shot.picture, [change]
            event.score, event.caption = change.score, change.caption
        return event

    def _whole(self, kind: str, words: str, first: Mark, last: Mark) -> Event:
        start, end = (round(mark.time, 3) if self._timed else None for mark in (first, last))
        return Event(
            kind=kind, label=words, caption=words, start=start, end=end, first=first.id, last=last.id, peak=last.id
        )

    def _extend(self, event: Event, now: Mark) -> None:
        if event.last != now.id:
            event.last, event.end, event.samples = now.id, now.time if self._timed else None, event.samples + 1
            event.stamp(self._rules.start)


def _renamed(change: Change, seen: Observation) -> Change:
    """Under the name that the thing's whole track has earned."""
    names = {name: getattr(change, name) and seen.object for name in ("object", "before_object", "after_object")}
    renamed = change.model_copy(update=names | {"category": seen.category, "object_score": None, "label": None})
    return renamed.model_copy(update=dict.fromkeys(("caption", "label"), label(renamed)))


def _subject(seen: Observation) -> str:
    return one(seen.object or UNNAMED)
