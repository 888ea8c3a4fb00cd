"""When each file was recorded, and so their order, from the most trustworthy time at hand."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from itertools import pairwise
from pathlib import Path

Moments = list[datetime | None]

DISAGREEMENT = 120.0  # seconds by which two clocks may drift apart over the footage
HOUR = 3600
_SAVED = "files' dates"

# 20240131_0012 is left out, since it may be the day's twelfth picture.
_TIME = (
    r"\D{0,4}(?P<hour>\d\d|(?<=\D)\d(?=\D\d\d\D\d\d))(?:\D|(?=\d{4}))(?P<minute>\d\d)\D?(?P<second>\d\d)?"
    r"(?:[\s_-]?(?P<half>[AaPp])[Mm](?![A-Za-z]))?(?:(?:\.\d+)?(?P<offset>Z(?![A-Za-z])|\+\d\d:?\d\d|-\d\d:\d\d))?"
)
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_YEAR_FIRST = re.compile(rf"(?<!\d){_YEAR}\D?(?P<month>\d\d)\D?(?P<day>\d\d){_TIME}")
_DAY_FIRST = re.compile(rf"(?<!\d)(?P<day>\d\d)\D?(?P<month>\d\d)\D?{_YEAR}{_TIME}")
_MONTH_FIRST = re.compile(rf"(?<!\d)(?P<month>\d\d)\D?(?P<day>\d\d)\D?{_YEAR}{_TIME}")
_EPOCH = re.compile(r"(?<![\d.])(?P<seconds>1\d{9})(?:\.?(?P<fraction>\d{3})\d{0,6})?(?!\d)")
_DAY = re.compile(r"(?:19|20)\d\d\D?\d\d\D?\d\d")


@dataclass
class Dating:
    order: list[int]
    """The files' indices, earliest first."""
    moments: list[datetime] | None
    """In the files' given order. A file that tells no time takes its neighbour's."""
    warnings: list[str] = field(default_factory=list)


def date_stills(paths: Sequence[Path], exif: Moments) -> Dating:
    """`paths` are in natural order. EXIF times with their offset from UTC come first: no clock change bends them."""
    named, doubt = _from_names(paths)
    witnesses = [("names", named), ("EXIF data", exif)]
    if all(moment.tzinfo for moment in exif if moment):
        witnesses.reverse()
    return _date(paths, witnesses, doubt, by_file_dates=True)


def date_videos(paths: Sequence[Path], created: Moments) -> Dating:
    """Names come first, since an export sets `creation_time` anew. A file's own date tells only when it was closed."""
    named, doubt = _from_names(paths)
    return _date(paths, [("names", named), ("creation times", created)], doubt, by_file_dates=False)


def parse_moment(text: str, pattern: re.Pattern[str] = _YEAR_FIRST) -> datetime | None:
    for match in pattern.finditer(text):
        with suppress(ValueError):
            if pattern is _EPOCH:
                return datetime.fromtimestamp(float(f"{match['seconds']}.{match['fraction'] or 0}"), UTC)
            year, month, day, hour, minute, second = (
                int(match[part] or 0) for part in ("year", "month", "day", "hour", "minute", "second")
            )
            if match["half"]:
                hour = hour % 12 + 12 * (match["half"] in "Pp")
            zone = datetime.strptime(match["offset"], "%z").tzinfo if match["offset"] else None
            return datetime(year, month, day, hour, minute, second, tzinfo=zone)
    return None


def seconds_between(earlier: datetime, later: datetime) -> float:
    """A time without an offset is taken to be on the other one's clock."""
    if (earlier.tzinfo is None) != (later.tzinfo is None):
        earlier, later = earlier.replace(tzinfo=None), later.replace(tzinfo=None)
    return (later - earlier).total_seconds()


def series_of(name: str) -> str:
    """A file's name without its time or its counter, which leaves the camera's part: gate, cam2/, ch01."""
    stem = name.rpartition(".")[0] or name
    for pattern in (_YEAR_FIRST, _DAY_FIRST, _MONTH_FIRST, _EPOCH):
        if parse_moment(stem, pattern) and (match := pattern.search(stem)):
            stem = stem[: match.start()] or re.sub(r"^\d+", "", stem[match.end() :])
            break
    else:
        stem = re.sub(r"\d+$", "", stem)
    return "/".join(part for part in _DAY.sub("", stem).split("/") if re.search(r"[^\W\d_]", part)).strip(" _-.")


def _date(paths: Sequence[Path], witnesses: list[tuple[str, Moments]], doubt: str, by_file_dates: bool) -> Dating:
    usable = [(source, _filled(found)) for source, found in witnesses if _tells_time(found)]
    saved = [_file_date(path) for path in paths]
    if not usable:
        return _by_file_dates(paths, saved) if by_file_dates else Dating(_counted(paths), None)
    (source, moments), warnings = usable[0], list[str]()
    if source == "names" and doubt:
        agreeing = [other for other in usable[1:] if _spread(moments, other[1]) <= DISAGREEMENT]
        (source, moments), warnings = (usable[1], []) if agreeing else (usable[0], [doubt])
    others = [other for other in usable if other[0] != source]
    if _tells_time(saved) and 2 * _span(_filled(saved)) >= _span(moments) - HOUR and _are_uploads(saved):
        others.append((_SAVED, _filled(saved)))
    for other, theirs in others:
        if moments[0].tzinfo is None and theirs[0].tzinfo and (corrected := _across_clock_change(moments, theirs)):
            moments = corrected
            warnings.append(
                f"the clock in the {source} changes by an hour, as the {other} show; the times allow for it"
            )
            continue
        # An upload may be late by any time, and a slow copy spans less than the footage does.
        reordered = _order(moments) != _order(theirs)
        if (reordered and 2 * _span(theirs) >= _span(moments)) if other == _SAVED else _disagree(moments, theirs):
            warnings.append(f"the {source} and the {other} disagree about the times; the {source} are used")
    return Dating(_order(moments), moments, warnings)


