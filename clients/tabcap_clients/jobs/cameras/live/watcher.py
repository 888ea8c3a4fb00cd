"""One live camera, from its frames to its receivers."""

import json
import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Unpack

import numpy as np

from tabcap import Captioner, ModelInfo, Result, SetupError, TabcapError
from tabcap.captioner import RequestOptions
from tabcap.classes import classes_for
from tabcap.images import ImageSource
from tabcap_clients.jobs.cameras.checkpoint import FOLDER, Checkpoint
from tabcap_clients.jobs.cameras.events import Event, EventFinder, Mark, Rules, Stories
from tabcap_clients.jobs.cameras.evidence import ARRIVAL, LONGEST_CLIP, clip_period, draw_snapshot
from tabcap_clients.jobs.cameras.lines import to_line
from tabcap_clients.jobs.cameras.live.archive import DAY, Archive
from tabcap_clients.jobs.cameras.live.config import LiveCamera
from tabcap_clients.jobs.cameras.live.metrics import WatchMetrics
from tabcap_clients.jobs.cameras.outputs.receivers import Broker, Courier, Receiver, Webhook
from tabcap_clients.jobs.cameras.outputs.search import KINDS
from tabcap_clients.jobs.cameras.samples import SampleRow
from tabcap_clients.jobs.cameras.scene.areas import Zones, read_zones
from tabcap_clients.jobs.cameras.scene.detector import Layout
from tabcap_clients.jobs.cameras.scene.observer import Observer
from tabcap_clients.jobs.cameras.sources.footage import Frame
from tabcap_clients.jobs.cameras.sources.stream import LiveStream
from tabcap_clients.jobs.rows import digest

LOST = 5.0  # seconds that a sample is overdue when the camera counts as lost
FIRST_FRAME = 15.0  # the same at the start, when a key frame must be waited for
SAVE_BUSY, SAVE_IDLE, SAVE_PIXELS = 1.0, 10.0, 600.0  # seconds between checkpoints
HEARTBEAT = 60.0  # seconds between the rows that are written of an idle camera
REPORT_SHARE = 0.02  # of the time, at most, goes into writing the report


class WatchCheckpoint(Checkpoint):
    origin: datetime
    settings: str = ""
    """A digest of what shaped the settled picture."""
    stories: Stories = Stories()
    last_sample: Mark | None = None
    unwritten: list[Event] = []
    """Stored before they are appended to events.jsonl, so that a kill neither loses nor repeats one."""


@dataclass
class _Counting:
    """Sends the camera's classes. Unlike a job that ends, it lets the server move to another model."""

    captioner: Captioner
    model: ModelInfo
    options: RequestOptions
    calls: int = 0

    def info(self) -> ModelInfo:
        return self.model

    def caption(
        self, before: ImageSource, after: ImageSource, *, id: str = "", **options: Unpack[RequestOptions]
    ) -> Result:
        self.calls += 1
        return self.captioner.caption(before, after, id=id, **(self.options | options))


