"""An event's marked picture, and the period that its clip shows."""

from pathlib import Path

from PIL import Image, ImageDraw

from tabcap.files import replacing
from tabcap_clients.jobs.cameras.events import INTERRUPTIONS, Event
from tabcap_clients.jobs.cameras.sources.listing import SNAPSHOTS
from tabcap_clients.jobs.rows import digest

LEAD = 3.0  # seconds of a clip before what it shows, and after
LONGEST_CLIP = 30.0
ARRIVAL = 7.0  # seconds before a thing comes to rest or goes, in which whoever brings or takes it is seen


def draw_snapshot(event: Event, out: Path, size: tuple[int, int]) -> str | None:
    """The frame that shows the thing, with its box on it, as a path from `out`."""
    if not event.frames:
        return None
    frame = event.frames[0] if event.frames[0].role == "before" and event.frames[0].box else event.frames[-1]
    name = f"{SNAPSHOTS}/{digest(frame.picture, frame.box)}.jpg"
    if (out / name).exists():
        return name
    try:
        with Image.open(out / frame.picture) as file:
            picture = file.convert("RGB")
    except OSError:  # deleted, or emptied by a power cut
        return None
    if frame.box:
        x0, y0, x1, y1 = (edge * picture.width / size[0] for edge in frame.box)
        ImageDraw.Draw(picture).rectangle((x0 - 3, y0 - 3, x1 + 2, y1 + 2), outline="#5ce1ff", width=2)
    (out / SNAPSHOTS).mkdir(exist_ok=True)
    with replacing(out / name) as draft:
        picture.save(draft, quality=90)
    return name


def clip_period(event: Event) -> tuple[float, float] | None:
    """Of a rest, the clip shows the beginning."""
    if event.start is None or event.kind in INTERRUPTIONS:
        return None
    if event.event == "passed":
        return event.start - LEAD, min((event.end or 0) + LEAD, event.start + LONGEST_CLIP)
    return event.start - ARRIVAL, event.start + ARRIVAL
