"""When each file was recorded, and so their order, from the most trustworthy clock at hand."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from itertools import groupby, pairwise
from pathlib import Path
from statistics import median

from tabcap_clients.jobs.cameras.sources import names
from tabcap_clients.jobs.cameras.sources.clock import HOUR, seconds_between
from tabcap_clients.reports.page import count

Moments = list[datetime | None]

DISAGREEMENT = 120.0  # seconds by which two clocks may drift apart over the footage
FASTEST_STILLS = 30  # a second, that a recorder saves; a copy is faster


@dataclass
class Dating:
    order: list[int]
    """The files' indices, earliest first."""
    moments: list[datetime] | None
    """In the files' given order."""
    warnings: list[str] = field(default_factory=list)


class _Clock:
    """One source's time for each file. A file of which it tells none takes its neighbour's."""

    def __init__(self, source: str, found: Moments, doubt: str = "") -> None:
        self.source, self.found, self.doubt = source, found, doubt
        self.moments: list[datetime] = []
        known = [moment for moment in found if moment]
        varies = len(found) == 1 or 2 * len(set(known)) > min(len(known), 3)
        self.tells_time = varies and 2 * len(known) > len(found)
        for moment in found if known else ():
            moment = moment or (self.moments[-1] if self.moments else known[0])
            is_like_first = (moment.tzinfo is None) == (known[0].tzinfo is None)
            self.moments.append(moment if is_like_first else moment.replace(tzinfo=known[0].tzinfo))

    @property
    def has_offset(self) -> bool:
        return self.moments[0].tzinfo is not None

    @property
    def order(self) -> list[int]:
        return sorted(range(len(self.moments)), key=self.moments.__getitem__)

    @property
    def span(self) -> float:
        return seconds_between(min(self.moments), max(self.moments))

    def drift_from(self, other: "_Clock") -> float:
        leads = [
            seconds_between(self.moments[0], ours) - seconds_between(other.moments[0], theirs)
            for ours, theirs in zip(self.moments, other.moments, strict=True)
        ]
        return max(leads) - min(leads)

    def contradicts(self, other: "_Clock") -> bool:
        are_distinct = len(set(self.moments)) == len(set(other.moments)) == len(self.moments)
        if are_distinct and self.order != other.order:
            return True
        # A steady lead is a time zone if only one of the two has an offset.
        allowed = DISAGREEMENT if self.has_offset == other.has_offset else 14 * HOUR
        lead = abs(seconds_between(self.moments[0], other.moments[0]))
        return lead > allowed or self.drift_from(other) > DISAGREEMENT


def date_stills(paths: Sequence[Path], exif: Moments, zone: tzinfo | None = None) -> Dating:
    """`paths` are in natural order. EXIF times with their offset from UTC come first: no clock change bends them."""
    clocks = [_names_clock(paths), _Clock("EXIF data", exif)]
    if all(moment.tzinfo for moment in exif if moment):
        clocks.reverse()
    dating = _by_best_clock(paths, clocks, zone) or _by_file_dates(paths)
    if dating.moments:
        _spread_bursts(dating.moments, dating.order)
    return dating


def date_videos(paths: Sequence[Path], created: Moments, zone: tzinfo | None = None) -> Dating:
    """Names come first, since an export sets `creation_time` anew. A file's own date tells only when it was closed."""
    clocks = [_names_clock(paths), _Clock("creation times", created)]
    return _by_best_clock(paths, clocks, zone) or Dating(_counted(paths), None)


def _by_best_clock(paths: Sequence[Path], clocks: list[_Clock], zone: tzinfo | None) -> Dating | None:
    clocks = [clock for clock in clocks if clock.tells_time]
    if not clocks:
        return None
    if clocks[0].doubt and clocks[1:] and clocks[0].drift_from(clocks[1]) <= DISAGREEMENT:
        clocks.reverse()
    best, *others = clocks
    warnings = [best.doubt] if best.doubt else []
    if undated := [path for path, moment in zip(paths, best.found, strict=True) if not moment]:
        warnings.append(
            f'the {best.source} tell no time for {count(len(undated), "file")} such as "{undated[0].name}"; '
            "each is put after the file that it follows by name"
        )
    uploads = _uploads_clock(paths)
    if uploads and 2 * uploads.span >= best.span - HOUR:
        others.append(uploads)
    if uploads and not zone and _is_in_utc(best, uploads):
        zone, others = UTC, []
        warnings.append(f"the {best.source} are in UTC, as the files' dates show; the times allow for it")
    for other in others:
        if corrected := _with_offsets(best, other):
            best.moments = corrected
            warnings.append(
                f"the time of day changes by an hour during the footage; the {best.source} are read as the "
                f"{other.source} show"
            )
            continue
        # An upload may be late by any time, and a slow copy spans less than the footage does.
        is_reordered = other.order != best.order and 2 * other.span >= best.span
        if is_reordered if other is uploads else best.contradicts(other):
            warnings.append(
                f"the {best.source} and the {other.source} disagree about the times; the {best.source} are used"
            )
    return Dating(best.order, best.moments if best.has_offset else _in_zone(best.moments, zone), warnings)


