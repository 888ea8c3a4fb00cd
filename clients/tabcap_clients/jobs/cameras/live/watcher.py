"""`tabcap watch`: feeds a live camera to the engine, and tells of each event once it is stored."""

import json
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import datetime
from tempfile import TemporaryFile

import numpy as np

from tabcap import Captioner, ServiceError, TabcapError
from tabcap_clients.jobs.asking import JobCaptioner
from tabcap_clients.jobs.cameras import state
from tabcap_clients.jobs.cameras.engine import Engine, Live
from tabcap_clients.jobs.cameras.events import RESTS, Event
from tabcap_clients.jobs.cameras.evidence import ARRIVAL, LONGEST_CLIP, clip_period
from tabcap_clients.jobs.cameras.ids import EventIds
from tabcap_clients.jobs.cameras.live.archive import Housekeeper
from tabcap_clients.jobs.cameras.live.config import LiveCamera
from tabcap_clients.jobs.cameras.live.courier import Courier
from tabcap_clients.jobs.cameras.live.metrics import WatchMetrics
from tabcap_clients.jobs.cameras.options import CameraOptions
from tabcap_clients.jobs.cameras.outputs.receivers import open_receivers
from tabcap_clients.jobs.cameras.publisher import WatchPublisher
from tabcap_clients.jobs.cameras.samples import Mark
from tabcap_clients.jobs.cameras.scene.areas import ignored_pixels
from tabcap_clients.jobs.cameras.sources.footage import Frame, Silence
from tabcap_clients.jobs.cameras.sources.listing import CLIPS, SNAPSHOTS
from tabcap_clients.jobs.cameras.sources.stream import LiveStream
from tabcap_clients.jobs.findings import Findings
from tabcap_clients.jobs.folder import claim_folder
from tabcap_clients.jobs.judging import learn, verdicts_elsewhere
from tabcap_clients.jobs.rows import digest
from tabcap_clients.jobs.run import Run
from tabcap_clients.jobs.runner import Runner
from tabcap_clients.reports.pictures import FOLDER

