"""What a camera's samples add up to: events, as files and on the report's timeline."""

import json
from collections.abc import Iterator
from datetime import datetime, timedelta

import numpy as np

from tabcap_clients.jobs.cameras.events import Event, find_events
from tabcap_clients.jobs.cameras.footage import clock
from tabcap_clients.jobs.journal import Journal
from tabcap_clients.jobs.rows import Record, without_place
from tabcap_clients.reports.page import Entry, Page, count, view_of
from tabcap_clients.reports.pictures import Pictures
from tabcap_clients.reports.spreadsheet import write_table

TIMELINE_BINS = 480
VIEWS = 12  # of an event's samples, the most that the report shows
COLUMNS = ("id", "kind", "label", "start", "end", "start_timestamp", "end_timestamp", "samples", "score", "caption")


def conclude(
    journal: Journal, pictures: Pictures, subject: str, facts: list[tuple[str, str]], start: datetime | None
) -> Page:
    events = [_describe(number, event) for number, event in enumerate(find_events(journal), 1)]
    with (journal.folder / "events.jsonl").open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(event) + "\n" for event in events)
    header = [*COLUMNS, "first", "last"]
    write_table(header, ([event[name] for name in header] for event in events), journal.folder / "events.csv")

    # Stills that carry no time are placed by their order.
    timed = all(record["time"] is not None for record in journal)
    places, scores, length = {}, [], 1e-3
    for order, record in enumerate(journal, 1):
        places[record["id"]] = place = record["time"] if timed else order
        length = max(length, record.get("until") or place)
        if "score" in record:
            scores.append((place, record["score"]))
    overview = {
        "kind": "timeline",
        "length": length,
        "timed": timed,
        "start": start.replace(tzinfo=None).isoformat() if start and timed else None,
        "scores": _peaks(scores, length),
    }
    extent = clock(round(length)) if timed else count(len(places), "sample")
    headline = f"{count(len(events), 'event') if events else 'No event'} in {extent}"
    entries = _entries(journal, pictures, places)
    return Page(subject, headline, "sample", facts, overview, entries, "Events")


def _describe(number: int, event: Event) -> Record:
    return {
        "id": f"event-{number}",
        "format_version": 1,
        "kind": event.first.get("scene_change", {}).get("code", "change"),
        "label": event.label,
        "start": event.first["time"],
        "end": event.last["time"],
        "start_timestamp": event.first.get("timestamp"),
        "end_timestamp": event.last.get("timestamp"),
        "samples": len(event.ids),
        "score": event.peak["score"],
        "caption": event.peak["caption"],
        "changes": event.peak["changes"],
        "first": event.first["id"],
        "last": event.last["id"],
        "peak": event.peak["id"],
    }


def _peaks(scores: list[tuple[float, float]], length: float) -> list[tuple[float, float]]:
    """The highest score in each stretch, so that a day's timeline still shows a one-second event."""
    bins: dict[int, tuple[float, float]] = {}
    for place, score in scores:
        index = int(place / length * TIMELINE_BINS)
        if score >= bins.get(index, (0, 0))[1]:
            bins[index] = (place, round(score, 3))
    return list(bins.values())


def _entries(journal: Journal, pictures: Pictures, places: dict[str, float]) -> Iterator[Entry]:
    for number, event in enumerate(find_events(journal), 1):
        first, last = event.first, event.last
        entry = Entry("change", f"event-{number}", event.label, event.peak["score"])
        entry.place = [places[first["id"]], places[last["id"]]]
        entry.facts = (
            [("from", _moment(first)), ("to", _moment(last))] if last is not first else [("at", _moment(first))]
        )
        entry.facts.append(("samples", f"{len(event.ids):,}"))
        entry.warnings = [notice["message"] for notice in event.peak["warnings"]]
        if "scene_change" in first:
            entry.kind, entry.score = "scene", 1.0
            entry.warnings = ["the whole picture changed, so the model's captions are unreliable here"]
        spread = {event.ids[round(index)] for index in np.linspace(0, len(event.ids) - 1, VIEWS - 1)}
        opening = first["id"] if "scene_change" in first else event.peak["id"]
        for record in filter(None, (journal.get(id) for id in event.ids if id in spread or id == opening)):
            # An earlier run over fewer stills may have removed the pictures that its report did not show.
            if all(map(pictures.exists, record["pictures"])):
                entry.peak = len(entry.views) if record["id"] == opening else entry.peak
                earlier = record["before"] if record["before_time"] is None else _earlier(record)
                view = view_of(record, (earlier, _moment(record)), record["caption"])
                if "caption_window" in record:
                    view.caption = without_place(view.caption)
                    view.changes = [change | {"caption": change["label"]} for change in view.changes]
                if "scene_change" in record:
                    view.caption = f"the model said: {view.caption}"
                entry.views.append(view)
        yield entry
    for record in journal:
        if record["status"] == "error":
            place = [places[record["id"]], record.get("until", places[record["id"]])]
            yield Entry("error", record["id"], record["error"]["message"], facts=[("at", _moment(record))], place=place)


def _moment(record: Record) -> str:
    if "timestamp" in record:
        return record["timestamp"][:19].replace("T", " ")
    return record["id"] if record["time"] is None else clock(record["time"])


def _earlier(record: Record) -> str:
    if "timestamp" not in record:
        return clock(record["before_time"])
    moment = datetime.fromisoformat(record["timestamp"]) - timedelta(seconds=record["time"] - record["before_time"])
    return f"{moment:%Y-%m-%d %H:%M:%S}"
