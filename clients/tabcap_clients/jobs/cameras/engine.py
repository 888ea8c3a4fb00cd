"""The one driver of `camera` and `watch`: frames go in, and rows and events come out and into the store.

Rows, events and memory are committed together, so whatever stops a job, it carries on from one consistent moment.
"""

import shutil
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
from PIL import Image

from tabcap import Captioner, TabcapError
from tabcap_clients.jobs.answers import Answers
from tabcap_clients.jobs.cameras import adoption, records, state
from tabcap_clients.jobs.cameras.categories import Categories
from tabcap_clients.jobs.cameras.events import Event
from tabcap_clients.jobs.cameras.evidence import draw_snapshot
from tabcap_clients.jobs.cameras.finder import EventFinder, Rules
from tabcap_clients.jobs.cameras.ids import EventIds
from tabcap_clients.jobs.cameras.options import CameraOptions
from tabcap_clients.jobs.cameras.samples import Mark, SampleRow
from tabcap_clients.jobs.cameras.scene.areas import Zones, read_zones
from tabcap_clients.jobs.cameras.scene.detector import Layout
from tabcap_clients.jobs.cameras.scene.observer import Observer
from tabcap_clients.jobs.cameras.sources.clock import timestamp
from tabcap_clients.jobs.cameras.sources.footage import EVERY, Frame
from tabcap_clients.jobs.findings import Finding, Findings
from tabcap_clients.jobs.judging import Judge
from tabcap_clients.jobs.store import Store
from tabcap_clients.reports.pictures import Pictures

COMMIT_SECONDS = 5.0  # of work, which is the most that is lost when a job is killed
SOONER = 1 / 3  # seconds between samples while something fast is in view
IDLE_ROWS = 60.0  # seconds between the rows that are kept of a live camera while nothing happens
MOST_UNSTORED = 2000  # rows that wait for room on a full disk


@dataclass
class Live:
    """What differs for a camera that cannot be read again."""

    on_disk_error: Callable[[OSError], None]
    """A picture that cannot be stored is done without."""
    cut_clip: Callable[[Event], None]


@dataclass
class _Unstored:
    rows: deque[SampleRow]
    findings: dict[str, Finding] = field(default_factory=dict)
    amended: dict[str, Event] = field(default_factory=dict)


