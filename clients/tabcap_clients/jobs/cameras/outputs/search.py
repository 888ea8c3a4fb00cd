"""`tabcap events`: searching the events of several cameras and days."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import get_args

from dateutil import parser

from tabcap import SetupError
from tabcap.classes import Only
from tabcap_clients.jobs.cameras.events import Event, Happening
from tabcap_clients.jobs.cameras.scene.scene_change import MESSAGES
from tabcap_clients.jobs.cameras.sources.clock import seconds_between
from tabcap_clients.jobs.migrate import read_lines

KINDS = (*get_args(Happening), *MESSAGES, "gap", "camera_lost", "camera_restored")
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


@dataclass(frozen=True)
class Query:
    """An event must fit every part, and any one of a part's names."""

    categories: Only
    objects: Only
    events: Only
    zones: Sequence[str]
    cameras: Sequence[str]
    since: Limit | None
    until: Limit | None

    def __post_init__(self) -> None:
        if unknown := [name for name in self.events.names if name not in KINDS]:
            raise SetupError(f'--event "{unknown[0]}" is not one of {", ".join(KINDS)}')
        if type(self.since) is type(self.until) and not isinstance(self.since, time | None):
            assert isinstance(self.since, datetime | float) and isinstance(self.until, datetime | float)
            if _seconds(self.since, self.until) < 0:
                raise SetupError("--since is later than --until")

    def fits(self, event: Event) -> bool:
        named = (
            (self.categories, event.category),
            (self.objects, event.object),
            (self.events, event.event or event.kind),
        )
        listed = (self.zones, event.zones), (self.cameras, [event.camera or ""])
        return (
            all(not names or names.matching(value) for names, value in named)
            and all(not asked or set(map(str.casefold, asked)) & set(map(str.casefold, has)) for asked, has in listed)
            and self._is_in_time(event)
        )

    def can_time(self, event: Event) -> bool:
        needs_a_date = any(isinstance(limit, datetime) for limit in (self.since, self.until))
        return (self.since is None and self.until is None) or (
            event.start is not None and bool(event.start_timestamp or not needs_a_date)
        )

    def _is_in_time(self, event: Event) -> bool:
        """By its start."""
        if not self.can_time(event):
            return False
        start = datetime.fromisoformat(event.start_timestamp) if event.start_timestamp else None

        def after(limit: Limit) -> float:
            if isinstance(limit, time):
                of_day = _of_day(start.time()) if start else event.start or 0
                return of_day - _of_day(limit)
            return _seconds(limit, start if isinstance(limit, datetime) and start else event.start or 0)

        late_enough, early_enough = (
            self.since is None or after(self.since) >= 0,
            self.until is None or after(self.until) <= 0,
        )
        over_midnight = isinstance(self.since, time) and isinstance(self.until, time) and self.since > self.until
        return (late_enough or early_enough) if over_midnight else (late_enough and early_enough)


def find_events(folders: Sequence[Path], query: Query) -> tuple[list[tuple[Path, Event]], list[str]]:
    """Each event that fits, earliest first, with its folder; and warnings. A folder may hold several jobs' folders."""
    found, warnings, zones = [], [], set()
    for path in dict.fromkeys(path for folder in folders for path in _event_files(folder)):
        untimed = 0
        for event in read_lines(path, Event):
            event.camera = event.camera or path.parent.name
            untimed += not query.can_time(event)
            zones.update(event.zones)
            if query.fits(event):
                found.append((path.parent, event))
        if untimed:
            warnings.append(f"{path.parent}: {untimed:,} without a date left out; give that job a --start")
    known = set(map(str.casefold, zones))
    for zone in (zone for zone in query.zones if zone.casefold() not in known):
        warnings.append(
            f'no event is in a zone "{zone}"' + (f"; there are {', '.join(sorted(zones))}" if zones else "")
        )
    return sorted(found, key=lambda one: _sort_key(one[1])), warnings


def _event_files(folder: Path) -> Iterator[Path]:
    if not folder.exists():
        raise SetupError(f"{folder} does not exist")
    paths = [folder] if folder.is_file() else []
    for parent, children, names in os.walk(folder):
        children.sort()
        if "events.jsonl" in names:
            paths.append(Path(parent, "events.jsonl"))
            children.clear()
    if not paths:
        raise SetupError(f"{folder} holds no events.jsonl; give the --out of `tabcap camera` or `tabcap watch`")
    yield from (path.resolve() for path in paths)


def _sort_key(event: Event) -> tuple[bool, float]:
    if event.start_timestamp:
        return False, datetime.fromisoformat(event.start_timestamp).timestamp()
    return True, event.start or 0


def _of_day(moment: time) -> float:
    return 3600 * moment.hour + 60 * moment.minute + moment.second


def _seconds(earlier: datetime | float, later: datetime | float) -> float:
    if isinstance(earlier, datetime) and isinstance(later, datetime):
        return seconds_between(earlier, later)
    assert not isinstance(earlier, datetime) and not isinstance(later, datetime)
    return later - earlier