WHOLE_COMMITS = 600.0  # seconds between them
DISK_CHECKS = 2.0  # seconds between the attempts to write to a full disk
ROOM = 2**20  # bytes that a disk must take to count as having room again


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
        self.camera, self._metrics, self._on_event, self._log = camera, metrics, on_event, say
        self._is_available: bool | None = None
        self._disk_error: OSError | None = None
        self._disk_is_full = self._model_has_failed = False
        self._disk_checked = self._wholly_committed = time.monotonic()
        self._resting: tuple[list[str], str] | None = None
        self._couriers: list[Courier] = []
        with ExitStack() as opened:
            self._open(JobCaptioner(captioner, "cameras", camera.classes, align=False), overwrite, opened)
            self._opened = opened.pop_all()

    def run(self, stop: threading.Event) -> None:
        """Until `stop` is set. Only settings that do not fit the camera's picture end it sooner."""
        camera, options, engine = self.camera, self.camera.options, self._engine
        held = min(max(options.dwell + 2 * ARRIVAL, 2 * LONGEST_CLIP), 600)
        with self._opened as opened:
            last = engine.camera.last
            not_before = self._origin.timestamp() + last.time if last else 0
            self._stream = LiveStream(camera.address, options.every or 0, held, not_before)
            opened.callback(self._stream.close)
            receivers = open_receivers(camera)
            self._housekeeper.start([receiver.kind for receiver in receivers])
            opened.callback(self._housekeeper.close)
            for receiver in receivers:
                self._couriers.append(Courier(receiver, self._store, camera.name, self._metrics, self._say))
                opened.callback(self._couriers[-1].close)
            opened.callback(self._set_available, False)
            for frame in self._stream.frames(self._origin, last.time if last else None, stop):
                self._tell(self._lose(frame) if isinstance(frame, Silence) else self._look(frame))
                self._stream.sooner = engine.sooner
                self._metrics.delay.labels(camera.name).observe(self._now().time - frame.time)
            self._commit([], whole=True)

    def close(self) -> None:
        self._opened.close()

    def _open(self, captioner: JobCaptioner, overwrite: bool, opened: ExitStack) -> None:
        """Settings and the model may change from one start to the next, so neither is held against the folder."""
        camera, options = self.camera, self.camera.options
        camera.only.check(captioner.info())
        shown = {"source": str(camera.address), "zones": options.zones, "dwell": options.dwell, "every": options.every}
        settings = options.settings() | {"classes": camera.classes}
        self._run = Run.of("watch", captioner.info(), settings, shown | {"only": camera.only.names})
        learnt = verdicts_elsewhere(camera.learn_from, camera.out)
        self._store = store = opened.enter_context(claim_folder(camera.out, self._run, overwrite, any_settings=True))
        for folder in (FOLDER, CLIPS, SNAPSHOTS) if overwrite else ():
            shutil.rmtree(camera.out / folder, ignore_errors=True)
        learn(store, learnt)

        known, progress = state.load_camera(store), store.load(state.PROGRESS, state.Progress) or state.Progress()
        known.name = known.subject = camera.name
        self._origin = known.origin = known.origin or datetime.now().astimezone().replace(microsecond=0)
        if progress.settings != (shaping := digest(json.dumps(options.settings()))):
            progress.settings = shaping
            if not _can_go_on(progress, known, options):
                progress.observer, known.size = None, None
        store.save(state.CAMERA, known)
        self._runner = opened.enter_context(Runner(captioner, 1, camera.retry_for, self._metrics.retries.inc))
        ids, live = EventIds(Findings(store), progress.reading), Live(self._note_disk_error, self._cut_clip)
        self._engine = Engine(store, self._runner, options, known, progress, ids, options.tiles**2, live)
        self._engine.finder.place_rests()
        with suppress(OSError):  # a full disk is told of later
            self._engine.commit()
        self._publisher = WatchPublisher(store)
        self._ongoing = {event.id for event in self._engine.finder.memory.ongoing()}
        self._housekeeper = Housekeeper(store, camera.keep, lambda: self._ongoing, self._warn, self._note_disk_error)

    # Looking

    def _look(self, frame: Frame) -> list[Event]:
        engine, name, pixels = self._engine, self.camera.name, frame.pixels
        assert isinstance(pixels, np.ndarray)
        if self._model_has_failed and engine.camera.last:
            frame = replace(frame, gap_from=engine.camera.last.time)
        if not engine.observer:
            warnings: list[str] = []
            engine.begin(frame, pixels, self.camera.options.read_baseline((pixels.shape[1], pixels.shape[0]), warnings))
            for warning in warnings:
                self._warn(warning)
        assert engine.observer
        calls = engine.observer.detector.calls
        try:
            _, events = engine.look(frame, pixels)
        except Exception as fault:  # no oddity of one frame's may end the watch
            error = fault if isinstance(fault, TabcapError) else ServiceError(repr(fault))
            self._metrics.samples.labels(name, "failed").inc()
            if not self._model_has_failed:
                engine.fail(frame, error)
                self._warn(f"the model gives no answer ({error.message}); trying again")
            self._model_has_failed = True
            self._set_available(False)
            return []
        if not self._is_available:
            self._say(f"watching {self.camera.address}, {pixels.shape[1]}×{pixels.shape[0]}")
        self._model_has_failed = False
        self._set_available(True)
        self._metrics.samples.labels(name, "captioned" if engine.observer.detector.calls > calls else "idle").inc()
        return events

    def _lose(self, silence: Silence) -> list[Event]:
        engine = self._engine
        self._set_available(False)
        self._warn(f"no picture from {self.camera.address} ({silence.cause}); trying again")
        if engine.finder.memory.camera_lost:
            return []
        last = engine.camera.last or Mark(id="start", time=0)
        return engine.record(engine.finder.lose_camera(silence.cause, last, silence.time))

    def _cut_clip(self, event: Event) -> None:
        origin, period = self._origin.timestamp(), clip_period(event)
        if period and (clip := self._stream.cut(origin + period[0], origin + period[1], self.camera.out, event.id)):
            event.clip, event.clip_start = clip.path, round(clip.start - origin, 3)

    # Storing and telling

    def _tell(self, events: list[Event]) -> None:
        """Each is judged, stored and then told. On a full disk it is told all the same, and stored later."""
        engine = self._engine
        events = [*events, *self._news_of_the_disk()]
        self._ongoing = {event.id for event in engine.finder.memory.ongoing()}
        is_due = time.monotonic() - self._wholly_committed >= WHOLE_COMMITS
        has_other_rests = self._show_resting()
        if not (events or has_other_rests or is_due or engine.commit_is_due):
            return
        alerts = engine.shown(events)
        self._commit(alerts, whole=is_due)
        for event in alerts:
            self._metrics.events.labels(self.camera.name, event.what).inc()
            with suppress(OSError):  # the log may be on the full disk too
                self._on_event(event)
        if events or has_other_rests:
            self._housekeeper.wake()

    def _commit(self, alerts: list[Event], whole: bool = False) -> bool:
        def write_the_rest() -> None:
            if self._run.model != self._runner.info():
                self._store.save("run", self._run.model_copy(update={"model": self._runner.info()}))
            for courier in self._couriers:
                courier.note(alerts)

        is_stored = False
        self._wholly_committed = time.monotonic() if whole else self._wholly_committed
        try:
            self._engine.commit(whole, write_the_rest)
            is_stored = True
            self._publisher.write_events()
        except OSError as error:
            self._note_disk_error(error)
        for courier in self._couriers:
            courier.send(alerts, is_stored)
        return is_stored

    def _show_resting(self) -> bool:
        """Tell the receivers what rests there, if that has changed."""
        engine = self._engine
        engine.judge.refresh()
        rests = [event for event in engine.finder.memory.ongoing() if event.event in RESTS]
        earlier, self._resting = self._resting, ([event.id for event in rests], engine.judge.revision)
        if earlier == self._resting:
            return False
        events = engine.shown(rests)
        for courier in self._couriers:
            courier.receiver.set_resting(events)
        return True

    def _note_disk_error(self, error: OSError) -> None:
        self._disk_error = error

    def _news_of_the_disk(self) -> list[Event]:
        if self._disk_error and not self._disk_is_full:
            kind, message = "disk_full", f"nothing can be stored ({self._disk_error.strerror}); events are still sent"
        elif self._disk_is_full and self._has_room():
            kind, message = "disk_restored", "the disk has room again"
        else:
            return []
        self._disk_is_full, self._disk_error = kind == "disk_full", None
        self._metrics.disk_full.labels(self.camera.name).set(self._disk_is_full)
        return self._engine.record([self._engine.finder.announce(kind, message, self._now(), self._now())])

    def _has_room(self) -> bool:
        if time.monotonic() - self._disk_checked < DISK_CHECKS:
            return False
        self._disk_checked = time.monotonic()
        try:
            with TemporaryFile(dir=self.camera.out) as probe:
                probe.write(bytes(ROOM))
        except OSError:
            return False
        return self._commit([], whole=True)

    def _now(self) -> Mark:
        last = self._engine.camera.last
        return Mark(id=last.id if last else "start", time=self._stream.clock() - self._origin.timestamp())

    def _set_available(self, is_available: bool) -> None:
        self._metrics.up.labels(self.camera.name).set(is_available)
        if is_available != self._is_available:
            for courier in self._couriers:
                courier.receiver.set_available(is_available)
        self._is_available = is_available

    def _warn(self, message: str) -> None:
        self._say(f"warning: {message}")

    def _say(self, message: str) -> None:
        with suppress(OSError):
            self._log(f"{self.camera.name}: {message}")


def _can_go_on(progress: state.Progress, camera: state.Camera, options: CameraOptions) -> bool:
    """Whether the settled picture, and so what rests in it, still holds under other settings."""
    if not progress.observer or not camera.size or progress.observer.baseline or options.baseline:
        return False
    try:
        ignored_pixels(options.ignore, camera.size)
    except TabcapError:  # they may be for another stream of the camera
        return False
    return True
