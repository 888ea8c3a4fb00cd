"""A job's result in words: its headline, the paragraph that opens its report, and summary.json with both."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from tabcap.files import replacing
from tabcap.wording import place_in
from tabcap_clients.jobs.land.write.survey import LandChange, Survey
from tabcap_clients.jobs.land.write.tables import TOTALS, area_m2, grouped, totals
from tabcap_clients.jobs.run import Run
from tabcap_clients.reports.page import count

MOST_NAMED = 3  # kinds of change, and places
NOUNS = {"building": "buildings", "road": "roads", "field": "fields", "vehicle": "vehicles"}


def write_summary(survey: Survey, path: Path) -> None:
    scene = survey.scene
    intervals = [
        interval.model_dump(include={"from_date", "to_date", "shift"})
        | {name: round(getattr(interval.visibility, name), 4) for name in ("cloud_share", "no_data_share")}
        for interval in scene.intervals
    ]
    summary = {
        "format_version": 1,
        "headline": headline(survey),
        "text": survey.text,
        "warnings": survey.warnings,
        "dates": scene.dates,
        "method": scene.method,
        "bands": scene.bands,
        "count": len(survey.changes),
        "area_m2": area_m2(survey.changes) if scene.grid.crs else None,
        "shift": max((interval["shift"] for interval in intervals), key=lambda shift: shift["pixels"] or 0),
        "cloud_share": round(scene.cloud_share, 4),
        "no_data_share": round(scene.no_data_share, 4),
        "intervals": intervals,
        "totals": [dict(zip(TOTALS, row, strict=True)) for row in totals(survey, survey.changes)],
        "codes": survey.legend.codes,
    }
    with replacing(path) as draft:
        draft.write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")


def headline(survey: Survey) -> str:
    scene, changes = survey.scene, survey.changes
    unseen = scene.cloud_share + scene.no_data_share
    where = "that has data" if scene.cloud_share < 0.005 else "that could be seen"
    part = f" in the {1 - unseen:.0%} {where}" if unseen >= 0.01 else ""
    if not changes:
        return "Nothing could be compared" if unseen > 0.9999 else f"No change found{part}"
    largest = max(changes, key=lambda one: one.geometry.area)
    found = f"{count(len(changes), 'change')} found{part}"
    if len(changes) == 1:
        return f"{found}: {largest.change.label}, {_size([largest])}"
    return f"{found}, {_size(changes)} in all. The largest, {_size([largest])}: {largest.change.label}"


def summary_text(survey: Survey, run: Run) -> str:
    """How many, how much, where, what was unseen and what was reviewed."""
    return " ".join([*_found(survey), *_filters(run), _unseen(survey), *_reviewed(survey)])


def format_area(square_metres: float | None, pixels: float) -> str:
    if square_metres is None:
        return f"{pixels:,.0f} pixels"
    if square_metres < 10_000:
        return f"{square_metres:,.0f} m²"
    decimals = 2 if square_metres < 1e5 else 1 if square_metres < 1e6 else 0
    return f"{square_metres / 10_000:,.{decimals}f} ha"


def _found(survey: Survey) -> Iterator[str]:
    scene, changes = survey.scene, survey.changes
    pixels = scene.intervals[0].visibility.pixels
    whole = format_area(scene.resolution and pixels * scene.resolution**2, pixels)
    period = f"Between {scene.dates[0]} and {scene.dates[-1]},"
    if not changes:
        yield f"{period} no change was found in an area of {whole}."
        return
    verb = "was" if len(changes) == 1 else "were"
    yield f"{period} {count(len(changes), 'change')} covering {_size(changes)} {verb} found in an area of {whole}."
    kinds = [f"{kind} in {count(len(group), 'place')} ({_size(group)})" for kind, group in grouped(changes, _kind)]
    yield f"{_listed(kinds[:MOST_NAMED])}.".capitalize()

    def whereabouts(one: LandChange) -> str:
        if survey.districts:
            return f"in {one.district}" if one.district else "outside the districts"
        return place_in(scene.grid.box, one.change.box)

    places = [f"{_size(group)} {place}" for place, group in grouped(changes, whereabouts)]
    yield f"There are {_listed(places[:MOST_NAMED])}{', with the rest elsewhere' if places[MOST_NAMED:] else ''}."


def _filters(run: Run) -> Iterator[str]:
    settings, limits = run.output_settings, []
    if run.only:
        limits.append(f"of {' or '.join(run.only.names)}")
    if settings.get("min_area"):
        limits.append(f"of at least {settings['min_area']:,.10g} m²")
    if settings.get("threshold"):
        limits.append(f"with a score of at least {settings['threshold']:g}")
    if limits:
        yield f"Only changes {_listed(limits)} are counted."


def _unseen(survey: Survey) -> str:
    shares = {"was under cloud": survey.scene.cloud_share, "had no data": survey.scene.no_data_share}
    parts = [f"{_percent(share)} {words}" for words, share in shares.items() if share >= 0.0005]
    return f"Of the area, {_listed(parts)}, and so was not seen." if parts else "All of the area was seen."


def _reviewed(survey: Survey) -> Iterator[str]:
    verdicts = Counter(one.review for one in survey.changes if one.review)
    verdicts["rejected"] = sum(one.reason == "rejected" for one in survey.left_out)
    told = [
        f"{number:,} {'was' if number == 1 else 'were'} {verdict}" for verdict, number in verdicts.items() if number
    ]
    yield f"In review, {_listed(told)}." if told else "Nothing has been reviewed."
    if others := sum(one.reason not in (None, "rejected") for one in survey.left_out):
        yield f"{count(others, 'doubtful finding')} {'is' if others == 1 else 'are'} set aside, and not counted."


def _kind(one: LandChange) -> str:
    category = one.change.category or "other"
    if category == "other":
        return "something else changed"
    return f"{NOUNS.get(category, category)} {one.change.event or 'changed'}"


def _size(changes: Sequence[LandChange]) -> str:
    return format_area(area_m2(changes), sum(one.geometry.area for one in changes))


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else f"{share:.1%}"


def _listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
