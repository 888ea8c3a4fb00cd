"""`tabcap camera`: feeds recordings or stills to the engine, from where an earlier job stopped."""

import shutil
import zlib
from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from itertools import islice
from pathlib import Path

import numpy as np

from tabcap import InputError, ServiceError, SetupError
from tabcap_clients.jobs.answers import Answers
from tabcap_clients.jobs.cameras import adoption, records, state
from tabcap_clients.jobs.cameras.engine import Engine
from tabcap_clients.jobs.cameras.events import DEPARTURES, Event
from tabcap_clients.jobs.cameras.evidence import clip_period
from tabcap_clients.jobs.cameras.finder import FinderMemory
from tabcap_clients.jobs.cameras.ids import EventIds
from tabcap_clients.jobs.cameras.options import CameraOptions
from tabcap_clients.jobs.cameras.samples import SampleRow
from tabcap_clients.jobs.cameras.scene.areas import ignored_pixels, read_zones
from tabcap_clients.jobs.cameras.sources.clock import timestamp
from tabcap_clients.jobs.cameras.sources.footage import EVERY, Frame, clock
from tabcap_clients.jobs.cameras.sources.listing import CLIPS, NO_TIMES, SNAPSHOTS, list_footage
from tabcap_clients.jobs.cameras.sources.reader import Reader
from tabcap_clients.jobs.folder import open_folder, stored_run
from tabcap_clients.jobs.job import Source, Task, Workspace
from tabcap_clients.jobs.rows import digest
from tabcap_clients.jobs.store import Store

FOOTAGE = "kept footage "  # and the number of a reading: a checksum of its first picture