def _from_names(paths: Sequence[Path]) -> tuple[Moments, str]:
    """The times, and a warning if they could be read in two ways."""

    def read(pattern: re.Pattern[str]) -> Moments:
        # Recorders also spread a time over folders: 2025-03-01/06/00.15.mp4.
        return [parse_moment(path.stem, pattern) or parse_moment("/".join(path.parts[-5:]), pattern) for path in paths]

    if _tells_time(found := read(_YEAR_FIRST)):
        return found, ""
    readings = [(words, read(pattern)) for words, pattern in (("day", _DAY_FIRST), ("month", _MONTH_FIRST))]
    fewest_unread = min(found.count(None) for _, found in readings)
    readings = [one for one in readings if one[1].count(None) == fewest_unread and _tells_time(one[1])]
    if not readings:
        return read(_EPOCH), ""
    # Read the wrong way round, a night would be spread over months.
    words, found = min(readings, key=lambda reading: _span(_filled(reading[1])))
    if len(readings) == 1 or readings[0][1] == readings[1][1]:
        return found, ""
    return found, (
        f'the date in "{paths[0].name}" could begin with the day or with the month; it is read with the {words} '
        f"first, as {_filled(found)[0]:%Y-%m-%d}. If that is wrong, give --start"
    )


def _by_file_dates(paths: Sequence[Path], saved: Moments) -> Dating:
    counted = _counted(paths)
    if not (_tells_time(saved) and _are_uploads(saved)):
        wraps = ["the stills' counter seems to start again, so the high numbers are put first"] if counted[0] else []
        return Dating(counted, None, wraps)
    moments = _filled(saved)
    steps_back = sum(later < earlier for earlier, later in pairwise(moments))
    # One step back, to before the first, is a counter that started again.
    if steps_back == 0 or (steps_back == 1 and moments[-1] < moments[0]):
        warning = "the stills' names and the files' dates disagree about their order; the dates are used"
        return Dating(_order(moments), moments, [warning] * steps_back)
    return Dating(
        counted, None, ["the stills' names and the files' dates disagree about their order; the names are used"]
    )


def _counted(paths: Sequence[Path]) -> list[int]:
    """Natural order, but with 9998 and 9999 ahead of 0001."""
    order, counters = list(range(len(paths))), [re.search(r"\d{3,}$", path.stem) for path in paths]
    for index, (earlier, later) in enumerate(pairwise(counters), 1):
        if (
            earlier
            and later
            and len(earlier[0]) == len(later[0])
            and int(later[0]) - int(earlier[0]) > 0.8 * 10 ** len(later[0])
        ):
            return order[index:] + order[:index]
    return order


def _across_clock_change(local: list[datetime], true: list[datetime]) -> list[datetime] | None:
    """The local times with their offsets from UTC, if those differ by just the hour of summer time."""
    leads = [seconds_between(one.astimezone(UTC), other) for one, other in zip(true, local, strict=True)]
    offsets = [900 * round(lead / 900) for lead in leads]
    if len(set(offsets)) != 2 or max(offsets) - min(offsets) != HOUR or max(map(abs, offsets)) > 14 * HOUR:
        return None
    in_order = [offsets[index] for index in _order(true)]
    if sum(first != second for first, second in pairwise(in_order)) > 1:
        return None
    if any(abs(lead - offset) > DISAGREEMENT for lead, offset in zip(leads, offsets, strict=True)):
        return None
    return [one.replace(tzinfo=timezone(timedelta(seconds=offset))) for one, offset in zip(local, offsets, strict=True)]


def _disagree(first: list[datetime], second: list[datetime]) -> bool:
    """A steady lead is a time zone if only one of the two has an offset."""
    comparable = (first[0].tzinfo is None) == (second[0].tzinfo is None)
    lead = abs(seconds_between(first[0], second[0]))
    if _order(first) != _order(second) and len(set(first)) == len(set(second)) == len(first):
        return True
    return _spread(first, second) > DISAGREEMENT or lead > (DISAGREEMENT if comparable else 14 * HOUR)


def _spread(first: list[datetime], second: list[datetime]) -> float:
    leads = [
        seconds_between(first[0], one) - seconds_between(second[0], other)
        for one, other in zip(first, second, strict=True)
    ]
    return max(leads) - min(leads)


def _tells_time(found: Moments) -> bool:
    known = [moment for moment in found if moment]
    return 2 * len(known) > len(found) and (len(found) == 1 or 2 * len(set(known)) > min(len(known), 3))


def _are_uploads(saved: Moments) -> bool:
    """Copies made in one go are less than a second apart, which is how they are told from a camera's uploads."""
    steps = [seconds_between(*pair) for pair in pairwise(sorted(_filled(saved)))]
    return sum(step >= 1 for step in steps) >= 0.9 * len(steps)


def _filled(found: Moments) -> list[datetime]:
    latest, moments = next(filter(None, found)), []
    zone = latest.tzinfo
    for moment in found:
        latest = moment or latest
        moments.append(latest if (latest.tzinfo is None) == (zone is None) else latest.replace(tzinfo=zone))
    return moments


def _order(moments: list[datetime]) -> list[int]:
    return sorted(range(len(moments)), key=moments.__getitem__)


def _span(moments: list[datetime]) -> float:
    return seconds_between(min(moments), max(moments))


def _file_date(path: Path) -> datetime | None:
    try:
        return datetime.fromtimestamp(path.stat().st_mtime).astimezone()
    except OSError:
        return None
