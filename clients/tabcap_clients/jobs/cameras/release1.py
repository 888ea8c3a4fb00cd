"""Taking over a folder that release 1 wrote. Its rows and events stay as they are, and new footage follows them.

Those rows compare each sample with the one before and follow no things, so their events have no `event`.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import groupby
from pathlib import Path

from tabcap import SetupError
from tabcap.wording import label
from tabcap_clients.jobs.cameras.events import Event
from tabcap_clients.jobs.cameras.lines import read_lines
from tabcap_clients.jobs.cameras.samples import SampleRow
from tabcap_clients.jobs.cameras.sources.listing import FootageFile
from tabcap_clients.jobs.cameras.sources.reader import Position, Recording
from tabcap_clients.jobs.run import WAY_OUT, Run


def position_after(rows: Sequence[SampleRow], files: Sequence[FootageFile], fresh: Position, out: Path) -> Position:
    """Where those rows end in the footage."""
    settings, last = Run.read(out / "run.json").settings, rows[-1]
    source = Path(settings.get("source", ""))
    position = fresh.model_copy(update={"timed": last.time is not None, "earlier": None, "time": last.clock})
    if fresh.stills:
        known = {row.id for row in rows}
        found = [file for file in files if file.name in known]
        belongs = any(source in file.path.parents or source.name == file.path.parent.name for file in files)
        position.file = str(found[-1].path if found else source / last.id)
        if found and found[-1].moment and found[-1].name == last.id and position.timed:
            position.origin = found[-1].moment - timedelta(seconds=last.clock)
        elif last.timestamp:
            position.origin = datetime.fromisoformat(last.timestamp) - timedelta(seconds=last.clock)
    else:
        found = [file for file in files if file.path == source] or [
            one for one in files if one.path.name == source.name
        ]
        belongs = bool(found)
        if found:
            position.file, position.origin = str(found[0].path), found[0].moment
            position.recordings = [Recording(path=position.file, offset=0, length=last.clock, prefix="")]
    if not belongs:
        raise SetupError(f'{out} holds results from other footage ("{source}"): {WAY_OUT}')
    return position


def is_camera_job(out: Path) -> bool:
    """If not, the journal says what the folder holds."""
    try:
        return Run.read(out / "run.json").command == "camera"
    except SetupError:
        return False


def given_start(out: Path) -> datetime | None:
    start = Run.read(out / "run.json").settings.get("start")
    return datetime.fromisoformat(start) if start else None


def events_of(rows: Sequence[SampleRow], out: Path) -> list[Event]:
    """Those in events.jsonl. A job that was stopped wrote none for its last rows: there, a run of like rows is one."""
    places = {row.id: place for place, row in enumerate(rows)}
    events = [event for event in read_lines(out / "events.jsonl", Event) if event.last in places]
    rest = rows[places[events[-1].last] + 1 :] if events else rows
    for kind, group in groupby(
        rest, lambda row: row.scene_change.code if row.scene_change else row.changed and "change"
    ):
        if kind:
            run = list(group)
            peak = max(run, key=lambda row: row.score or 0)
            words = peak.scene_change.message if peak.scene_change else label(peak.changes[0])
            marks = {"first": run[0].id, "last": run[-1].id, "peak": peak.id, "start": run[0].time, "end": run[-1].time}
            said = {"score": peak.score, "caption": peak.caption, "changes": peak.changes, "samples": len(run)}
            events.append(
                Event.model_validate({"id": f"event-{len(events) + 1}", "kind": kind, "label": words} | marks | said)
            )
    for event in events:
        event.box = event.changes[0].box if event.changes else None
    return events
