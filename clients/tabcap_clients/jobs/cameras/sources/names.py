"""What a recorder's names for its files and folders tell: a time, and which camera it is."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import PurePath

FOLDERS = 7  # above a file, over which its time may be spread

# 20240131_0012 is left out, since it may be the day's twelfth picture.
_TIME = (
    r"\D{0,4}(?P<hour>\d\d|(?<=\D)\d(?=\D\d\d\D\d\d))(?:\D|(?=\d{4}))(?P<minute>\d\d)\D?(?P<second>\d\d)?"
    r"(?:[\s_-]?(?P<half>[AaPp])[Mm](?![A-Za-z]))?(?:(?:\.\d+)?(?P<offset>Z(?![A-Za-z])|\+\d\d:?\d\d|-\d\d:\d\d))?"
)
_YEAR, _MONTH, _DAY = r"(?P<year>(?:19|20)\d\d)", r"(?P<month>\d\d)", r"(?P<day>\d\d)"
YEAR_FIRST = rf"(?<!\d){_YEAR}\D?{_MONTH}\D?{_DAY}"
DAY_FIRST = rf"(?<!\d){_DAY}\D?{_MONTH}\D?{_YEAR}"
MONTH_FIRST = rf"(?<!\d){_MONTH}\D?{_DAY}\D?{_YEAR}"
_EPOCH = re.compile(r"(?<![\d.])(?P<seconds>1\d{9})(?:\.?(?P<fraction>\d{3})\d{0,6})?(?!\d)")

# Below a day's folder, from the most to the least certain. Any other folders may lie between the parts.
_ANY = r"(?:[^/]+/)*"
_HOUR, _MINUTE, _SECOND = r"(?P<hour>\d\d)", r"(?P<minute>\d\d)", r"(?P<second>\d\d)"
_REST = r"(?:\D[^/]*)?"
_BELOW_A_DAY = [
    rf"{_ANY}(?:[^/]*[^\d/])??{_HOUR}(?P<mark>[.:_-]){_MINUTE}(?P=mark){_SECOND}{_REST}",  # 001/dav/22/22.14.20-…
    rf"{_ANY}{_HOUR}/{_ANY}(?:[^/]*[^\d/])??(?P=hour){_MINUTE}{_SECOND}{_REST}",  # 22/gate/221420
    rf"{_ANY}{_HOUR}/{_ANY}{_MINUTE}[.:_mM-]{_SECOND}{_REST}",  # 22/gate/14.20
    rf"{_ANY}{_HOUR}/{_MINUTE}/{_SECOND}{_REST}",  # 001/jpg/22/14/20[M]
]
_ONLY_A_CLOCK = re.compile(r"\d\d(?:[.:_-]\d\d\b.*|\[.*)")
_COUNTER = re.compile(r"\d+-(capture|video)")  # ZoneMinder's
_CHANNEL = re.compile(r"\d{3}(?=/(?:dav|jpg)/)")


def time_in_text(text: str, date: str = YEAR_FIRST) -> datetime | None:
    """The first date in that order that a time of day follows."""
    return next(filter(None, map(_moment, re.finditer(date + _TIME, text))), None)


def time_in_path(path: PurePath, date: str = YEAR_FIRST) -> datetime | None:
    """From the name, or else from the name and its folders together."""
    if moment := time_in_text(path.stem, date):
        return moment
    if _COUNTER.fullmatch(path.stem):  # its folder may be a counter too
        return None
    text = "/".join([*path.parent.parts[-FOLDERS:], path.stem])
    for layout in _BELOW_A_DAY:
        match = re.fullmatch(rf".*{date}(?:[^\d/][^/]*)?/{layout}", text)
        if moment := match and _moment(match):
            return moment
    return time_in_text("/".join(path.parts[-5:]), date)


def seconds_since_1970(path: PurePath) -> datetime | None:
    match = _EPOCH.search(path.stem) or _EPOCH.search("/".join(path.parts[-5:]))
    return match and datetime.fromtimestamp(float(f"{match['seconds']}.{match['fraction'] or 0}"), UTC)


def names_the_day(path: PurePath, moment: datetime) -> bool:
    """Whether one of the file's folders is named after that day."""
    return bool(re.search(rf"{moment:%Y}\D?{moment:%m}\D?{moment:%d}", path.parent.as_posix()))


def series_of(name: str) -> str:
    """A file's name without its time or its counter, which leaves the camera's part: gate, cam2/, ch01."""
    stem = _CHANNEL.sub(r"channel \g<0>", name.rpartition(".")[0] or name)
    folder, _, last = stem.rpartition("/")
    dates = [date for date in (YEAR_FIRST, DAY_FIRST, MONTH_FIRST) if time_in_text(stem, date)]
    time = re.search(dates[0] + _TIME if dates else _EPOCH, stem)
    has_whole_time = time and time.start() >= len(folder)
    if _COUNTER.fullmatch(last) or (_ONLY_A_CLOCK.fullmatch(last) and not has_whole_time):
        stem = folder
    elif time:
        stem = stem[: time.start()] or re.sub(r"^\d+", "", stem[time.end() :])
    elif last[-1:].isdigit():
        stem = stem.rstrip("0123456789")
    else:
        stem = f"{folder}/" + re.sub(r"^\d{3,}|(?<=[_-])\d{4,}", "", last)
    parts = re.sub(YEAR_FIRST, "", stem).split("/")
    return "/".join(part for part in parts if re.search(r"[^\W\d_]", part)).strip(" _-.")


def _moment(match: re.Match[str]) -> datetime | None:
    parts = match.groupdict()
    numbers = {name: int(parts[name] or 0) for name in ("year", "month", "day", "hour", "minute", "second")}
    if half := parts.get("half"):
        numbers["hour"] = numbers["hour"] % 12 + (12 if half in "Pp" else 0)
    with suppress(ValueError):
        zone = datetime.strptime(parts["offset"], "%z").tzinfo if parts.get("offset") else None
        return datetime(**numbers, tzinfo=zone)
    return None
