"""The figures of a job: summary.csv by interval, category and event, and summary.json with what qualifies them."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path

from tabcap.files import replacing
from tabcap_clients.jobs.land.write.survey import LandChange, Survey
from tabcap_clients.reports.page import count
from tabcap_clients.reports.spreadsheet import write_table


@dataclass(frozen=True)
class Total:
    from_date: str
    to_date: str
    category: str | None
    event: str | None
    count: int
    area_m2: float | None


def totals(changes: Sequence[LandChange], dates: Sequence[str]) -> list[Total]:
    """By interval, and the largest first."""
    groups = defaultdict[tuple[int, str | None, str | None], list[LandChange]](list)
    for one in changes:
        groups[one.interval, one.change.category, one.change.event].append(one)
    ordered = sorted(groups.items(), key=lambda item: (item[0][0], -sum(one.geometry.area for one in item[1])))
    return [
        Total(dates[interval], dates[interval + 1], category, event, len(group), _area_m2(group))
        for (interval, category, event), group in ordered
    ]


def headline(survey: Survey) -> str:
    scene = survey.scene
    unseen = scene.cloud_share + scene.no_data_share
    where = "that has data" if scene.cloud_share < 0.005 else "that could be seen"
    part = f" in the {1 - unseen:.0%} {where}" if unseen >= 0.01 else ""
    if not survey.changes:
        return "Nothing could be compared" if unseen > 0.9999 else f"No change found{part}"
    largest = max(survey.changes, key=lambda one: one.geometry.area)
    size = format_area(largest.area_m2, largest.geometry.area)
    found = f"{count(len(survey.changes), 'change')} found{part}"
    if len(survey.changes) == 1:
        return f"{found}: {largest.change.label}, {size}"
    total = format_area(_area_m2(survey.changes), sum(one.geometry.area for one in survey.changes))
    return f"{found}, {total} in all. The largest, {size}: {largest.change.label}"


def format_area(square_metres: float | None, pixels: float) -> str:
    if square_metres is None:
        return f"{pixels:,.0f} pixels"
    if square_metres < 10_000:
        return f"{square_metres:,.0f} m²"
    return f"{square_metres / 10_000:,.{2 if square_metres < 1e5 else 1 if square_metres < 1e6 else 0}f} ha"


def write_summary(survey: Survey, folder: Path) -> None:
    scene = survey.scene
    rows = totals(survey.changes, scene.dates)
    write_table([field.name for field in fields(Total)], map(astuple, rows), folder / "summary.csv")
    intervals = [
        interval.model_dump(include={"from_date", "to_date", "shift"})
        | {name: round(getattr(interval.visibility, name), 4) for name in ("cloud_share", "no_data_share")}
        for interval in scene.intervals
    ]
    summary = {
        "format_version": 1,
        "headline": headline(survey),
        "warnings": survey.warnings,
        "dates": scene.dates,
        "method": scene.method,
        "bands": scene.bands,
        "count": len(survey.changes),
        "area_m2": _area_m2(survey.changes) if scene.grid.crs else None,
        "shift": max((interval["shift"] for interval in intervals), key=lambda shift: shift["pixels"] or 0),
        "cloud_share": round(scene.cloud_share, 4),
        "no_data_share": round(scene.no_data_share, 4),
        "intervals": intervals,
        "totals": [asdict(row) for row in rows],
        "codes": survey.legend.codes,
    }
    with replacing(folder / "summary.json") as draft:
        draft.write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")


def _area_m2(changes: Sequence[LandChange]) -> float | None:
    areas = [one.area_m2 for one in changes if one.area_m2 is not None]
    return round(sum(areas), 2) if len(areas) == len(changes) else None
