"""A night of several cameras in a few sentences, from the events' fields."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from tabcap.results import UNNAMED
from tabcap.wording import one, several
from tabcap_clients.jobs.cameras.events import DEPARTURES, Event
from tabcap_clients.jobs.cameras.sources.clock import local
from tabcap_clients.jobs.cameras.sources.footage import clock
from tabcap_clients.reports.page import count

MOST_TOLD = 3  # events of a kind that are told one by one; more are counted
MOST_NAMED = 4  # nouns or cameras in one list

_SUBJECTS = {"left": "item", "removed": "item", "parked": "vehicle", "departed": "vehicle", "stayed": "visitor"}
_TROUBLES = {
    "camera_lost": "the camera was lost",
    "view_lost": "the view was covered or dark",
    "view_changed": "the view changed",
    "disk_full": "the disk was full",
}


@dataclass
class _Rests:
    """Of one subject. The first few are kept, each with the event in which it went."""

    told: list[list[Event]] = field(default_factory=list)
    nouns: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """For each happening."""
    places: Counter[str] = field(default_factory=Counter)
    still_there: int = 0
    has_more: bool = False

    def add(self, event: Event) -> None:
        self.nouns[event.event or ""][event.object or UNNAMED] += 1
        self.places[event.camera or ""] += 1
        self.still_there += event.ongoing
        # Two folders of one camera have the same ids, so the latest counts.
        arrivals = [one for one in self.told if (one[-1].camera, one[-1].id) == (event.camera, event.follows)]
        if arrivals:
            arrivals[-1].append(event)
        elif len(self.told) < MOST_TOLD:
            self.told.append([event])
        else:
            self.has_more = True


class Digest:
    """It takes the events earliest first, and keeps only counts and the few that it tells one by one."""

    def __init__(self, events: Iterable[Event]) -> None:
        self.total = 0
        self._first: datetime | None = None
        self._last: datetime | None = None
        self._cameras: Counter[str] = Counter()
        self._rests: dict[str, _Rests] = {subject: _Rests() for subject in _SUBJECTS.values()}
        self._passers: dict[str, Counter[str]] = defaultdict(Counter)
        self._hours: Counter[datetime] = Counter()
        self._troubles: dict[str, Counter[str]] = defaultdict(Counter)
        self._unwatched: dict[str, float] = defaultdict(float)
        self._names_cameras = False
        for event in events:
            self._add(event)

    def text(self, cameras: Sequence[str] = (), is_filtered: bool = False, ended: Mapping[str, datetime] = {}) -> str:
        """`cameras` are all that were looked through, and `ended` those whose footage stops too soon."""
        cameras = list(dict.fromkeys([*cameras, *self._cameras]))
        self._names_cameras = len(cameras) > 1
        sentences = [self._opening()]
        for rests in self._rests.values():
            sentences += self._of_rests(rests)
        sentences += [self._of_passers(), self._of_troubles()]
        if quiet := [camera for camera in cameras if not self._cameras[camera] and camera not in ended]:
            sentences.append(f"{'no event fits' if is_filtered else 'nothing was seen to happen'} at {_listed(quiet)}")
        if ended:
            ends = [f"at {camera} after {moment:%Y-%m-%d %H:%M}" for camera, moment in ended.items()]
            sentences.append(f"there is no footage {_listed(ends)}")
        return " ".join(f"{sentence[0].upper()}{sentence[1:]}." for sentence in sentences if sentence)

    def _add(self, event: Event) -> None:
        camera = event.camera or ""
        start = local(event.start_timestamp) if event.start_timestamp else None
        if start:
            end = local(event.end_timestamp) if event.end_timestamp else start
            self._first, self._last = self._first or start, max(self._last or end, end)
        if event.kind == "gap":
            self._unwatched[camera] += (event.end or 0) - (event.start or 0)
        elif event.kind in _TROUBLES:
            self._troubles[event.kind][camera] += 1
        elif event.kind == "change":
            self.total += 1
            self._cameras[camera] += 1
        if event.event in _SUBJECTS:
            self._rests[_SUBJECTS[event.event]].add(event)
        elif event.event == "passed":
            self._passers[camera][event.object or UNNAMED] += 1
            if start:
                self._hours[start.replace(minute=0, second=0, microsecond=0)] += 1

    def _opening(self) -> str:
        if not self.total:
            return ""
        events = f"there {'was' if self.total == 1 else 'were'} {count(self.total, 'event')}"
        events += f" at {_listed(list(self._cameras))}"
        if not self._first or not self._last:
            return events
        first, last = f"{self._first:%Y-%m-%d %H:%M}", f"{self._last:%Y-%m-%d %H:%M}"
        if first == last:
            return f"on {self._first:%Y-%m-%d at %H:%M} {events}"
        return f"from {first} to {last.removeprefix(first[:11])} {events}"

    def _of_rests(self, rests: _Rests) -> list[str]:
        sentences = [self._of_one_rest(*events) for events in rests.told]
        if not rests.has_more and len(set(sentences)) == len(sentences):
            return sentences
        sentence = ", and ".join(
            f"{_counted(nouns)} {_verb(happening, nouns.total())}" for happening, nouns in rests.nouns.items()
        )
        if self._names_cameras:
            sentence += f", {'all' if len(rests.places) == 1 else 'most'} at {rests.places.most_common(1)[0][0]}"
        if rests.still_there:
            sentence += f"; {rests.still_there:,} {_was(rests.still_there)} still there at the end"
        return [sentence]

    def _of_one_rest(self, event: Event, *later: Event) -> str:
        sentence = f"at {event.camera}, " if self._names_cameras else ""
        sentence += f"{one(event.object or UNNAMED)} {_verb(event.event or '', 1)}"
        if event.zones:
            sentence += f" {'from' if event.event in DEPARTURES else 'in'} {_listed(event.zones)}"
        start, end = self._at(event.start_timestamp, event.start), self._at(event.end_timestamp, event.end)
        sentence += start
        if later:
            went = later[-1]
            return f"{sentence} and {went.event}{self._at(went.start_timestamp, went.start)}"
        if event.ongoing:
            return f"{sentence}, and was still there{' at the end' if end == start else end}"
        if event.event == "stayed" and event.end is not None:
            return f"{sentence} for {_duration(event.end - (event.start or 0))}"
        return sentence

    def _of_passers(self) -> str:
        if not self._passers:
            return ""
        if self._names_cameras and len(self._passers) <= MOST_NAMED:
            sentence = "; ".join(f"{_counted(counts)} passed at {camera}" for camera, counts in self._passers.items())
        else:
            sentence = f"{_counted(sum(self._passers.values(), Counter()))} passed"
        if len(self._hours) > 1:
            (hour, most), (_, next_most) = self._hours.most_common(2)
            if most > next_most:
                sentence += f"; the busiest hour began at {self._time(hour)}, with {most:,}"
        return sentence

    def _of_troubles(self) -> str:
        def at_each(amounts: Mapping[str, str]) -> str:
            return _listed(
                [f"{amounts[camera]} at {camera}" if self._names_cameras else amounts[camera] for camera in amounts]
            )

        parts = []
        for kind, counts in self._troubles.items():
            times = {camera: _times(number) for camera, number in counts.items()}
            parts.append(f"{_TROUBLES[kind]} {at_each(times)}")
        if self._unwatched:
            lengths = {camera: f"for {_duration(seconds)}" for camera, seconds in self._unwatched.items()}
            parts.append(f"there is no footage {at_each(lengths)}")
        return "; ".join(parts)

    def _at(self, stamp: str | None, seconds: float | None) -> str:
        if stamp:
            return f" at {self._time(local(stamp))}"
        return "" if seconds is None else f" at {clock(round(seconds))}"

    def _time(self, moment: datetime) -> str:
        is_within_a_day = self._first and self._last and self._last - self._first < timedelta(days=1)
        return f"{moment:%H:%M}" if is_within_a_day else f"{moment:%Y-%m-%d %H:%M}"


def _listed(words: Sequence[str]) -> str:
    if len(words) > MOST_NAMED:
        words = [*words[: MOST_NAMED - 1], f"{len(words) - MOST_NAMED + 1:,} more"]
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]


def _counted(nouns: Counter[str]) -> str:
    commonest = nouns.most_common(MOST_NAMED - 1)
    words = [one(noun) if number == 1 else f"{number:,} {several(noun)}" for noun, number in commonest]
    others = nouns.total() - sum(number for _, number in commonest)
    return _listed([*words, count(others, "other")] if others else words)


def _verb(happening: str, number: int) -> str:
    return f"{_was(number)} {happening}" if happening in ("left", "removed") else happening


def _was(number: int) -> str:
    return "was" if number == 1 else "were"


def _times(number: int) -> str:
    return {1: "once", 2: "twice"}.get(number, f"{number:,} times")


def _duration(seconds: float) -> str:
    if seconds < 90:
        return count(round(seconds), "second")
    if seconds < 90 * 60:
        return count(round(seconds / 60), "minute")
    return f"{seconds / 3600:,.1f} hours".replace(".0 ", " ")
