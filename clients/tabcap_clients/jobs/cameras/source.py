"""`tabcap camera`: recordings or stills, sample by sample, to events."""

import shutil
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path

import numpy as np

from tabcap import InputError, ModelInfo, ServiceError, SetupError
from tabcap_clients.jobs.cameras import release1
from tabcap_clients.jobs.cameras.checkpoint import Checkpoint
from tabcap_clients.jobs.cameras.events import Event, EventFinder, Rules, Stories
from tabcap_clients.jobs.cameras.evidence import cut_clip, draw_snapshot, write_events
from tabcap_clients.jobs.cameras.lines import read_lines
from tabcap_clients.jobs.cameras.options import CameraOptions
from tabcap_clients.jobs.cameras.outputs.report import camera_page
from tabcap_clients.jobs.cameras.samples import SampleRow, timestamp
from tabcap_clients.jobs.cameras.scene.areas import read_zones
from tabcap_clients.jobs.cameras.scene.detector import Layout
from tabcap_clients.jobs.cameras.scene.observer import Observer
from tabcap_clients.jobs.cameras.sources.footage import EVERY, Frame, clock
from tabcap_clients.jobs.cameras.sources.listing import CLIPS, SNAPSHOTS, FootageFile, list_footage
from tabcap_clients.jobs.cameras.sources.reader import Position, Reader
from tabcap_clients.jobs.job import Source, Workspace
from tabcap_clients.jobs.run import WAY_OUT
from tabcap_clients.reports.page import Page

CHECKPOINT_SECONDS = 5.0  # of work, which is the most that a job loses when it is stopped


class JobCheckpoint(Checkpoint):
    position: Position
    start: datetime | None = None
    """As the operator gave it."""
    last_row: str | None = None
    failures: list[tuple[str | None, SampleRow]] = []
    """Each with the id of the good row before it. The journal drops them, and their footage is not read again."""
    inherited: list[Event] = []
    """The events of release 1's rows."""


