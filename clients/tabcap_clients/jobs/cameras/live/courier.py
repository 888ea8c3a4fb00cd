"""What is delivered when. Each receiver has a thread and a stored queue, so a dead one stalls and misses nothing."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

from tabcap_clients.jobs.cameras.events import Event
from tabcap_clients.jobs.cameras.live.metrics import WatchMetrics
from tabcap_clients.jobs.cameras.outputs.receivers import NotDelivered, Receiver
from tabcap_clients.jobs.cameras.records import Showing
from tabcap_clients.jobs.findings import Findings
from tabcap_clients.jobs.judging import Judge
from tabcap_clients.jobs.store import Store

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 8.0  # seconds between attempts
REFUSALS = 5  # of one event as such, after which it no longer holds up the next
LONGEST_REFUSED_PAUSE = 3600.0
LAST_TRY = 2.0  # seconds, when the camera is closed


@dataclass
class _Parcel:
    id: str
    event: Event | None = None
    """Only while the store does not have it."""
    refusals: int = 0
    due: float = 0


class Courier:
    """Brings one receiver the events in order. A receiver that is new gets those from now on."""

    def __init__(
        self, receiver: Receiver, store: Store, camera: str, metrics: WatchMetrics, say: Callable[[str], None]
    ) -> None:
        self.receiver, self._store, self._camera, self._say = receiver, store, camera, say
        self._name = f"the {receiver.kind} receiver at {receiver.address}"
        self._judge = Judge(store)
        owed = store.execute("SELECT id FROM deliveries WHERE receiver = ? ORDER BY rowid", receiver.kind)
        self._waiting = {id: _Parcel(id) for (id,) in owed}
        self._taken: list[str] = []
        self._news, self._is_closed = threading.Condition(), False
        metrics.backlog.labels(camera, receiver.kind).set_function(lambda: len(self._waiting))
        self._failures = metrics.refusals.labels(camera, receiver.kind)
        self._thread = threading.Thread(target=self._run, name=f"tabcap-{receiver.kind}", daemon=True)
        self._thread.start()

    def note(self, new: list[Event]) -> None:
        """Within the transaction that stores these events, and any that had to be sent without being stored."""
        with self._news:
            unstored = [parcel.id for parcel in self._waiting.values() if parcel.event]
        for id in (*unstored, *(event.id for event in new)):
            self._store.execute("INSERT OR IGNORE INTO deliveries VALUES (?, ?)", self.receiver.kind, id)

    def send(self, new: list[Event], are_stored: bool) -> None:
        with self._news:
            for event in new:
                self._waiting[event.id] = _Parcel(event.id, event)
            for parcel in self._waiting.values() if are_stored else ():
                parcel.event = None
            self._news.notify()

    def close(self) -> None:
        """What is still to be sent gets one more try, and else waits for the next start."""
        with self._news:
            self._is_closed = True
            self._news.notify()
        self._thread.join(LAST_TRY)
        self.receiver.close()

    def _run(self) -> None:
        pause = 0.0
        while parcel := self._next(pause):
            try:
                self._deliver(parcel)
            except (NotDelivered, OSError) as failure:
                if self._is_closed:
                    return
                pause = self._pause_after(parcel, failure, pause)
            else:
                if pause:
                    self._say(f"{self._name} takes events again")
                pause = 0
                self._strike_off(parcel)

    def _next(self, pause: float) -> _Parcel | None:
        with self._news:
            self._news.wait_for(lambda: self._is_closed, pause)
            while True:
                now = time.monotonic()
                parcel = next((one for one in self._waiting.values() if one.due <= now), None)
                if parcel or self._is_closed:
                    return parcel
                self._news.wait(min((one.due - now for one in self._waiting.values()), default=None))

    def _deliver(self, parcel: _Parcel) -> None:
        """Unless a verdict has set it aside while it waited."""
        event = parcel.event
        if not event and (finding := Findings(self._store).get(parcel.id)):
            self._judge.refresh()
            event = Showing(self._store, self._judge).event(finding, as_told=True)
        if event:
            key = f"{quote(self._camera)}/{event.id}@{event.start_timestamp}"
            self.receiver.send(event, key, self._store.folder / event.picture if event.picture else None)

    def _pause_after(self, parcel: _Parcel, failure: Exception, pause: float) -> float:
        self._failures.inc()
        parcel.refusals += isinstance(failure, NotDelivered) and failure.refused
        if parcel.refusals == REFUSALS and not parcel.due:
            self._say(f"warning: {self._name} refuses {parcel.id} ({failure}); it is offered again from time to time")
        if parcel.refusals >= REFUSALS:
            doublings = min(parcel.refusals - REFUSALS, 16)
            parcel.due = time.monotonic() + min(LONGEST_PAUSE * 2**doublings, LONGEST_REFUSED_PAUSE)
            return 0
        if not pause:
            self._say(f"warning: {self._name} takes no events ({failure}); they are kept for it")
        return min(max(FIRST_PAUSE, 2 * pause), LONGEST_PAUSE)

    def _strike_off(self, parcel: _Parcel) -> None:
        with self._news:
            del self._waiting[parcel.id]
        self._taken.append(parcel.id)
        # On a full disk this waits for the next delivery. Sending twice is better than not sending.
        with suppress(OSError):
            with self._store.transaction():
                for id in self._taken:
                    self._store.execute("DELETE FROM deliveries WHERE receiver = ? AND id = ?", self.receiver.kind, id)
            self._taken.clear()
