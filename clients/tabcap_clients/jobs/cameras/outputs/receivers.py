"""The ways to send an event on: a webhook, and an MQTT broker."""

import base64
import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import requests
from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from requests.auth import HTTPBasicAuth

from tabcap_clients.jobs.cameras.events import Event
from tabcap_clients.jobs.cameras.live.addresses import Address
from tabcap_clients.jobs.cameras.live.config import LiveCamera
from tabcap_clients.jobs.cameras.outputs.home_assistant import STATUS, Device, config_topics
from tabcap_clients.jobs.cameras.scene.areas import split_zone
from tabcap_clients.jobs.rows import digest, to_json

TIMEOUT = 10.0
LONGEST_PAUSE = 8  # seconds between attempts to reach a broker
HUB_START = 600.0  # seconds after the broker's return in which Home Assistant may still be starting
MOST_UNHEARD = 100
REFUSING = (400, 409, 413, 415, 422)  # the statuses that reject one event as such


class NotDelivered(Exception):
    def __init__(self, cause: str, refused: bool = False) -> None:
        super().__init__(cause)
        self.refused = refused


class Receiver:
    kind: str
    address: Address

    def send(self, event: Event, key: str, picture: Path | None) -> None:
        """Return once it has the event, or raise `NotDelivered`. `key` is the same for each attempt."""
        raise NotImplementedError

    def set_available(self, available: bool) -> None:
        """Whether the camera is being watched."""

    def set_resting(self, events: Sequence[Event]) -> None:
        """The events of what rests there now. It never waits."""

    def close(self) -> None:
        """Let go of the connection."""


def open_receivers(camera: LiveCamera) -> list[Receiver]:
    receivers: list[Receiver] = []
    if camera.webhook:
        receivers.append(Webhook(camera.webhook, camera.webhook_picture))
    if camera.mqtt:
        zones = [split_zone(zone)[0] for zone in camera.options.zones]
        identity = digest(camera.name, str(camera.address), str(camera.out.resolve()))
        receivers.append(
            Broker(camera.mqtt, camera.name, identity, Device(camera.name, zones) if camera.discovery else None)
        )
    return receivers


class Webhook(Receiver):
    kind = "webhook"

    def __init__(self, address: Address, with_picture: bool = False) -> None:
        self.address, self._with_picture = address, with_picture

    def send(self, event: Event, key: str, picture: Path | None) -> None:
        fields = event.model_dump()
        if self._with_picture:
            jpeg = _content(picture)
            fields["picture_jpeg"] = base64.b64encode(jpeg).decode() if jpeg else None
        headers = {"Content-Type": "application/json", "Idempotency-Key": key}
        user, password = self.address.user, self.address.password or ""
        login = None if user is None else HTTPBasicAuth(user.encode(), password.encode())  # str is Latin-1 only
        try:
            # A redirect would turn the POST into a GET, and the event would be lost with a 200.
            with requests.post(
                self.address.url,
                to_json(fields),
                headers=headers,
                auth=login,
                timeout=TIMEOUT,
                allow_redirects=False,
                stream=True,
            ) as response:
                status = response.status_code
        except requests.Timeout:  # the errors' messages quote the address
            raise NotDelivered("it does not answer") from None
        except requests.RequestException:
            raise NotDelivered("no connection") from None
        if status >= 300:
            raise NotDelivered(f"it answers {status}", refused=status in REFUSING)


