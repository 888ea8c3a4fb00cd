"""Keeping house in a live camera's folder: what is older than `--keep` goes, and the files follow the store."""

import math
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from tabcap_clients.jobs.cameras.live.growing import PRUNINGS
from tabcap_clients.jobs.cameras.publisher import WatchPublisher
from tabcap_clients.jobs.cameras.sources.clock import DAY
from tabcap_clients.jobs.cameras.sources.listing import CLIPS, SNAPSHOTS
from tabcap_clients.jobs.cameras.state import load_camera
from tabcap_clients.jobs.findings import Finding
from tabcap_clients.jobs.rows import from_json
from tabcap_clients.jobs.store import Store
from tabcap_clients.reports.pictures import FOLDER

PRUNINGS_IN_KEEP = 50  # each writes results.jsonl afresh
REPORT_SHARE = 0.02  # of the time, at most, goes into writing the report
LONGEST_PAUSE = 300.0


class Housekeeper:
    def __init__(
        self,
        store: Store,
        keep: float,
        ongoing: Callable[[], set[str]],
        on_warning: Callable[[str], None],
        on_disk_error: Callable[[OSError], None],
    ) -> None:
        """`keep` is in days, and `ongoing` gives the ids of the events that are not over."""
        self._store, self._keep, self._ongoing = store, keep * DAY, ongoing
        self._on_warning, self._on_disk_error = on_warning, on_disk_error
        self._pruned = -math.inf
        self._is_behind, self._closed = threading.Event(), threading.Event()

    def start(self, receivers: Collection[str]) -> None:
        """`receivers` are the kinds that the camera has now."""
        self._thread = threading.Thread(target=self._run, args=[receivers], name="tabcap-archive", daemon=True)
        self._is_behind.set()
        self._thread.start()

    def wake(self) -> None:
        """The report is out of date."""
        self._is_behind.set()

    def close(self) -> None:
        self._is_behind.set()
        self._closed.set()
        self._thread.join()

    def _run(self, receivers: Collection[str]) -> None:
        publisher, reports_from, is_last = WatchPublisher(self._store), 0.0, False
        while not is_last:
            is_last, began = self._closed.wait(1), time.monotonic()
            try:
                if began - self._pruned > self._keep / PRUNINGS_IN_KEEP:
                    if prune(self._store, time.time() - self._keep, self._ongoing(), receivers):
                        self._is_behind.set()
                    self._pruned = began
                publisher.write_results()
                if self._is_behind.is_set() and (is_last or began >= reports_from):
                    self._is_behind.clear()
                    publisher = WatchPublisher(self._store)  # the model may be another by now
                    for warning in publisher.publish().warnings:
                        self._on_warning(warning)
                    reports_from = began + min(LONGEST_PAUSE, (time.monotonic() - began) / REPORT_SHARE)
            except OSError as error:
                self._is_behind.set()
                self._on_disk_error(error)
                self._closed.wait(4)


def prune(store: Store, oldest: float, ongoing: set[str], receivers: Collection[str]) -> bool:
    """Delete what is from before that time of day, but for events that go on or that these receivers are owed."""
    origin = load_camera(store).origin
    before = oldest - origin.timestamp() if origin else -math.inf
    owed = {id for kind, id in store.execute("SELECT receiver, id FROM deliveries") if kind in receivers}
    spared = ongoing | owed
    old = "end < ? OR NOT current"
    expired = [id for id in store.scan("findings", "id", old, [before]) if id not in spared]
    in_use = set()
    for id in spared:
        for (text,) in store.execute("SELECT finding FROM findings WHERE id = ?", id):
            record = from_json(text, Finding).record
            in_use |= {record["picture"], record["clip"], *(frame["picture"] for frame in record["frames"])}
    # The files go first, since on a full disk the store needs room even to delete.
    for folder in (FOLDER, CLIPS, SNAPSHOTS):
        for path in (store.folder / folder).glob("*"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < oldest and path.suffix != ".svg" and f"{folder}/{path.name}" not in in_use:
                    path.unlink()
    # The last row stays, since SQLite would give its place to the next.
    old_rows = "FROM answers WHERE time < ? AND place < (SELECT max(place) FROM answers)"
    if not expired and not store.execute(f"SELECT 1 {old_rows} LIMIT 1", before):
        return False
    with store.transaction():
        store.execute(f"DELETE {old_rows}", before)
        for id in expired:
            store.execute("DELETE FROM findings WHERE id = ?", id)
        store.execute("DELETE FROM deliveries WHERE id NOT IN (SELECT id FROM findings)")
        store.count(PRUNINGS)
    return True
