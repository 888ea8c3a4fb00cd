"""Which events an operator asks for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, time, timedelta

from dateutil import parser

from tabcap import SetupError
from tabcap.classes import Only
from tabcap_clients.jobs.cameras.events import KINDS, RESTS, Event
from tabcap_clients.jobs.cameras.sources.clock import HOUR, local

_UNITS = {"s": "seconds", "m": "minutes", "min": "minutes", "h": "hours", "d": "days"}

Limit = datetime | time | float
"""A moment, a time of any day, or seconds from the start of the footage."""


def read_moment(text: str, option: str) -> datetime:
    """A date with or without its time and offset. One whose day and month could change places is refused."""
    try:
        return datetime.fromisoformat(text.strip())
    except ValueError:
        pass
    try:
        year_first = bool(re.match(r"\s*\d{4}", text))
        # Two defaults give two readings where the text leaves out a part of the date.
        readings = {
            parser.parse(text, dayfirst=first and not year_first, default=datetime(2000 + first, 1 + first, 1 + first))
            for first in (False, True)
        }
    except (ValueError, OverflowError):
        readings = set()
    if len(readings) != 1:
        cause = "is not one certain date" if readings else "is no date"
        raise SetupError(f'{option} "{text}" {cause}; write it like "2026-12-25 22:00" or 2026-12-25T22:00+01:00')
    return datetime.fromisoformat(readings.pop().isoformat())


def read_limit(text: str, option: str) -> Limit:
    text = text.strip()
    if re.fullmatch(r"\d{1,7}(\.\d+)?", text):
        return float(text)
    if ago := re.fullmatch(rf"(\d{{1,5}}(?:\.\d+)?) ?({'|'.join(_UNITS)})(?: ago)?", text):
        return datetime.now().astimezone() - timedelta(**{_UNITS[ago[2]]: float(ago[1])})
    if clock := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", text):
        return time(int(clock[1]), int(clock[2]), int(clock[3] or 0))
    moment = read_moment(text, option)
    # "Until the 25th" takes in that day.
    is_a_day = option == "--until" and moment.time() == time() and not re.search(r":|T\d", text)
    return moment + timedelta(days=1, microseconds=-1) if is_a_day else moment


def read_period(since: str | None, until: str | None) -> tuple[Limit | None, Limit | None]:
    first = read_limit(since, "--since") if since else None
    last = read_limit(until, "--until") if until else None
    is_overnight = isinstance(first, datetime) and isinstance(last, time) and first.astimezone().time() > last
    if is_overnight and ":" in (since or ""):  # "7d" ends at an hour that nobody chose
        raise SetupError(f"--until {until} may mean the next day or every day; give its date too")
    return first, last


@dataclass(frozen=True)
class Query:
    """An event must fit every part, and any one of a part's names."""

    categories: Only = field(default_factory=Only)
    objects: Only = field(default_factory=Only)
    events: Only = field(default_factory=Only)
    zones: Sequence[str] = ()
    cameras: Sequence[str] = ()
    since: Limit | None = None
    until: Limit | None = None
    now: bool = False
    """Only what still rests there."""
    lasting: bool = False
    """Also a gap or a blind spell that began before the period and reaches into it."""

    def __post_init__(self) -> None:
        if unknown := [name for name in self.events.names if name not in KINDS]:
            raise SetupError(f'--event "{unknown[0]}" is not one of {", ".join(KINDS)}')
        if self._is_reversed and not isinstance(self.since, time):
            raise SetupError("--since is later than --until")

    @property
    def chooses_kinds(self) -> bool:
        return bool(self.categories or self.objects or self.events or self.zones)

    def fits(self, event: Event) -> bool:
        return (
            (not self.now or (event.ongoing and event.event in RESTS))
            and (not self.categories or bool(self.categories.matching(event.category)))
            and (not self.objects or bool(self.objects.matching(event.object)))
            and (not self.events or bool(self.events.matching(event.what)))
            and _is_among(event.zones, self.zones)
            and self.takes_camera(event.camera or "")
            and self.can_time(event)
            and self._is_in_time(event)
        )

    def takes_camera(self, name: str) -> bool:
        return _is_among([name], self.cameras)

    def can_time(self, event: Event) -> bool:
        limits = [limit for limit in (self.since, self.until) if limit is not None]
        if any(isinstance(limit, datetime) for limit in limits):
            return event.start_timestamp is not None
        return not limits or event.start is not None

    def period(self, origin: datetime | None) -> tuple[float | None, float | None]:
        """Seconds of footage that began then, outside which no event fits."""

        def in_footage(limit: Limit | None, slack: float) -> float | None:
            if isinstance(limit, datetime) and origin:
                return limit.timestamp() - origin.timestamp() + slack
            return limit if isinstance(limit, float) else None

        return in_footage(self.since, -1), in_footage(self.until, 1)

    @property
    def _is_reversed(self) -> bool:
        if self.since is None or self.until is None or type(self.since) is not type(self.until):
            return False
        return _seconds(self.since) > _seconds(self.until)

    def _is_in_time(self, event: Event) -> bool:
        """By its start."""
        is_late_enough = self.since is None or _start_of(event, self.since) >= _seconds(self.since)
        if self.lasting and event.kind != "change" and event.end_timestamp and isinstance(self.since, datetime):
            is_late_enough = local(event.end_timestamp).timestamp() >= self.since.timestamp()
        is_early_enough = self.until is None or _start_of(event, self.until) <= _seconds(self.until)
        if self._is_reversed:  # over midnight
            return is_late_enough or is_early_enough
        return is_late_enough and is_early_enough


def _is_among(names: Sequence[str], asked: Sequence[str]) -> bool:
    return not asked or not set(map(str.casefold, asked)).isdisjoint(map(str.casefold, names))


def _start_of(event: Event, like: Limit) -> float:
    """On the scale of that limit. Footage without a date begins at midnight."""
    if event.start_timestamp is None or isinstance(like, float):
        return event.start or 0
    start = local(event.start_timestamp)
    return _seconds(start.time() if isinstance(like, time) else start)


def _seconds(limit: Limit) -> float:
    if isinstance(limit, time):
        return HOUR * limit.hour + 60 * limit.minute + limit.second
    return limit.timestamp() if isinstance(limit, datetime) else limit
