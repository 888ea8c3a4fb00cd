"""Converts, once, a camera's folder that has no store. Any of its files may be empty or out of date.

The oldest folders compare each sample with the one before and follow no things: their rows and events are untracked.
"""

import json
import zipfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from tabcap import SetupError
from tabcap.wording import label
from tabcap_clients.jobs.answers import Answers
from tabcap_clients.jobs.cameras import records, state
from tabcap_clients.jobs.cameras.events import Event
from tabcap_clients.jobs.cameras.finder import FinderMemory
from tabcap_clients.jobs.cameras.ids import PREFIX, number_of
from tabcap_clients.jobs.cameras.samples import Mark, SampleRow
from tabcap_clients.jobs.cameras.scene.areas import Zones
from tabcap_clients.jobs.cameras.scene.observer import ObserverMemory
from tabcap_clients.jobs.cameras.sources.clock import timestamp
from tabcap_clients.jobs.cameras.sources.listing import FootageFile
from tabcap_clients.jobs.cameras.sources.position import Position, Recording
from tabcap_clients.jobs.findings import Finding, Findings
from tabcap_clients.jobs.migrate import read_lines
from tabcap_clients.jobs.publishing import SET_ASIDE
from tabcap_clients.jobs.run import WAY_OUT, Run
from tabcap_clients.jobs.store import Store

STATE = ".camera-state"
UNTRACKED = -1  # as the reading of an untracked event
RESENT = 86_400  # seconds of the latest events that a receiver gets again, if it is not known what it has had


def is_untracked(row: SampleRow) -> bool:
    return bool(row.key)


def adopt(store: Store, run: Run) -> None:
    """The rows are in the store already."""
    saved, answers = _read_json(store.folder / STATE / "state.json"), Answers(store, SampleRow)
    camera, progress = state.Camera(), state.Progress()
    pictures = _survey_rows(answers, camera, progress)
    told = _adopt_events(store, saved, camera, pictures, run)
    source = run.settings.get("source") or run.output_settings.get("source") or ""
    progress.source = source if isinstance(source, str) else source[0]
    if start := saved.get("start") or run.settings.get("start") or run.output_settings.get("start"):
        progress.start = datetime.fromisoformat(start)
    if saved.get("origin"):
        camera.origin = datetime.fromisoformat(saved["origin"])
    stories = saved.get("stories", {})
    if run.command == "watch":
        is_current = stories.get("numbered", -1) >= told
    else:
        is_current = answers.get(saved.get("last_row") or "") is not None
    if is_current:
        _adopt_state(saved, store, camera, progress)
    if run.command == "watch":
        _end_forgotten_events(Findings(store), progress.finder)
    store.count(PREFIX, max(0, stories.get("numbered", 0) - store.count(PREFIX, 0)))
    store.save(state.CAMERA, camera)
    store.save(state.PROGRESS, progress)


def keep_untracked_events(findings: Findings, camera: state.Camera, zones: Zones) -> set[str]:
    """They cannot be found again, so they only take the job's name, start and zones. It returns their ids."""
    untracked = [finding for finding in findings if finding.record.get(records.READING) == UNTRACKED]
    for finding in untracked:
        event = records.event_of(finding)
        event.camera, event.zones = camera.name, zones.along(event.box, event.box) if event.box else []
        event.start_timestamp, event.end_timestamp = (timestamp(camera.origin, at) for at in (event.start, event.end))
        findings.put(records.amended(finding, event))
    return {finding.id for finding in untracked}


def position_after(store: Store, progress: state.Progress, files: Sequence[FootageFile], fresh: Position) -> Position:
    """Where the rows end in the footage."""
    camera, source = state.load_camera(store), Path(progress.source)
    assert camera.last
    position = fresh.model_copy(update={"timed": camera.is_timed, "time": camera.last.time})
    name = camera.last.id if fresh.stills else camera.last.id.rpartition("/")[0]
    named = [file for file in files if file.name == name]
    if not name:  # a video that was given by itself
        named = [file for file in files if file.path == source] or [
            one for one in files if one.path.name == source.name
        ]
    is_beside = any(source in file.path.parents or source.name == file.path.parent.name for file in files)
    if not named and not (name and is_beside):
        raise SetupError(f'{store.folder} holds results from other footage ("{source}"): {WAY_OUT}')
    position.file = str(named[0].path if named else source / name)
    offset = camera.last.time
    if not fresh.stills:
        prefix, rows = name and f"{name}/", Answers(store, SampleRow)
        is_first = next(iter(rows)).id.startswith(prefix)
        offset = 0 if is_first else next(row.clock for row in rows if row.id.startswith(prefix))
        position.recordings = [
            Recording(path=position.file, offset=offset, length=camera.last.time - offset, prefix=prefix)
        ]
    moment = named[0].moment if named and camera.is_timed else None
    position.origin = moment - timedelta(seconds=offset) if moment else camera.origin
    return position


def _survey_rows(
    answers: Answers[SampleRow], camera: state.Camera, progress: state.Progress
) -> list[tuple[float, str]]:
    """Note what they tell of the camera. It returns the real frames that were kept, each with its time."""
    pictures: list[tuple[float, str]] = []
    for number, row in enumerate(answers, 1):
        if row.time is None and row.position is None:
            row.position = number
            answers.put(row)
        if row.status == "error":
            continue
        camera.size, camera.is_timed, camera.last = row.size, row.time is not None, row.mark
        camera.origin = camera.origin or _origin(row.timestamp, row.clock)
        progress.things = max([progress.things, *(seen.thing for seen in row.observations)])
        if row.pictures and (is_untracked(row) or not pictures):
            pictures.append((row.clock - 1 if row.before_time is None else row.before_time, row.pictures[0]))
        pictures += [(row.clock, path) for path in row.pictures[-1:]]
    return pictures