def _names_clock(paths: Sequence[Path]) -> _Clock:
    def read(date: str) -> _Clock:
        return _Clock("names", [names.time_in_path(path, date) for path in paths])

    if (clock := read(names.YEAR_FIRST)).tells_time:
        return clock
    day_first, month_first = read(names.DAY_FIRST), read(names.MONTH_FIRST)
    readings = [one for one in (day_first, month_first) if one.tells_time]
    if not readings:
        return _Clock("names", [names.seconds_since_1970(path) for path in paths])
    # Read the wrong way round, some names are no dates, or a night is spread over months.
    clock = min(readings, key=lambda one: (one.found.count(None), one.span))
    if day_first.found != month_first.found and day_first.found.count(None) == month_first.found.count(None):
        clock.doubt = (
            f'the date in "{paths[0].name}" could begin with the day or with the month; it is read with the '
            f"{'day' if clock is day_first else 'month'} first, as {clock.moments[0]:%Y-%m-%d}. "
            "If that is wrong, give --start"
        )
    return clock


def _uploads_clock(paths: Sequence[Path]) -> _Clock | None:
    """The files' dates, unless they are those of copies made in one go, which are less than a second apart."""
    saved = [datetime.fromtimestamp(path.stat().st_mtime).astimezone() if path.exists() else None for path in paths]
    clock = _Clock("files' dates", saved)
    if not clock.tells_time:
        return None
    steps = [seconds_between(*pair) for pair in pairwise(sorted(clock.moments))]
    if sum(step >= 1 for step in steps) >= 0.9 * len(steps):
        return clock
    # A recorder that saves several stills a second files them under their day.
    is_filed_by_day = all(names.names_the_day(paths[at], clock.moments[at]) for at in (0, -1))
    return clock if is_filed_by_day and median(steps) >= 1 / FASTEST_STILLS else None


def _by_file_dates(paths: Sequence[Path]) -> Dating:
    counted, uploads = _counted(paths), _uploads_clock(paths)
    if not uploads:
        wraps = ["the stills' counter seems to start again, so the high numbers are put first"] if counted[0] else []
        return Dating(counted, None, wraps)
    moments = uploads.moments
    steps_back = sum(later < earlier for earlier, later in pairwise(moments))
    if not steps_back:
        return Dating(uploads.order, moments)
    disagreement = "the stills' names and the files' dates disagree about their order"
    if steps_back == 1 and moments[-1] < moments[0]:  # a counter that started again
        return Dating(uploads.order, moments, [f"{disagreement}; the dates are used"])
    return Dating(counted, None, [f"{disagreement}; the names are used"])


def _counted(paths: Sequence[Path]) -> list[int]:
    """Natural order, but with 9998 and 9999 ahead of 0001."""
    order = list(range(len(paths)))
    counters = ["".join(re.findall(r"\d{3,}$", path.stem)) for path in paths]
    for index, (earlier, later) in enumerate(pairwise(counters), 1):
        if later and len(earlier) == len(later) and int(later) - int(earlier) > 0.8 * 10 ** len(later):
            return order[index:] + order[:index]
    return order


def _spread_bursts(moments: list[datetime], order: list[int]) -> None:
    """Stills that are dated with the same second were taken one after another within it."""
    bursts = [list(indices) for _, indices in groupby(order, moments.__getitem__)]
    for burst in bursts:
        for place, index in enumerate(burst):
            if not moments[index].microsecond:
                moments[index] += timedelta(seconds=place / len(burst))


def _with_offsets(wall: _Clock, true: _Clock) -> list[datetime] | None:
    """A wall clock's times with their offsets from UTC, if it or the user's clock changes by an hour."""
    if wall.has_offset or not true.has_offset:
        return None
    pairs = zip(true.moments, wall.moments, strict=True)
    leads = [seconds_between(theirs.astimezone(UTC), ours) for theirs, ours in pairs]
    offsets = [900 * round(lead / 900) for lead in leads]
    runs = [offset for offset, _ in groupby(offsets[index] for index in true.order)]
    changes = len(runs) == 2 and abs(runs[0] - runs[1]) == HOUR
    stays = len(runs) == 1 and len({moment.astimezone().utcoffset() for moment in true.moments}) > 1
    if not (changes or stays) or abs(runs[0]) > 14 * HOUR:
        return None
    if any(abs(lead - offset) > DISAGREEMENT for lead, offset in zip(leads, offsets, strict=True)):
        return None
    zones = (timezone(timedelta(seconds=offset)) for offset in offsets)
    return [moment.replace(tzinfo=zone) for moment, zone in zip(wall.moments, zones, strict=True)]


def _is_in_utc(wall: _Clock, uploads: _Clock) -> bool:
    """Whether the files were saved at just the times that it tells if it keeps UTC, which the user's clock does not."""
    if wall.has_offset or not uploads.moments[0].utcoffset():
        return False
    pairs = zip(wall.moments, uploads.moments, strict=True)
    return all(abs(seconds_between(ours.replace(tzinfo=UTC), saved)) <= DISAGREEMENT for ours, saved in pairs)


def _in_zone(wall: list[datetime], zone: tzinfo | None) -> list[datetime]:
    """Without a zone they stay as they are, on the user's clock."""
    moments = [moment.replace(tzinfo=zone) for moment in wall]
    returned = (datetime.fromtimestamp(moment.timestamp(), zone) for moment in moments)
    if any(one.hour != other.hour for one, other in zip(returned, wall, strict=True)):
        # A time in the hour that the clocks skip in spring shows a recorder that keeps no summer time.
        winter = datetime.fromtimestamp(min(moments).timestamp() - HOUR, UTC).astimezone(zone).utcoffset()
        return [moment.replace(tzinfo=timezone(winter or timedelta())) for moment in wall]
    return moments