class CameraSource(Source[SampleRow]):
    command, view = "camera", "cameras"

    def __init__(
        self,
        paths: Sequence[Path],
        options: CameraOptions | None = None,
        *,
        start: datetime | None = None,
        fps: float | None = None,
        zone: tzinfo | None = None,
        concurrency: int = 1,
    ) -> None:
        self._options = options = options or CameraOptions()
        self._paths, self._start, self._fps, self._concurrency = paths, start, fps, concurrency
        listing = list_footage(paths, [*options.masks, *filter(None, [options.baseline])], fps, zone)
        self._files, self.warnings = listing.files, listing.warnings
        self._every = EVERY if options.every is None and not listing.are_stills else options.every
        self._reader = self._new_reader()
        self.total = self._reader.samples()
        self.warnings += islice((warning for file in self._files for warning in file.warnings), 1)
        if not self._reader.position.timed and self._every:
            self.warnings.append("the stills carry no times, so --every is not applied; give their rate with --fps")
        self.settings = {"every": self._every, "fps": fps, "time zone": zone and str(zone), **options.settings()}
        self.output_settings = {"source": [str(path.resolve()) for path in paths], "zones": options.zones}
        self.output_settings |= {"dwell": options.dwell, "name": options.name, "start": start and start.isoformat()}
        self._camera, self._progress = state.Camera(), state.Progress()
        self._has_looked = self._is_resumed = False
        self._news: dict[str | None, list[Event]] = {}

    def prepare(self, earlier: Path | None) -> None:
        """Whatever would stop the job is found here, before it touches the output folder."""
        run = earlier and stored_run(earlier)
        if earlier and run and run.command == self.command:
            with open_folder(earlier) as store:
                self._take_up(store)
        size = self._camera.size = self._camera.size or self._first_size()
        read_zones(self._options.zones, size)
        ignored_pixels(self._options.ignore, size)
        self._baseline = self._options.read_baseline(size, self.warnings, self._reader.stretch)

    def tasks(self, workspace: Workspace[SampleRow]) -> Iterator[SampleRow | Task[SampleRow]]:
        """Each sample depends on those before it, so they are answered here, in turn."""
        if not self._has_looked:  # a folder whose run.json was emptied is converted only as it is claimed
            self._take_up(workspace.store)
        engine = self._open_engine(workspace)
        taken = set(workspace.answers.ids())
        yield from self._told_again(engine, workspace)
        if not engine.observer and (last := engine.camera.last) and (pixels := self._frame_at(last.time)) is not None:
            engine.begin(Frame(last.id, last.time, pixels), pixels, self._baseline)
        for frame in self._reader.frames(taken):
            row = self._answer(frame, engine)
            self._reader.sooner = engine.sooner
            if row and row.status != "error" and engine.commit_is_due:
                engine.commit()
            if row:
                yield Task(row)
        self._news[None] = engine.shown(engine.record(engine.finder.finish(engine.camera.last)))
        engine.camera.recordings = len(self._reader.position.recordings)
        engine.commit()

    def events(self, row: SampleRow | None, workspace: Workspace[SampleRow]) -> list[Event]:
        return self._news.pop(row.id if row else None, [])

    def conclude(self, workspace: Workspace[SampleRow]) -> None:
        gaps = []
        for finding in (finding for finding in workspace.findings if not finding.added):
            event = records.event_of(finding)
            if event.kind == "gap":
                gaps.append(f"from {clock(event.start or 0)} to {clock(event.end or 0)}")
            if self._cut_clip(event, workspace.store.folder):
                workspace.findings.put(records.amended(finding, event))
        if gaps:
            more = f" and {len(gaps) - 3:,} more times" if len(gaps) > 3 else ""
            self.warnings.append(f"the footage has no pictures {', '.join(gaps[:3])}{more}")
        if not self._camera.origin and not self._start:
            self.warnings.append(NO_TIMES)

    def _take_up(self, store: Store) -> None:
        """Carry on from what the store holds, unless the footage has changed and can all be read again."""
        self._has_looked = True
        camera, progress = state.load_camera(store), store.load(state.PROGRESS, state.Progress)
        if not progress or not camera.last or not len(Answers(store, SampleRow)):
            return
        self._start = self._start or progress.start
        position = progress.position or adoption.position_after(store, progress, self._files, self._reader.position)
        if self._reader.resume(position, store.folder):
            self._camera, self._progress, self._is_resumed = camera, progress, True

    def _open_engine(self, workspace: Workspace[SampleRow]) -> Engine:
        store, camera, progress, position = workspace.store, self._camera, self._progress, self._reader.position
        self.warnings += self._reader.warnings
        self._reader.warnings = self.warnings
        camera.origin = (self._start or position.origin) if position.timed else None
        camera.is_timed, camera.name = position.timed, self._camera_name()
        camera.subject = (
            self._paths[0].resolve().name if len(self._paths) == 1 and not self._options.name else camera.name
        )
        progress.position, progress.start, progress.finder = position, self._start, FinderMemory()
        if self._is_resumed:
            workspace.answers.keep(self._rows_to_keep(workspace.answers))
        else:
            self._begin_afresh(workspace)
        store.save(state.CAMERA, camera)

        def footage(reading: int) -> bytes | None:
            return store.read(f"{FOOTAGE}{reading}")

        # A converted folder does not say what it was read from.
        readings = {one for one in range(progress.reading + 1) if footage(one) in (None, footage(progress.reading))}
        earlier = (one for one in workspace.findings.ever() if one.record.get(records.READING) in readings)
        ids = EventIds(workspace.findings, progress.reading, earlier)
        return Engine(store, workspace.captioner, self._options, camera, progress, ids, self._concurrency)

    def _begin_afresh(self, workspace: Workspace[SampleRow]) -> None:
        store = workspace.store
        with store.transaction(durable=True):
            workspace.answers.keep([])
            workspace.findings.replace([])
            self._progress.reading = store.count("reading")
            store.save(state.PROGRESS, self._progress)
            store.write(f"{FOOTAGE}{self._progress.reading}", self._checksum)
        for folder in (CLIPS, SNAPSHOTS):
            shutil.rmtree(store.folder / folder, ignore_errors=True)

    def _rows_to_keep(self, answers: Answers[SampleRow]) -> list[str]:
        """What failed after the last good sample is tried again, if there is anything left to read."""
        ids, last = answers.ids(), self._camera.last
        return ids[: ids.index(last.id) + 1] if self._reader.unread and last and last.id in ids else ids

    def _told_again(self, engine: Engine, workspace: Workspace[SampleRow]) -> Iterator[SampleRow]:
        """The stored rows. Their events are found anew, since the dwell, the zones or the start may have changed."""
        untold = {finding.id for finding in workspace.findings if not finding.added}
        untold -= adoption.keep_untracked_events(workspace.findings, engine.camera, engine.finder.rules.zones)
        for row in workspace.answers:
            if (stamp := timestamp(engine.camera.origin, row.time)) != row.timestamp:
                row.timestamp = stamp
                workspace.answers.put(row)
            if events := [] if adoption.is_untracked(row) else engine.record(engine.finder.add(row)):
                self._news[row.id] = engine.shown(events)
                untold -= {event.id for event in events}
            if engine.commit_is_due:
                engine.commit(whole=False)
            yield row
        with workspace.store.transaction(durable=True):
            engine.commit()
            for id in untold:
                workspace.findings.retire(id)

    def _answer(self, frame: Frame, engine: Engine) -> SampleRow | None:
        if isinstance(frame.pixels, InputError):
            return engine.fail(frame, frame.pixels)
        if not engine.observer:
            engine.begin(frame, frame.pixels, self._baseline)
            if self._baseline is None and frame.gap_from is None:
                return None
        try:
            row, events = engine.look(frame, frame.pixels)
        except InputError as error:
            return engine.fail(frame, error)
        except ServiceError as error:
            raise ServiceError(
                f"stopped at {frame.id}, which got no answer ({error.message}). "
                "The results so far are kept: run the same command again to carry on",
                error.code,
            ) from error
        if events:
            self._news[row.id] = engine.shown(events)
        return row

    def _cut_clip(self, event: Event, out: Path) -> bool:
        """A clip outlives its recording, and is then also that of whatever the same thing is next said to have done."""
        period, recordings = clip_period(event), self._reader.position.recordings
        if not period or not recordings:
            return False
        from tabcap_clients.jobs.cameras.outputs.clips import cut_recording  # stills must work without PyAV

        start, end = max(0, period[0]), min(period[1], max(recording.end for recording in recordings))
        subject = digest(event.things[0], event.event in DEPARTURES) if event.things else digest(event.first)
        clip = cut_recording(recordings, start, end, out, f"{subject}-{round(start)}-{round(end)}", self._fps)
        for path in [] if clip else sorted((out / CLIPS).glob(f"{subject}-*"))[-1:]:
            clip = cut_recording([], start, end, out, path.stem, self._fps)
        if clip:
            event.clip, event.clip_start = clip.path, clip.start
        return clip is not None

    def _camera_name(self) -> str:
        path, position = self._paths[0].resolve(), self._reader.position
        if self._options.name:
            return self._options.name
        if position.origin and position.series.isalnum() and not position.series.isupper():
            return position.series
        if path.is_dir():
            return path.name
        return path.parent.name if position.origin and not position.series else path.stem

    def _new_reader(self) -> Reader:
        return Reader(self._files, self._every, self._fps, lone=len(self._paths) == 1 and self._paths[0].is_file())

    def _first_size(self) -> tuple[int, int]:
        first, count = None, 0
        for count, frame in enumerate(self._new_reader().frames(), 1):
            if first is None and isinstance(frame.pixels, np.ndarray):
                first = frame.pixels
            if first is not None and count > 1:
                break
        if first is None:
            raise SetupError(f"{self._paths[0]} has no picture that can be decoded")
        if count == 1 and not self._options.baseline:
            raise SetupError(
                f"{self._paths[0]} gives one sample, and a comparison needs two: lower --every, or give a --baseline"
            )
        self._checksum = b"%d" % zlib.crc32(first.tobytes())
        return first.shape[1], first.shape[0]

    def _frame_at(self, time: float) -> np.ndarray | None:
        """In the file that was read last, for a converted folder that has no settled picture."""
        position = self._reader.position
        file = next((file for file in self._files if str(file.path) == position.file), None)
        offset = position.recordings[-1].offset if position.recordings else 0
        return file.picture(time - offset, self._every, self._reader.stretch) if file else None