class Engine:
    def __init__(
        self,
        store: Store,
        captioner: Captioner,
        options: CameraOptions,
        camera: state.Camera,
        progress: state.Progress,
        ids: EventIds,
        concurrency: int,
        live: Live | None = None,
    ) -> None:
        self._store, self._captioner, self._options, self._live = store, captioner, options, live
        self.camera, self.progress, self._concurrency = camera, progress, concurrency
        self._answers, self._findings = Answers(store, SampleRow), Findings(store)
        self.judge = Judge(store)
        self._unstored = _Unstored(deque(maxlen=MOST_UNSTORED if live else None))
        self._committed, self._last_row = time.monotonic(), -IDLE_ROWS
        self._stored_picture: np.ndarray | None = None
        zones = read_zones(options.zones, camera.size) if camera.size else Zones([], (1, 1))
        rules = Rules(zones, options.dwell, Categories.of(captioner.info()), camera.is_timed, is_live=bool(live))
        self.finder = EventFinder(rules, progress.finder, ids)
        shutil.rmtree(store.folder / adoption.STATE, ignore_errors=True)  # the store has taken it over
        self.observer: Observer | None = None
        if progress.observer and camera.size:
            self.observer = self._new_observer(camera.size)
            self.observer.restore(progress.observer, state.load_pixels(store))

    @property
    def sooner(self) -> float | None:
        """When the next frame is wanted. An operator who asks for few samples gets no more."""
        is_wanted = self.observer and (self._options.every or EVERY) <= EVERY and self.observer.sees_something_fast
        return SOONER if is_wanted else None

    def begin(self, frame: Frame, pixels: np.ndarray, baseline: np.ndarray | None) -> None:
        """Take a settled picture, where there is none yet."""
        size = self.camera.size = self.camera.size or (pixels.shape[1], pixels.shape[0])
        self.finder.rules.zones = read_zones(self._options.zones, size)
        self.observer = self._new_observer(size)
        self.observer.memory.tracks.started = self.progress.things
        if baseline is not None and self._options.baseline:
            self.observer.begin(baseline, self._options.baseline.name, frame.time, is_baseline=True)
        else:
            self.observer.begin(pixels, frame.id, frame.time)
            self.camera.last = Mark(id=frame.id, time=frame.time)

    def look(self, frame: Frame, pixels: np.ndarray) -> tuple[SampleRow, list[Event]]:
        """If the model fails, this raises and has changed nothing."""
        assert self.observer, "begin() comes first"
        row = self._dated(self.observer.observe(frame.id, frame.time, pixels, frame.gap_from))
        self._end_forgotten_things(row, self.observer)
        self.camera.last = row.mark
        self.progress.things = self.observer.memory.tracks.started
        self.finder.rules.categories = Categories.of(self._captioner.info())
        events = self.record(self.finder.add(row))
        is_idle = not (row.pictures or row.observations or events)
        if not (self._live and is_idle and row.clock - self._last_row < IDLE_ROWS):
            self._last_row = row.clock
            self._unstored.rows.append(self._without_spare_embeddings(row))
        return row, events

    def fail(self, frame: Frame, error: TabcapError) -> SampleRow:
        row = self._dated(SampleRow(id=frame.id, time=frame.time, changes=[]).failed(error))
        if frame.until:
            row.until = frame.until
        self._unstored.rows.append(row)
        return row

    def record(self, events: list[Event]) -> list[Event]:
        """Complete the events that the finder has just given out, and note them for the next commit."""
        folder = self._store.folder
        for event in events:
            self._stamp(event)
            with self._writing():
                event.picture = self.camera.size and draw_snapshot(event, folder, self.camera.size)
                if self._live:
                    self._live.cut_clip(event)
            arrival = self._finding(event.follows) if event.follows else None
            self._unstored.findings[event.id] = records.finding_of(
                event, self.camera, self.progress.reading, folder, arrival
            )
        self._unstored.amended |= {event.id: event for event in self.finder.amended}
        self.finder.amended.clear()
        return events

    def shown(self, events: Sequence[Event]) -> list[Event]:
        """Those of the recorded events that the verdicts and `--only` let through, under the names that they give."""
        self.judge.refresh()
        findings = filter(None, (self._finding(event.id) for event in events))
        return list(records.Showing(self._store, self.judge).events(findings)) if events else []

    @property
    def commit_is_due(self) -> bool:
        unstored = self._unstored
        has_news = bool(unstored.rows or unstored.findings or unstored.amended)
        return has_news and time.monotonic() - self._committed >= COMMIT_SECONDS

    def commit(self, whole: bool = True, also: Callable[[], None] = lambda: None) -> None:
        """Durably, with whatever `also` writes. If it raises, all of it waits for the next commit.

        Unless it is `whole`, it leaves out what changes with every sample and matters little: the pixels' finer
        history, and the ends of ongoing events.
        """
        unstored, store, observer = self._unstored, self._store, self.observer
        self._committed = time.monotonic()
        self.progress.observer = observer.memory if observer else None
        amended = [*unstored.amended.values(), *(self.finder.memory.ongoing() if whole else ())]
        with store.transaction(durable=True):
            for row in unstored.rows:
                self._answers.put(row)
            for finding in unstored.findings.values():
                self._findings.put(finding)
            for event in amended:
                if stored := self._findings.get(event.id):
                    self._findings.put(records.amended(stored, self._stamp(event)))
            store.save(state.CAMERA, self.camera)
            store.save(state.PROGRESS, self.progress)
            if observer and (whole or observer.background.picture is not self._stored_picture):
                state.save_pixels(store, observer.arrays())
            also()
        self._stored_picture = observer.background.picture if observer else None
        self._unstored = _Unstored(deque(maxlen=unstored.rows.maxlen))

    def _finding(self, id: str) -> Finding | None:
        return self._unstored.findings.get(id) or self._findings.get(id)

    def _new_observer(self, size: tuple[int, int]) -> Observer:
        layout = Layout(size, self._options.tiles, self._options.ignore, self._captioner.info().grid)
        return Observer(self._captioner, layout, self._save_picture, self._concurrency)

    def _save_picture(self, picture: Image.Image) -> str | None:
        key = self.progress.reading, self.camera.last, zlib.crc32(picture.tobytes())
        with self._writing():
            return Pictures(self._store.folder).save(key, lambda: picture)
        return None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if not self._live:
                raise
            self._live.on_disk_error(error)

    def _dated(self, row: SampleRow) -> SampleRow:
        if not self.camera.is_timed:
            row.position, row.time, row.before_time = row.time, None, None
        if stamp := timestamp(self.camera.origin, row.time):
            row.timestamp = stamp
        return row

    def _stamp(self, event: Event) -> Event:
        event.camera = self.camera.name
        event.start_timestamp = timestamp(self.camera.origin, event.start)
        event.end_timestamp = timestamp(self.camera.origin, event.end)
        for frame in event.frames if not self.camera.is_timed else ():
            frame.time = None
        return event

    def _end_forgotten_things(self, row: SampleRow, observer: Observer) -> None:
        """A new settled picture, as after a change of settings, knows nothing of what was being followed."""
        known = observer.memory.things() | {seen.thing for seen in row.observations}
        ending = {"state": "lost", "change": None, "undisturbed": None}
        for thing, history in self.finder.memory.open.items():
            if thing not in known:
                is_credible = history.latest.credible and history.latest.state == "seen"
                seen = history.latest.model_copy(update=ending | {"credible": is_credible})
                row.observations = [*row.observations, seen]

    def _without_spare_embeddings(self, row: SampleRow) -> SampleRow:
        """They would be most of the store. Under any dwell, an event shows a shot that was once the best."""
        histories = self.finder.memory.open
        shots = [shot for history in histories.values() for shot in (history.best, history.best_at_rest) if shot]
        needed = [shot.change for shot in shots if shot.id == row.id]
        for seen in row.observations:
            if seen.change is not None and (seen.thing not in histories or not histories[seen.thing].best):
                needed.append(row.changes[seen.change])
        changes = [one if one in needed else one.model_copy(update={"embedding": None}) for one in row.changes]
        return row.model_copy(update={"changes": changes})
