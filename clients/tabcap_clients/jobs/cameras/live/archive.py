"""A live camera's folder: its rows and events, kept for so many days, and a report of the latest."""

import shutil
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime

from filelock import FileLock, Timeout

from tabcap import ModelInfo, SetupError
from tabcap_clients.jobs.cameras import checkpoint
from tabcap_clients.jobs.cameras.events import Event
from tabcap_clients.jobs.cameras.evidence import write_event_table
from tabcap_clients.jobs.cameras.live.config import LiveCamera
from tabcap_clients.jobs.cameras.live.log import Log
from tabcap_clients.jobs.cameras.outputs.report import camera_page
from tabcap_clients.jobs.cameras.samples import SampleRow
from tabcap_clients.jobs.cameras.scene.areas import Zones
from tabcap_clients.jobs.cameras.sources.listing import CLIPS, SNAPSHOTS
from tabcap_clients.jobs.run import WAY_OUT, Run
from tabcap_clients.reports.page import write_page
from tabcap_clients.reports.pictures import FOLDER, Pictures

FILES = ["events.csv", "events.jsonl", "results.jsonl"]
DAY = 86_400
REPORTED_ROWS, REPORTED_EVENTS = 8 * 2**20, 2 * 2**20  # bytes from the end of each file


class Archive:
    def __init__(self, camera: LiveCamera, model: ModelInfo, overwrite: bool) -> None:
        """Settings and the model may change from one start to the next, so neither is held against the folder."""
        self._camera, self._model, out = camera, model, camera.out
        out.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(out / ".tabcap.lock", blocking=False, thread_local=False)
        try:
            self._lock.acquire()
        except Timeout:
            raise SetupError(f"another tabcap job is writing to {out}; stop it, or choose another --out") from None
        present = [out / name for name in (*FILES, "report.html") if (out / name).exists()]
        if overwrite:
            for path in present:
                path.unlink()
            for folder in (checkpoint.FOLDER, FOLDER, CLIPS, SNAPSHOTS):
                shutil.rmtree(out / folder, ignore_errors=True)
        elif present and not ((out / "run.json").exists() and Run.read(out / "run.json").command == "watch"):
            self.close()
            raise SetupError(f"{out} holds results that `tabcap watch` did not write: {WAY_OUT}")
        shown = {"source": str(camera.address), "zones": camera.options.zones, "dwell": camera.options.dwell}
        Run.of("watch", model, camera.options.settings(), shown).write(out / "run.json")
        (out / checkpoint.FOLDER).mkdir(exist_ok=True)
        self.rows, self.events, self.pictures = Log(out / "results.jsonl"), Log(out / "events.jsonl"), Pictures(out)

    def close(self) -> None:
        self._lock.release()

    def prune(self, origin: datetime) -> None:
        oldest = time.time() - self._camera.keep * DAY
        self.rows.prune("time", oldest - origin.timestamp())
        self.events.prune("end", oldest - origin.timestamp())
        for folder in (FOLDER, CLIPS, SNAPSHOTS):
            for path in (self._camera.out / folder).glob("*"):
                with suppress(FileNotFoundError):
                    if path.stat().st_mtime < oldest and path.suffix != ".svg":
                        path.unlink()

    def report(self, origin: datetime, zones: Zones) -> None:
        camera, rows = self._camera, list(self.rows.tail(REPORTED_ROWS, SampleRow))
        first = min((row.before_time or 0 for row in rows), default=0)
        events = {one.id: one for one in self.events.tail(REPORTED_EVENTS, Event) if (one.end or 0) >= first}
        for event in events.values():
            if came := events.get(event.follows or ""):
                came.end, came.end_timestamp, came.ongoing = event.start, event.start_timestamp, False
        ordered = sorted(events.values(), key=lambda event: event.start or 0)
        facts = [("Camera", str(camera.address)), *camera.options.facts(zones.size, camera.options.every)]
        start = origin.astimezone(datetime.now().astimezone().tzinfo)
        page = camera_page(camera.name, rows, ordered, zones, facts, start, self.pictures)
        write_event_table(ordered, camera.out)
        write_page(page, Counter(row.status for row in rows), [], self._model, FILES, self.pictures)
