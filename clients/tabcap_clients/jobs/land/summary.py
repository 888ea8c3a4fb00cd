"""The figures of a job: summary.csv by interval, category and event, and summary.json with what qualifies them."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from tabcap_clients.jobs.land.categories import Legend
from tabcap_clients.jobs.land.findings import LandChange, Survey
from tabcap_clients.jobs.land.stack import Alignment, Stack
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


def headline(findings: Survey) -> str:
    unseen = findings.cloud_share + findings.no_data_share
    where = "that has data" if findings.cloud_share < 0.005 else "that could be seen"
    part = f" in the {1 - unseen:.0%} {where}" if unseen >= 0.01 else ""
    if not findings.changes:
        return "Nothing could be compared" if unseen > 0.9999 else f"No change found{part}"
    largest = max(findings.changes, key=lambda one: one.geometry.area)
    size = format_area(largest.area_m2, largest.geometry.area)
    found = f"{count(len(findings.changes), 'change')} found{part}"
    if len(findings.changes) == 1:
        return f"{found}: {largest.change.label}, {size}"
    total = format_area(_area_m2(findings.changes), sum(one.geometry.area for one in findings.changes))
    return f"{found}, {total} in all. The largest, {size}: {largest.change.label}"


def format_area(square_metres: float | None, pixels: float) -> str:
    if square_metres is None:
        return f"{pixels:,.0f} pixels"
    if square_metres < 10_000:
        return f"{square_metres:,.0f} m²"
    return f"{square_metres / 10_000:,.{2 if square_metres < 1e5 else 1 if square_metres < 1e6 else 0}f} ha"


def describe_shift(alignment: Alignment, resolution: float | None) -> dict[str, Any]:
    """Where the date's ground lay from its place in the last date: x to the right, and y downwards."""
    described: dict[str, Any] = {"state": alignment.state}
    if alignment.shift is None:
        return described | dict.fromkeys(("x_pixels", "y_pixels", "pixels", "largest_pixels", "metres"))
    x, y = alignment.shift.typical
    lengths = {"x_pixels": x, "y_pixels": y, "pixels": np.hypot(x, y), "largest_pixels": alignment.shift.largest}
    metres = round(float(lengths["pixels"] * resolution), 2) if resolution else None
    return described | {name: round(float(length), 2) + 0 for name, length in lengths.items()} | {"metres": metres}


def write_summary(findings: Survey, stack: Stack, legend: Legend, notes: list[str], folder: Path) -> None:
    rows = totals(findings.changes, stack.labels)
    write_table([field.name for field in fields(Total)], map(astuple, rows), folder / "summary.csv")
    shifts = [describe_shift(alignment, stack.resolution) for alignment in stack.alignments]
    intervals = [
        {
            "from_date": stack.labels[at],
            "to_date": stack.labels[at + 1],
            "shift": shifts[at],
            "cloud_share": round(visibility.cloud_share, 4),
            "no_data_share": round(visibility.no_data_share, 4),
        }
        for at, visibility in enumerate(findings.visibility)
    ]
    summary = {
        "format_version": 1,
        "headline": headline(findings),
        "warnings": notes,
        "dates": stack.labels,
        "method": stack.method,
        "bands": stack.band_titles,
        "count": len(findings.changes),
        "area_m2": _area_m2(findings.changes) if stack.grid.crs else None,
        "shift": max(shifts, key=lambda shift: shift["pixels"] or 0),
        "cloud_share": round(findings.cloud_share, 4),
        "no_data_share": round(findings.no_data_share, 4),
        "intervals": intervals,
        "totals": [asdict(row) for row in rows],
        "codes": legend.codes,
    }
    (folder / "summary.json").write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")


def _area_m2(changes: Sequence[LandChange]) -> float | None:
    areas = [one.area_m2 for one in changes if one.area_m2 is not None]
    return round(sum(areas), 2) if len(areas) == len(changes) else None
