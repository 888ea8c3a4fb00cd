"""`tabcap events`: searching the events of several cameras and days, in memory that does not grow with them."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from tabcap import SetupError
from tabcap_clients.jobs.cameras.events import EVENTS, Event
from tabcap_clients.jobs.cameras.outputs.query import Query
from tabcap_clients.jobs.cameras.records import stored_events
from tabcap_clients.jobs.cameras.sources.clock import local
from tabcap_clients.jobs.cameras.state import load_camera
from tabcap_clients.jobs.folder import open_folder, stored_run
from tabcap_clients.jobs.migrate import read_lines
from tabcap_clients.jobs.rows import from_json, to_json
from tabcap_clients.jobs.run import RUN_FILE
from tabcap_clients.jobs.store import FILE

LATE = 300  # seconds by which a live camera's latest stored sample may lag


@dataclass
class Searched:
    """One camera's results."""

    path: Path
    """Its store, or a list of its events."""
    camera: str
    last_seen: str | None = None
    """The timestamp of its latest sample."""


class Search:
    """`sources` and `warnings` are complete once the first event has come out, or none has."""

    def __init__(self, folders: Sequence[Path], query: Query) -> None:
        """A folder may hold several jobs' folders."""
        paths = dict.fromkeys(path.resolve() for folder in folders for path in _results_in(folder, query.now))
        self.sources = [Searched(path, path.parent.name) for path in paths]
        self.warnings: list[str] = []
        self._query, self._zones = query, set[str]()

    def __iter__(self) -> Iterator[tuple[Path, Event]]:
        """Each event that fits, earliest first, with its folder."""
        with closing(sqlite3.connect("")) as spool:  # a temporary file, in which SQLite sorts
            spool.execute("CREATE TABLE found (is_undated, start, source, event)")
            for number, source in enumerate(self.sources):
                rows = ((*_order(event), number, to_json(event.model_dump())) for event in self._fitting(source))
                spool.executemany("INSERT INTO found VALUES (?, ?, ?, ?)", rows)
            self._check_names()
            for number, text in spool.execute("SELECT source, event FROM found ORDER BY is_undated, start, rowid"):
                yield self.sources[number].path.parent, from_json(text, Event)

    def ended(self) -> dict[str, datetime]:
        """The cameras whose footage stops well before the end of a dated period, and when it does."""
        since, until = self._query.since, self._query.until
        if not isinstance(since, datetime):
            return {}
        stamps = ((local(one.last_seen), one.camera) for one in self.sources if one.last_seen)
        latest = {camera: moment for moment, camera in sorted(stamps) if self._query.takes_camera(camera)}
        end = until.timestamp() if isinstance(until, datetime) else time.time()
        return {camera: moment for camera, moment in latest.items() if moment.timestamp() < end - LATE}

    def _fitting(self, source: Searched) -> Iterator[Event]:
        folder, untimed = source.path.parent, 0
        with ExitStack() as opened:
            if source.path.name == FILE:
                store = opened.enter_context(open_folder(folder))
                camera = load_camera(store)
                source.camera, source.last_seen = camera.name, camera.last_seen
                events = stored_events(store, *self._query.period(camera.origin))
            else:
                events = read_lines(source.path, Event)
            for event in events:
                source.camera = event.camera = event.camera or source.camera
                self._zones.update(event.zones)
                untimed += not self._query.can_time(event)
                if self._query.fits(event):
                    yield event
        if untimed:
            self.warnings.append(f"{folder}: {untimed:,} without a date left out; give that job a --start")

    def _check_names(self) -> None:
        known = set(map(str.casefold, self._zones))
        others = f"; there are {', '.join(sorted(self._zones))}" if known else ""
        for zone in self._query.zones:
            if zone.casefold() not in known:
                self.warnings.append(f'no event is in a zone "{zone}"{others}')


def _results_in(folder: Path, needs_store: bool) -> list[Path]:
    """A folder without a store is read from its list, unless what the list lacks is needed; then it is converted."""
    if not folder.exists():
        raise SetupError(f"{folder} does not exist")
    paths = [folder] if folder.is_file() else []
    for name, children, files in os.walk(folder):
        parent = Path(name)
        children.sort()
        if FILE in files or (needs_store and EVENTS in files and RUN_FILE in files):
            children.clear()
            run = None if EVENTS in files else stored_run(parent)
            if EVENTS in files or (run and run.command in ("camera", "watch")):
                paths.append(parent / FILE)
        elif EVENTS in files:
            children.clear()
            paths.append(parent / EVENTS)
    if not paths:
        raise SetupError(f"{folder} holds no {EVENTS}; give the --out of `tabcap camera` or `tabcap watch`")
    return paths


def _order(event: Event) -> tuple[bool, float]:
    if event.start_timestamp:
        return False, local(event.start_timestamp).timestamp()
    return True, event.start or 0