class Watcher:
    def __init__(
        self,
        camera: LiveCamera,
        captioner: Captioner,
        metrics: WatchMetrics,
        on_event: Callable[[Event], None],
        say: Callable[[str], None],
        overwrite: bool = False,
    ) -> None:
        self.camera, self._metrics, self._on_event = camera, metrics, on_event
        self._say = lambda message: say(f"{camera.name}: {message}")
        model = captioner.info()
        camera.only.check(model)
        classes = classes_for(model, camera.classes)
        self._captioner = _Counting(captioner, model, {"view": "cameras", "classes": classes})
        self._settings = digest(json.dumps(camera.options.settings()))
        self._archive = Archive(camera, model, overwrite)
        self._available: bool | None = None
        self._unreported = threading.Event()
        metrics.up.labels(camera.name).set(0)
        for outcome in ("idle", "captioned", "failed"):
            metrics.samples.labels(camera.name, outcome)
        for kind in KINDS:
            metrics.events.labels(camera.name, kind)  # a series that starts at 1 shows no increase
        self._load()

    def run(self, stop: threading.Event) -> None:
        """Until `stop` is set. Only settings that do not fit the camera's picture end it sooner."""
        camera, options = self.camera, self.camera.options
        held = min(max(options.dwell + 2 * ARRIVAL, 2 * LONGEST_CLIP), 600)
        self._stream = LiveStream(camera.address, options.every or 0, held)
        receivers: list[Receiver] = [Webhook(camera.webhook)] if camera.webhook else []
        receivers += [Broker(camera.mqtt, camera.name)] if camera.mqtt else []
        place = self._archive.events, camera.out / FOLDER, self._finder.memory.numbered
        self._couriers = [Courier(one, *place, camera.name, self._metrics, self._say) for one in receivers]
        ended = threading.Event()
        housekeeper = threading.Thread(target=self._keep_house, args=[ended], name="tabcap-archive", daemon=True)
        housekeeper.start()
        try:
            has_failed = False
            while not stop.is_set():
                try:
                    if has_failed:
                        self._load()
                    self._follow(stop)
                except SetupError:
                    raise
                except Exception as error:  # such as a full disk: the last checkpoint is whole, so go on from there
                    self._say(f"warning: {getattr(error, 'strerror', None) or repr(error)}; trying again shortly")
                    self._set_available(False)
                    has_failed = True
                    stop.wait(2 * LOST)
        finally:
            self._set_available(False)
            self._stream.close()
            ended.set()
            for courier in self._couriers:
                courier.close()
            housekeeper.join()
            self.close()

    def close(self) -> None:
        self._archive.close()

    def _load(self) -> None:
        out = self.camera.out
        written = list(self._archive.events.tail(2**20, Event))
        found = WatchCheckpoint.find(out)
        if not found and written:
            raise SetupError(f"{out} has lost its {FOLDER}: choose another --out, or add --overwrite")
        self._state = found or WatchCheckpoint(size=(0, 0), origin=datetime.now().astimezone().replace(microsecond=0))
        self._origin, self._pixels = self._state.origin.timestamp(), self._state.pixels
        for event in self._state.unwritten:
            if event.id not in {one.id for one in written} and self._is_kept(event):
                self._archive.events.append(to_line(event), durable=True)
        memory = self._state.memory
        self._observer: Observer | None = None
        self._last = self._state.last_sample
        self._saved = self._saved_pixels = self._last_row = 0.0
        self._revision: tuple[int, int] | None = None
        self._use(Zones([], self._state.size), self._state.stories)
        if memory and self._state.settings == self._settings:
            self._begin(self._state.size).restore(memory, self._state.arrays(out))

    def _is_kept(self, event: Event) -> bool:
        return self._origin + (event.end or 0) > time.time() - self.camera.keep * DAY

    def _use(self, zones: Zones, stories: Stories) -> None:
        camera, self._zones = self.camera, zones
        self._finder = EventFinder(
            Rules(camera.name, zones, camera.options.dwell, camera.only, self._state.origin), stories
        )

    def _begin(self, size: tuple[int, int]) -> Observer:
        options = self.camera.options
        layout = Layout(size, options.tiles, options.ignore, self._captioner.model)
        self._use(read_zones(options.zones, size), self._finder.memory)
        self._observer = Observer(self._captioner, layout, self._archive.pictures, options.tiles**2)
        return self._observer

    def _follow(self, stop: threading.Event) -> None:
        every = self.camera.options.every or 0
        overdue = time.monotonic() + FIRST_FRAME
        while not stop.is_set():
            if frame := self._stream.next_frame(0.5):
                self._sample(*frame)
                overdue = time.monotonic() + every + LOST
            elif time.monotonic() > overdue:
                self._lose()
                overdue = math.inf
        self._save([], whole=True)

    def _sample(self, arrived: float, pixels: np.ndarray) -> None:
        name, calls, last = self.camera.name, self._captioner.calls, self._last.time if self._last else None
        now = round(max(arrived - self._origin, (last or 0) + 0.001), 3)  # even if the clock is set back
        is_gap = not self._available or now - (last or 0) > (self.camera.options.every or 0) + 2 * LOST
        frame = Frame(f"sample-{round(now * 1000)}", now, pixels, gap_from=last if is_gap else None)
        observer = self._observer or self._first_sight(frame, pixels)
        try:
            row = observer.observe(frame, pixels)
        except TabcapError as error:
            self._metrics.samples.labels(name, "failed").inc()
            if self._available is not False:
                self._say(f"warning: the model gives no answer ({error.message}); trying again")
            self._set_available(False)
            return
        if not self._available:
            self._say(f"watching {self.camera.address}, {pixels.shape[1]}×{pixels.shape[0]}")
        self._set_available(True)
        self._last = Mark(id=row.id, time=now)
        self._record(row, self._finder.add(row))
        self._metrics.samples.labels(name, "captioned" if self._captioner.calls > calls else "idle").inc()
        self._metrics.delay.labels(name).observe(time.time() - arrived)

    def _first_sight(self, frame: Frame, pixels: np.ndarray) -> Observer:
        size, options, warnings = (pixels.shape[1], pixels.shape[0]), self.camera.options, list[str]()
        self._finder.memory.open.clear()
        observer, baseline = self._begin(size), options.read_baseline(size, warnings)
        observer.memory.tracks.started = self._state.memory.tracks.started if self._state.memory else 0
        if baseline is not None and options.baseline:
            observer.begin(baseline, options.baseline.name, frame.time, is_baseline=True)
        else:
            observer.begin(pixels, frame.id, frame.time)
        for warning in warnings:
            self._say(f"warning: {warning}")
        return observer

    def _lose(self) -> None:
        self._set_available(False)
        self._say(f"warning: no picture from {self.camera.address} ({self._stream.fault}); trying again")
        if not self._finder.memory.camera_lost:
            last = self._last or Mark(id="start", time=0)
            self._record(None, self._finder.lose_camera(self._stream.fault, last, time.time() - self._origin))

    def _record(self, row: SampleRow | None, events: Sequence[Event]) -> None:
        is_busy = bool(row and (row.pictures or row.observations))
        if row and (is_busy or row.clock - self._last_row >= HEARTBEAT):
            row.timestamp, self._last_row = self._stamp(row.clock), row.clock
            self._archive.rows.append(row.line())
        told = [self._illustrated(event) for event in events]
        if told or self._has_new_pixels() or time.monotonic() - self._saved > (SAVE_BUSY if is_busy else SAVE_IDLE):
            self._save(told)
        for event in told:
            self._archive.events.append(to_line(event), durable=True)
            for courier in self._couriers:
                courier.wake()
            self._metrics.events.labels(self.camera.name, event.event or event.kind).inc()
            self._unreported.set()
            self._on_event(event)

    def _illustrated(self, event: Event) -> Event:
        event, out = event.model_copy(), self.camera.out
        event.start_timestamp, event.end_timestamp = self._stamp(event.start or 0), self._stamp(event.end or 0)
        event.picture = draw_snapshot(event, out, self._zones.size)
        if period := clip_period(event):
            event.clip = self._stream.cut(self._origin + period[0], self._origin + period[1], out, event.id)
        return event

    def _stamp(self, seconds: float) -> str:
        """With this machine's offset from UTC at that moment, which changes while a camera is watched."""
        return datetime.fromtimestamp(self._origin + seconds).astimezone().isoformat(timespec="milliseconds")

    def _has_new_pixels(self) -> bool:
        background = self._observer and self._observer.background
        return bool(background and self._revision != (id(background), background.revision))

    def _save(self, unwritten: list[Event], whole: bool = False) -> None:
        observer, arrays, now = self._observer, None, time.monotonic()
        fields: dict[str, object] = {"stories": self._finder.memory, "last_sample": self._last}
        fields |= {"unwritten": unwritten, "pixels": self._pixels}
        if observer and (background := observer.background):
            fields |= {"memory": observer.memory, "size": background.size, "settings": self._settings}
            if whole or self._has_new_pixels() or now - self._saved_pixels > SAVE_PIXELS:
                arrays, self._saved_pixels = background.arrays(), now
                self._revision = id(background), background.revision
        self._pixels, self._saved = self._state.model_copy(update=fields).store(self.camera.out, arrays), now

    def _set_available(self, available: bool) -> None:
        self._metrics.up.labels(self.camera.name).set(available)
        if available != self._available:
            for courier in self._couriers:
                courier.receiver.set_available(available)
        self._available = available

    def _keep_house(self, ended: threading.Event) -> None:
        pruned, pause, is_last = -math.inf, 1.0, False
        self._unreported.set()
        while not is_last:
            is_last, began = ended.wait(pause), time.monotonic()
            try:
                if began - pruned > min(3600, self.camera.keep * DAY / 4):
                    self._archive.prune(self._state.origin)
                    pruned = began
                if (self._unreported.is_set() or is_last) and self._observer:
                    self._unreported.clear()
                    self._archive.report(self._state.origin, self._zones)
            except OSError as error:
                self._say(f"warning: the report cannot be written: {error.strerror}")
            pause = min(300, max(1, (time.monotonic() - began) / REPORT_SHARE))


def watch(watchers: Sequence[Watcher], stop: threading.Event, say: Callable[[str], None]) -> None:
    """Each on its own thread, until `stop` is set. One that fails does not stop the others."""
    failures: list[TabcapError] = []

    def run(watcher: Watcher) -> None:
        try:
            watcher.run(stop)
        except TabcapError as error:
            failures.append(SetupError(f"{watcher.camera.name}: {error.message}"))
            if len(failures) < len(watchers):
                say(f"error: {failures[-1].message}; this camera is not watched")

    threads = [threading.Thread(target=run, args=[watcher], name="tabcap-camera") for watcher in watchers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if len(failures) == len(watchers):
        raise failures[-1]
