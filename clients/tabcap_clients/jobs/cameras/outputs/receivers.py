"""Sending events on. events.jsonl is the queue, and each receiver has a thread and a stored place in it, so a dead one
stalls nothing and misses nothing."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

import requests
from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion

from tabcap.documents import Document
from tabcap_clients.jobs.cameras.events import Event
from tabcap_clients.jobs.cameras.lines import parse_lines, read_lines
from tabcap_clients.jobs.cameras.live.addresses import Address
from tabcap_clients.jobs.cameras.live.log import Log
from tabcap_clients.jobs.cameras.live.metrics import WatchMetrics

TIMEOUT = 10.0
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 8.0
REFUSALS = 5  # of one event as such, after which it no longer holds up the next


class NotDelivered(Exception):
    def __init__(self, cause: str, refused: bool = False) -> None:
        super().__init__(cause)
        self.refused = refused


class Receiver(Protocol):
    kind: str
    address: Address

    def send(self, line: bytes, key: str) -> None:
        """Return once it has the event, or raise `NotDelivered`."""

    def set_available(self, available: bool) -> None: ...

    def close(self) -> None: ...


class Webhook:
    kind = "webhook"

    def __init__(self, address: Address) -> None:
        self.address = address

    def send(self, line: bytes, key: str) -> None:
        headers = {"Content-Type": "application/json", "Idempotency-Key": key}
        try:
            # A redirect would turn the POST into a GET, and the event would be lost with a 200.
            with requests.post(
                self.address.url, line, headers=headers, timeout=TIMEOUT, allow_redirects=False, stream=True
            ) as response:
                status = response.status_code
        except requests.RequestException as error:  # its message quotes the address
            raise NotDelivered(
                "it does not answer" if isinstance(error, requests.Timeout) else "no connection"
            ) from None
        if status >= 300:
            raise NotDelivered(f"it answers {status}", refused=status in (400, 409, 413, 415, 422))

    def set_available(self, available: bool) -> None:
        pass

    def close(self) -> None:
        pass


class Broker:
    """A connection for each camera, since each needs a last will of its own."""

    kind = "mqtt"

    def __init__(self, address: Address, camera: str) -> None:
        self.address, self._topic = address, f"tabcap/{camera}"
        self._state: str | None = None
        self._announced: mqtt.MQTTMessageInfo | None = None
        self._in_flight: tuple[str, mqtt.MQTTMessageInfo] | None = None
        self._cause, self._connected = "no connection", threading.Event()
        self._client = client = mqtt.Client(CallbackAPIVersion.VERSION2)
        if address.user:
            client.username_pw_set(address.user, address.password)
        if address.scheme == "mqtts":
            client.tls_set()
        client.will_set(f"{self._topic}/available", "offline", qos=1, retain=True)
        client.on_connect, client.on_disconnect = self._on_connect, lambda *_: self._connected.clear()
        client.reconnect_delay_set(1, int(LONGEST_PAUSE))
        client.connect_async(address.host, address.port or (8883 if address.scheme == "mqtts" else 1883), keepalive=20)
        client.loop_start()

    def send(self, line: bytes, key: str) -> None:
        if not self._connected.wait(TIMEOUT / 5):
            raise NotDelivered(self._cause)
        # The client itself sends a message again until it is acknowledged, so it is handed over only once.
        if not self._in_flight or self._in_flight[0] != key:
            self._in_flight = key, self._client.publish(f"{self._topic}/events", line, qos=1)
        message = self._in_flight[1]
        message.rc = mqtt.MQTT_ERR_SUCCESS  # it stays queued even if the connection fell just now
        message.wait_for_publish(TIMEOUT)
        if not message.is_published():
            raise NotDelivered("it does not answer")

    def set_available(self, available: bool) -> None:
        self._state = "online" if available else "offline"
        self._announce()

    def close(self) -> None:
        if self._announced:
            with suppress(RuntimeError):
                self._announced.wait_for_publish(2)
        self._client.disconnect()

    def _announce(self) -> None:
        if self._state and self._connected.is_set():
            self._announced = self._client.publish(f"{self._topic}/available", self._state, qos=1, retain=True)

    def _on_connect(self, client: mqtt.Client, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        self._cause = str(reason).lower() if reason.is_failure else "no connection"
        if not reason.is_failure:
            self._connected.set()
            self._announce()


class Cursor(Document):
    delivered: int
    """The number of the last event that the receiver took."""


class Courier:
    """Brings one receiver the events in order. A receiver that is new gets those from now on."""

    def __init__(
        self,
        receiver: Receiver,
        events: Log,
        state: Path,
        latest: int,
        camera: str,
        metrics: WatchMetrics,
        say: Callable[[str], None],
    ) -> None:
        self.receiver, self._events, self._say, self._camera = receiver, events, say, quote(camera)
        self._path = state / f"{receiver.kind}.json"
        if not self._path.exists():
            Cursor(delivered=latest).write(self._path)
        self._delivered = Cursor.read(self._path).delivered
        self._backlog = metrics.backlog.labels(camera, receiver.kind)
        self._failures = metrics.refusals.labels(camera, receiver.kind)
        self._news, self._closed = threading.Event(), threading.Event()
        waiting = (event_number(event.id) > self._delivered for event in read_lines(events.path, Event))
        self._backlog.set(sum(waiting) if latest > self._delivered else 0)
        self._thread = threading.Thread(target=self._run, name=f"tabcap-{receiver.kind}", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        """One more event is in the file."""
        self._backlog.inc()
        self._news.set()

    def close(self) -> None:
        """What is still to be sent gets one more try, and else waits for the next start."""
        self._closed.set()
        self._news.set()
        self._thread.join(TIMEOUT / 5)
        self.receiver.close()

    def _run(self) -> None:
        place = 0
        while True:
            self._news.clear()
            line, following = self._events.line_at(place)
            if not line:
                if self._closed.is_set():
                    return
                self._news.wait()
                continue
            for event in parse_lines([line], Event):
                if (number := event_number(event.id)) > self._delivered:
                    if not self._deliver(line.strip(), f"{self._camera}/{event.id}@{event.start_timestamp}"):
                        return
                    self._delivered = number
                    self._backlog.dec()
                    with suppress(OSError):  # on a full disk, sending twice is better than not sending
                        Cursor(delivered=number).write(self._path)
            place = following

    def _deliver(self, line: bytes, key: str) -> bool:
        """False if the camera is closed first."""
        pause, refusals, name = FIRST_PAUSE, 0, f"the {self.receiver.kind} receiver at {self.receiver.address}"
        while True:
            try:
                self.receiver.send(line, key)
            except NotDelivered as failure:
                self._failures.inc()
                refusals += failure.refused
                if refusals >= REFUSALS:
                    self._say(f"warning: {name} refuses {key} ({failure}), which is left out")
                    return True
                if pause == FIRST_PAUSE:
                    self._say(f"warning: {name} takes no events ({failure}); they are kept for it")
                if self._closed.wait(pause):
                    return False
                pause = min(2 * pause, LONGEST_PAUSE)
            else:
                if pause > FIRST_PAUSE:
                    self._say(f"{name} takes events again")
                return True


def event_number(id: str) -> int:
    return int(id.removeprefix("event-"))
