"""The totals: by category and event, by district as well, and by what became what. Each polygon counts once in each."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import TypeVar

from tabcap.categories import OTHER
from tabcap_clients.jobs.land.write.survey import LandChange, Survey
from tabcap_clients.reports.spreadsheet import write_table

Key = TypeVar("Key", bound=Hashable)
TOTALS = ("from_date", "to_date", "category", "event", "count", "area_m2")
TRANSITIONS = ("from_date", "to_date", "before_object", "after_object", "area_m2")


def totals(survey: Survey, changes: Sequence[LandChange]) -> list[tuple[object, ...]]:
    """By interval, and the largest first."""
    return [
        (interval.from_date, interval.to_date, *kind, len(group), area_m2(group))
        for at, interval in enumerate(survey.scene.intervals)
        for kind, group in grouped(_of(changes, at), lambda one: (one.change.category, one.change.event))
    ]


def write_totals(survey: Survey, path: Path) -> None:
    write_table(TOTALS, totals(survey, survey.changes), path)


def write_districts(survey: Survey, path: Path) -> None:
    """What lies in no district has rows without one, so that the rows still add up."""
    districts = grouped(survey.changes, lambda one: one.district)
    write_table(
        ("district", *TOTALS), ((name, *row) for name, group in districts for row in totals(survey, group)), path
    )


def write_transitions(survey: Survey, path: Path) -> None:
    rows = (
        (interval.from_date, interval.to_date, *covers, area_m2(group))
        for at, interval in enumerate(survey.scene.intervals)
        for covers, group in grouped(_of(survey.changes, at), _covers)
    )
    write_table(TRANSITIONS, rows, path)


def grouped(changes: Sequence[LandChange], key: Callable[[LandChange], Key]) -> list[tuple[Key, list[LandChange]]]:
    """The largest group first."""
    groups = defaultdict[Key, list[LandChange]](list)
    for one in changes:
        groups[key(one)].append(one)
    return sorted(groups.items(), key=lambda item: -sum(one.geometry.area for one in item[1]))


def area_m2(changes: Sequence[LandChange]) -> float | None:
    areas = [one.area_m2 for one in changes if one.area_m2 is not None]
    return round(sum(areas), 2) if len(areas) == len(changes) else None


def _of(changes: Sequence[LandChange], interval: int) -> list[LandChange]:
    return [one for one in changes if one.interval == interval]


def _covers(one: LandChange) -> tuple[str, str]:
    return one.change.before_object or OTHER, one.change.after_object or OTHER