class CameraSource(Source[SampleRow]):
    command, view = "camera", "cameras"
    files = ("events.csv", "events.jsonl")

    def __init__(
        self,
        paths: Sequence[Path],
        model: ModelInfo,
        options: CameraOptions | None = None,
        *,
        start: datetime | None = None,
        fps: float | None = None,
        concurrency: int = 1,
    ) -> None:
        self._options = options = options or CameraOptions()
        self._paths, self._model, self._start, self._fps, self._concurrency = paths, model, start, fps, concurrency
        listing = list_footage(paths, [*options.masks, *filter(None, [options.baseline])], fps)
        self._files, self.warnings = listing.files, listing.warnings
        self._every = EVERY if options.every is None and not listing.are_stills else options.every
        self._reader = self._new_reader()
        self.warnings += islice((one for file in self._files for one in file.warnings), 1)
        if not self._reader.position.timed and self._every:
            self.warnings.append("the stills carry no times, so --every is not applied; give their rate with --fps")
        self.settings = {"every": self._every, "fps": fps, **options.settings()}
        self.output_settings = {"source": [str(path.resolve()) for path in paths], "zones": options.zones}
        self.output_settings |= {"dwell": options.dwell, "name": options.name, "start": start and start.isoformat()}
        self._events: list[Event] = []
        self._finder: EventFinder | None = None
        self._pending: dict[str, tuple[JobCheckpoint, dict[str, np.ndarray] | None]] = {}

    def prepare(self, earlier: Path | None) -> None:
        """Whatever would stop the job is found here, before it touches the output folder."""
        found = self._earlier_checkpoint(earlier) if earlier else None
        self._start = self._start or (found.start if found else None)
        if not (earlier and found and self._reader.resume(found.position, earlier)):
            found = None
        self.warnings += self._reader.warnings
        self._reader.warnings = self.warnings
        self._arrays = found.arrays(earlier) if earlier and found and found.memory else None
        self._resumed = found or JobCheckpoint(size=self._first_size(), position=self._reader.position)
        size = self._resumed.size
        self._layout = Layout(size, self._options.tiles, self._options.ignore, self._model)
        self._zones = read_zones(self._options.zones, size)
        self._baseline = self._options.read_baseline(size, self.warnings, self._reader.stretch)
        self.total = self._reader.samples()
        if earlier and found and self.total:
            with (earlier / "results.jsonl").open("rb") as lines:
                self.total += sum(1 for _ in lines)

    def tasks(self, workspace: Workspace[SampleRow]) -> Iterator[SampleRow]:
        """Each sample depends on those before it, so they are answered here, in turn."""
        journal, resumed, position = workspace.answers, self._resumed, self._reader.position
        observer = Observer(workspace.captioner, self._layout, workspace.pictures, self._concurrency)
        if resumed.memory and self._arrays:
            observer.restore(resumed.memory, self._arrays)
        elif resumed.last_row is None:
            for folder in (CLIPS, SNAPSHOTS):
                shutil.rmtree(workspace.store.folder / folder, ignore_errors=True)
        self._last_row, self._failures = resumed.last_row, list(resumed.failures)
        if self._reader.unread:  # what failed after the last good sample is tried again
            self._failures = [
                one for one in self._failures if position.time is not None and one[1].clock <= position.time
            ]
        if not resumed.memory:
            self._checkpoint(observer)[0].store(workspace.store.folder, None)

        failures, taken = defaultdict(list), set()
        for after, failure in self._failures:
            failures[after].append(failure)
        yield from map(self._stamped, failures[None])
        for id in journal.ids() if resumed.last_row else ():
            taken.add(id)
            yield from map(self._stamped, filter(None, [journal.get(id), *failures[id]]))
            if id == resumed.last_row:
                break

        if not observer.background and resumed.last_row and (pixels := self._last_frame()) is not None:
            observer.begin(pixels, resumed.last_row, position.time or 0)
        saved = time.monotonic()
        for frame in self._reader.frames(taken):
            if row := self._answer(frame, observer):
                if row.status != "error" and time.monotonic() - saved > CHECKPOINT_SECONDS:
                    self._pending[row.id], saved = self._checkpoint(observer), time.monotonic()
                yield row
        self._final = self._checkpoint(observer)

    def events(self, row: SampleRow | None, workspace: Workspace[SampleRow]) -> list[Event]:
        found = []
        if self._finder is None:
            rules = Rules(self._camera, self._zones, self._options.dwell, workspace.only, self._origin)
            self._finder = EventFinder(rules, Stories(numbered=len(self._resumed.inherited)))
            for event in filter(rules.keeps, self._resumed.inherited):
                zones = self._zones.along(event.box, event.box) if event.box else []
                found.append(event.model_copy(update={"camera": rules.camera, "zones": zones}))
                found[-1].stamp(rules.start)
        # A checkpoint is stored only now that its row is in the journal.
        checkpoint, arrays = self._pending.pop(row.id, (None, None)) if row else self._final
        if checkpoint:
            checkpoint.store(workspace.store.folder, arrays)
        found += self._finder.finish() if row is None else [] if row.key else self._finder.add(row)
        self._events += found
        return found

    def conclude(self, workspace: Workspace[SampleRow]) -> Page:
        out, recordings = workspace.store.folder, self._reader.position.recordings
        for event in self._events:
            event.picture = draw_snapshot(event, out, self._layout.size)
            event.clip = cut_clip(event, recordings, out, self._fps)
        events = sorted(self._events, key=lambda event: event.start or 0)
        write_events(events, out)
        gaps = [f"from {clock(one.start or 0)} to {clock(one.end or 0)}" for one in events if one.kind == "gap"]
        if gaps:
            more = f" and {len(gaps) - 3:,} more times" if len(gaps) > 3 else ""
            self.warnings.append(f"the footage has no pictures {', '.join(gaps[:3])}{more}")
        facts = [("Recordings", f"{len(recordings):,}")] * (len(recordings) > 1)
        facts += self._options.facts(self._layout.size, self._every)
        subject = self._paths[0].resolve().name if len(self._paths) == 1 and not self._options.name else self._camera
        return camera_page(subject, workspace.answers, events, self._zones, facts, self._origin, workspace.pictures)

    @property
    def _origin(self) -> datetime | None:
        return (self._start or self._reader.position.origin) if self._reader.position.timed else None

    @property
    def _camera(self) -> str:
        path, position = self._paths[0].resolve(), self._reader.position
        if self._options.name or (position.origin and position.series.isalnum() and not position.series.isupper()):
            return self._options.name or position.series
        return (
            path.name if path.is_dir() else path.parent.name if position.origin and not position.series else path.stem
        )

    def _new_reader(self) -> Reader:
        return Reader(self._files, self._every, self._fps, lone=len(self._paths) == 1 and self._paths[0].is_file())

    def _first_size(self) -> tuple[int, int]:
        frames, size, number = self._new_reader().frames(), None, 0
        for number, frame in enumerate(frames, 1):
            if size is None and isinstance(frame.pixels, np.ndarray):
                size = frame.pixels.shape[1], frame.pixels.shape[0]
            if size and number > 1:
                break
        if size is None:
            raise SetupError(f"{self._paths[0]} has no picture that can be decoded")
        if number == 1 and not self._options.baseline:
            raise SetupError(
                f"{self._paths[0]} gives one sample, and a comparison needs two: lower --every, or give a --baseline"
            )
        return size

    def _earlier_checkpoint(self, out: Path) -> JobCheckpoint | None:
        """None if there is nothing to carry on from."""
        path = out / "results.jsonl"
        first = next((row for row in read_lines(path, SampleRow) if row.status != "error"), None)
        if first is None or not release1.is_camera_job(out):
            return None
        checkpoint = JobCheckpoint.find(out)
        if checkpoint and any(row.id == checkpoint.last_row for row in read_lines(path, SampleRow)):
            return checkpoint
        if checkpoint and (not checkpoint.last_row or checkpoint.position.first == str(self._files[0].path)):
            return None
        if checkpoint or not first.key:  # only release 1 gave a camera's rows a key
            raise SetupError(
                f"{out} has lost a part of its results or of its state, and cannot be carried on: {WAY_OUT}"
            )
        rows: list[SampleRow] = []
        failures: list[tuple[str | None, SampleRow]] = []
        for row in read_lines(path, SampleRow):
            row.position = None if row.time is not None else len(rows) + len(failures) + 1
            if row.status == "error":
                failures.append((rows[-1].id if rows else None, row))
            else:
                rows.append(row)
        return JobCheckpoint(
            size=first.size or self._first_size(),
            position=release1.position_after(rows, self._files, self._reader.position, out),
            start=release1.given_start(out),
            last_row=rows[-1].id,
            failures=failures,
            inherited=release1.events_of(rows, out),
        )

    def _last_frame(self) -> np.ndarray | None:
        """The frame of release 1's last row, since that release kept no settled picture."""
        position = self._reader.position
        file: FootageFile | None = next((one for one in self._files if str(one.path) == position.file), None)
        return file.picture(position.time or 0, self._every, self._reader.stretch) if file else None

    def _answer(self, frame: Frame, observer: Observer) -> SampleRow | None:
        try:
            if isinstance(frame.pixels, InputError):
                raise frame.pixels
            if not observer.background:
                if self._baseline is None or not self._options.baseline:
                    observer.begin(frame.pixels, frame.id, frame.time)
                    return None
                observer.begin(self._baseline, self._options.baseline.name, frame.time, is_baseline=True)
            row = observer.observe(frame, frame.pixels)
        except InputError as error:
            row = SampleRow(id=frame.id, time=frame.time).failed(error)
            if frame.until:
                row.until = frame.until
        except ServiceError as error:
            raise ServiceError(
                f"stopped at {frame.id}, which got no answer ({error.message}). "
                "The results so far are kept: run the same command again to carry on",
                error.code,
            ) from error
        if not self._reader.position.timed:
            row.position, row.time, row.before_time = row.time, None, None
        if row.status == "error":
            self._failures.append((self._last_row, row))
        else:
            self._last_row = row.id
        return self._stamped(row)

    def _stamped(self, row: SampleRow) -> SampleRow:
        stamp = timestamp(self._origin, row.time)
        return row if stamp == row.timestamp else row.model_copy(update={"timestamp": stamp})

    def _checkpoint(self, observer: Observer) -> tuple[JobCheckpoint, dict[str, np.ndarray] | None]:
        fields = {
            "position": self._reader.position.model_copy(deep=True),
            "memory": observer.background and observer.memory.model_copy(deep=True),
            "start": self._start,
            "last_row": self._last_row,
            "failures": list(self._failures),
        }
        return self._resumed.model_copy(update=fields), observer.background.arrays() if observer.background else None
