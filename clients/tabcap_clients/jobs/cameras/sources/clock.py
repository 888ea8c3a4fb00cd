"""One clock. A time is stored with its offset from UTC and shown in the user's zone, which `TZ` can name.

A time without an offset is on the user's clock, which is what `datetime.astimezone` takes it for.
"""

from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from tabcap import SetupError

HOUR, DAY = 3600, 86_400


def read_zone(name: str) -> tzinfo:
    """`UTC`, `Europe/Berlin` or `+05:30`."""
    name = name.strip()
    try:
        if name.startswith(("+", "-")):
            return datetime.strptime(name, "%z").tzinfo or UTC
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (ValueError, KeyError, OSError):
        raise SetupError(f'--time-zone "{name}" is not known; write it like UTC, Europe/Berlin or +05:30') from None


def moment_at(start: datetime, seconds: float) -> datetime:
    """So many seconds after the start, in the user's zone."""
    return (start.astimezone(UTC) + timedelta(seconds=seconds)).astimezone()


def timestamp(start: datetime | None, seconds: float | None) -> str | None:
    """As it is stored. Footage that is dated in another zone than the user's keeps that zone's offset."""
    if start is None or seconds is None:
        return None
    moment = moment_at(start, seconds)
    if start.tzinfo and start.utcoffset() != start.astimezone().utcoffset():
        moment = moment.astimezone(start.tzinfo)
    return moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds")


def local(stamp: str) -> datetime:
    """A stored time, in the user's zone."""
    return datetime.fromisoformat(stamp).astimezone()


def shown(stamp: str) -> str:
    return f"{local(stamp):%Y-%m-%d %H:%M:%S}"


def seconds_between(earlier: datetime, later: datetime) -> float:
    """The time that really passed. If only one has an offset, the other is taken to be on the same clock."""
    earlier = earlier.replace(tzinfo=earlier.tzinfo or later.tzinfo)
    later = later.replace(tzinfo=later.tzinfo or earlier.tzinfo)
    return (later.astimezone(UTC) - earlier.astimezone(UTC)).total_seconds()


def clock_changes(start: datetime, length: float) -> list[tuple[float, float]]:
    """Each second at which the user's clocks change, and how many seconds they are ahead of the start's from then."""

    def lead(second: float) -> float:
        offsets = [moment_at(start, at).utcoffset() or timedelta() for at in (0, second)]
        return (offsets[1] - offsets[0]).total_seconds()

    step, first = HOUR // 4, -(start.timestamp() % (HOUR // 4))  # clocks change on the quarter hour
    changes = []
    for day in range(0, round(length) + step, DAY):
        if lead(first + day) != lead(first + day + DAY):
            seconds = (first + day + later for later in range(step, DAY + step, step))
            change = next(second for second in seconds if lead(second) != lead(first + day))
            changes.append((change, lead(change)))
    return changes
