"""The files that go with events: their lists, and each one's picture and clip."""

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageDraw

from tabcap import SetupError
from tabcap_clients.jobs.cameras.events import Event
from tabcap_clients.jobs.cameras.lines import replace_lines, to_line
from tabcap_clients.jobs.cameras.sources.listing import SNAPSHOTS
from tabcap_clients.jobs.cameras.sources.reader import Recording
from tabcap_clients.jobs.rows import digest
from tabcap_clients.reports.spreadsheet import write_table

COLUMNS = (
    *("id", "kind", "label", "start", "end", "start_timestamp", "end_timestamp", "samples", "score", "caption"),
    *("first", "last", "camera", "event", "category", "object", "zones", "box", "follows", "picture", "clip"),
)
LEAD = 3.0  # seconds of a clip before what it shows, and after
LONGEST_CLIP = 30.0
ARRIVAL = 7.0  # seconds before a thing comes to rest or goes, in which whoever brings or takes it is seen


def write_events(events: Sequence[Event], out: Path) -> None:
    replace_lines(out / "events.jsonl", map(to_line, events))
    write_event_table(events, out)


def write_event_table(events: Sequence[Event], out: Path) -> None:
    rows = (event.model_dump() | {"zones": "; ".join(event.zones)} for event in events)
    write_table(COLUMNS, ([row[name] for name in COLUMNS] for row in rows), out / "events.csv")


def draw_snapshot(event: Event, out: Path, size: tuple[int, int]) -> str | None:
    """Its best picture with its box on it, as a path from `out`."""
    if not event.picture or not (out / event.picture).exists():
        return None
    name = f"{SNAPSHOTS}/{digest(event.picture, event.box)}.jpg"
    if not (out / name).exists():
        with Image.open(out / event.picture) as picture:
            if event.box:
                x0, y0, x1, y1 = (edge * picture.width / size[0] for edge in event.box)
                ImageDraw.Draw(picture).rectangle((x0 - 3, y0 - 3, x1 + 2, y1 + 2), outline="#5ce1ff", width=2)
            (out / SNAPSHOTS).mkdir(exist_ok=True)
            picture.save(out / name, quality=90)
    return name


def clip_period(event: Event) -> tuple[float, float] | None:
    """Of a rest, the clip shows the beginning."""
    if event.start is None or event.kind in ("gap", "camera_lost", "camera_restored"):
        return None
    if event.event == "passed":
        return event.start - LEAD, min((event.end or 0) + LEAD, event.start + LONGEST_CLIP)
    return event.start - ARRIVAL, event.start + ARRIVAL


def cut_clip(event: Event, recordings: Sequence[Recording], out: Path, rate: float | None) -> str | None:
    """From the recording in which it starts. A clip outlives its recording."""
    period = clip_period(event)
    if not recordings or not period:
        return None
    from tabcap_clients.jobs.cameras.outputs.clips import find_clip, write_clip  # stills must work without PyAV
    from tabcap_clients.jobs.cameras.sources.video import Video

    recording = recordings[max(0, bisect_right(recordings, event.start or 0, key=lambda one: one.offset) - 1)]
    start, end = max(0, period[0] - recording.offset), min(recording.length, period[1] - recording.offset)
    subject = digest(event.things[0], event.event in ("removed", "departed")) if event.things else digest(event.first)
    name = f"{subject}-{digest(recording.prefix, round(start), round(end))}"
    with suppress(SetupError):
        return find_clip(out, name) or write_clip(out, name, Video(Path(recording.path), rate).packets(start, end))
    return find_clip(out, subject)  # cut when less was known of the same thing