def _adopt_events(
    store: Store, saved: dict[str, Any], camera: state.Camera, pictures: list[tuple[float, str]], run: Run
) -> int:
    """With what each receiver is still owed. It returns the highest number among them."""
    answers, findings, path = Answers(store, SampleRow), Findings(store), store.folder / "events.jsonl"
    ids = [event.id for event in read_lines(path, Event)]
    unwritten = [Event.model_validate(one) for one in saved.get("unwritten", ()) if one["id"] not in ids]
    set_aside = (one.id for one in read_lines(store.folder / SET_ASIDE, Finding))
    highest = store.count(PREFIX, max(map(number_of, [*ids, *(one.id for one in unwritten), *set_aside]), default=0))
    cursors = {kind: store.folder / STATE / f"{kind}.json" for kind in ("webhook", "mqtt")}
    delivered = {kind: _read_json(cursor).get("delivered") for kind, cursor in cursors.items() if cursor.exists()}
    latest = camera.last.time if camera.last else 0
    for event in _with_untold(read_lines(path, Event), unwritten, answers, findings):
        if event.review == "added":
            continue
        if findings.get(event.id):  # a state that was out of date gave this id twice, and no receiver took the second
            event.id = findings.new_id(PREFIX)
        camera.name = camera.subject = event.camera or camera.name
        camera.origin = camera.origin or _origin(event.start_timestamp, event.start or 0)
        findings.put(_finding(event, camera, answers, pictures, store.folder))
        if arrival := findings.get(event.follows or "") if run.command == "watch" else None:
            ended = {"ongoing": False, "end": event.start, "end_timestamp": event.start_timestamp}
            findings.put(records.amended(arrival, records.event_of(arrival).model_copy(update=ended)))
        for kind, number in delivered.items():
            is_owed = (event.end or 0) >= latest - RESENT if number is None else number_of(event.id) > number
            if is_owed:
                store.execute("INSERT INTO deliveries VALUES (?, ?)", kind, event.id)
    return highest


def _finding(
    event: Event, camera: state.Camera, answers: Answers[SampleRow], pictures: list[tuple[float, str]], folder: Path
) -> Finding:
    first, peak = answers.get(event.first), answers.get(event.peak)
    reading = UNTRACKED if first and is_untracked(first) else 0
    if reading == UNTRACKED and event.changes:
        event.box = event.changes[0].box
    finding = records.finding_of(event, camera, reading, folder)
    if first and peak and peak.pictures and camera.size and not finding.pictures:
        start = first.clock if event.start is None else event.start
        before = pictures[max(0, bisect_left(pictures, (start, "")) - 1)][1]
        finding.pictures, finding.window = [before, peak.pictures[-1]], (0, 0, *camera.size)
    return finding


def _with_untold(
    events: Iterable[Event], unwritten: list[Event], answers: Answers[SampleRow], findings: Findings
) -> Iterator[Event]:
    """An untracked job that was stopped wrote none for its last rows. There, a run of like rows is one event."""
    rows = [row for row in answers if is_untracked(row) and row.status != "error"]
    places, told = {row.id: place for place, row in enumerate(rows, 1)}, 0
    for event in events:
        told = max(told, places.get(event.last, 0))
        yield event
    yield from unwritten
    for kind, group in groupby(rows[told:], lambda row: row.scene_change.code if row.scene_change else row.changed):
        if kind:
            run = list(group)
            peak = max(run, key=lambda row: row.score or 0)
            yield Event(
                id=findings.new_id(PREFIX),
                kind=peak.scene_change.code if peak.scene_change else "change",
                label=peak.scene_change.message if peak.scene_change else label(peak.changes[0]),
                start=run[0].time,
                end=run[-1].time,
                samples=len(run),
                score=peak.score or 0,
                caption=peak.caption or "",
                changes=list(peak.changes),
                first=run[0].id,
                last=run[-1].id,
                peak=peak.id,
            )


def _adopt_state(saved: dict[str, Any], store: Store, camera: state.Camera, progress: state.Progress) -> None:
    answers = Answers(store, SampleRow)
    progress.settings = saved.get("settings", "")
    progress.finder = FinderMemory.model_validate(saved.get("stories", {}))
    for history in progress.finder.open.values():
        if history.rest and (finding := Findings(store).get(history.rest.id)):
            history.rest = records.event_of(finding)
    if saved.get("last_sample"):
        camera.last = Mark.model_validate(saved["last_sample"])
    if last := answers.get(saved.get("last_row") or ""):
        camera.last, progress.position = last.mark, Position.model_validate(saved["position"])
    with suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
        with np.load(store.folder / STATE / str(saved["pixels"])) as arrays:
            state.save_pixels(store, dict(arrays))
        progress.observer, camera.size = ObserverMemory.model_validate(saved["memory"]), tuple(saved["size"])


def _end_forgotten_events(findings: Findings, memory: FinderMemory) -> None:
    """A live camera's line was written while its event went on, and never amended."""
    ongoing = {event.id for event in memory.ongoing()}
    for finding in findings:
        if finding.record["ongoing"] and finding.id not in ongoing:
            findings.put(records.amended(finding, records.event_of(finding).model_copy(update={"ongoing": False})))


def _origin(stamp: str | None, seconds: float) -> datetime | None:
    return datetime.fromisoformat(stamp) - timedelta(seconds=seconds) if stamp else None


def _read_json(path: Path) -> dict[str, Any]:
    with suppress(FileNotFoundError, ValueError):
        return json.loads(path.read_bytes())
    return {}