class Broker(Receiver):
    """A connection for each camera, since each needs a last will of its own."""

    kind = "mqtt"

    def __init__(self, address: Address, camera: str, identity: str, device: Device | None = None) -> None:
        """By its `identity` the broker ends a dead connection, whose will would else follow the new one's `online`."""
        self.address, self._topic, self._device = address, f"tabcap/{camera}", device
        self._retained = device.configs() if device else {}
        self._lock, self._connected = threading.Lock(), threading.Event()
        self._in_flight: tuple[str, list[mqtt.MQTTMessageInfo]] | None = None
        self._cause, self._config_topics = "no connection", config_topics(camera)
        self._unheard: deque[tuple[str, bytes]] = deque(maxlen=MOST_UNHEARD)
        self._doubtful_until = 0.0
        """Until when Home Assistant may not be listening. A broker keeps nothing for it."""
        self._client = client = mqtt.Client(CallbackAPIVersion.VERSION2, client_id=f"tabcap{identity}")
        if address.user:
            client.username_pw_set(address.user, address.password)
        if address.scheme == "mqtts":
            client.tls_set()
        client.will_set(f"{self._topic}/available", "offline", qos=1, retain=True)
        client.on_connect, client.on_message = self._on_connect, self._on_config
        client.message_callback_add(STATUS, self._on_status)
        client.on_disconnect = lambda *_: self._connected.clear()
        client.reconnect_delay_set(1, LONGEST_PAUSE)
        client.connect_async(address.host, address.port or (8883 if address.scheme == "mqtts" else 1883), keepalive=20)
        client.loop_start()

    def send(self, event: Event, key: str, picture: Path | None) -> None:
        if not self._connected.wait(TIMEOUT / 5):
            raise NotDelivered(self._cause)
        # The client itself sends a message again until it is acknowledged, so each is handed over only once.
        if not self._in_flight or self._in_flight[0] != key:
            self._in_flight = key, self._publish(event, _content(picture))
        for message in self._in_flight[1]:
            message.rc = mqtt.MQTT_ERR_SUCCESS  # it stays queued even if the connection fell just now
            message.wait_for_publish(TIMEOUT)
            if not message.is_published():
                raise NotDelivered("it does not answer")

    def set_available(self, available: bool) -> None:
        self._retain({f"{self._topic}/available": b"online" if available else b"offline"})

    def set_resting(self, events: Sequence[Event]) -> None:
        if self._device:
            self._retain(self._device.states(events))

    def close(self) -> None:
        self.set_available(False)  # a farewell cancels the will
        self._client.disconnect()
        deadline = time.monotonic() + TIMEOUT / 5
        while self._connected.is_set() and time.monotonic() < deadline:
            time.sleep(0.01)

    def _publish(self, event: Event, jpeg: bytes | None) -> list[mqtt.MQTTMessageInfo]:
        """The picture goes first, so that it is there when the event is acted on."""
        messages = [self._client.publish(f"{self._topic}/snapshot", jpeg, qos=1, retain=True)] if jpeg else []
        payloads = {f"{self._topic}/events": to_json(event.model_dump())}
        if self._device:
            payloads |= (alert := self._device.alert(event, has_picture=bool(jpeg)))
            with self._lock:
                self._unheard.extend(alert.items() if time.monotonic() < self._doubtful_until else ())
        return messages + [self._client.publish(topic, payload, qos=1) for topic, payload in payloads.items()]

    def _retain(self, payloads: dict[str, bytes]) -> None:
        """At QoS 0, since the client would repeat an outdated state after the new connection has sent them all."""
        with self._lock:
            for topic, payload in payloads.items():
                if self._retained.get(topic) != payload and self._connected.is_set():
                    self._client.publish(topic, payload, retain=True)
                self._retained[topic] = payload

    def _on_connect(self, client: mqtt.Client, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        self._cause = str(reason).lower() if reason.is_failure else "no connection"
        if reason.is_failure:
            return
        with self._lock:
            for topic, payload in self._retained.items():
                client.publish(topic, payload, retain=True)
            client.subscribe([(self._config_topics, 0), (STATUS, 1)])
            if time.monotonic() > self._doubtful_until:
                self._unheard.clear()
            self._doubtful_until = max(self._doubtful_until, time.monotonic() + HUB_START)
            self._connected.set()

    def _on_status(self, client: mqtt.Client, data: Any, message: mqtt.MQTTMessage) -> None:
        """Home Assistant says when it goes and when it is back. It then gets the alerts that it has missed."""
        is_back = message.payload == b"online"
        with self._lock:
            for topic, payload in self._unheard if is_back and not message.retain else ():
                client.publish(topic, payload, qos=1)
            if is_back or not message.retain:
                self._unheard.clear()
            self._doubtful_until = 0 if is_back else math.inf

    def _on_config(self, client: mqtt.Client, data: Any, message: mqtt.MQTTMessage) -> None:
        """Withdraw what the camera no longer announces, such as the sensor of a zone that has gone."""
        if message.retain and message.topic not in self._retained:
            client.publish(message.topic, b"", retain=True)


def _content(picture: Path | None) -> bytes | None:
    """None if there is none, or if `--keep` has deleted it while the event waited."""
    with suppress(OSError):
        return picture.read_bytes() if picture else None
    return None
