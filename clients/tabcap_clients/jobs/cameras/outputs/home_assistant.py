"""What Home Assistant reads from a broker: a camera's entities, and their states. Each is a payload by its topic."""

import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from tabcap_clients.jobs.cameras.events import KINDS, Event
from tabcap_clients.jobs.rows import digest, to_json

STATUS = "homeassistant/status"
_ALERT_FIELDS = {"id", "camera", "label", "category", "object", "zones", "start_timestamp", "by"}


class Device:
    def __init__(self, camera: str, zones: Sequence[str]) -> None:
        self._camera, self._zones = camera, list(dict.fromkeys(zones))
        self._topic, self._id = f"tabcap/{camera}", f"tabcap_{_slug(camera)}"

    def configs(self) -> dict[str, bytes]:
        """The picture and the events stay available, since one of the events is that the camera is lost."""
        topic = self._topic
        while_watching = {"availability_topic": f"{topic}/available"}
        count = {"state_class": "measurement", "icon": "mdi:counter", **while_watching}
        entities: dict[tuple[str, str], dict[str, Any]] = {
            ("image", "picture"): {"name": "Picture", "image_topic": f"{topic}/snapshot", "content_type": "image/jpeg"},
            ("event", "event"): {"name": "Event", "state_topic": f"{topic}/alert", "event_types": KINDS},
            ("binary_sensor", "item_left"): {
                "name": "Item left",
                "state_topic": f"{topic}/item_left",
                "icon": "mdi:bag-suitcase",
                **while_watching,
            },
            ("binary_sensor", "watching"): {
                "name": "Watching",
                "state_topic": f"{topic}/available",
                "payload_on": "online",
                "payload_off": "offline",
                "device_class": "connectivity",
                "entity_category": "diagnostic",
            },
            ("sensor", "resting"): {"name": "Resting", "state_topic": f"{topic}/resting", **count},
        }
        for zone in self._zones:
            config = {"name": f"Resting in {zone}", "state_topic": self._zone_topic(zone), **count}
            entities["sensor", f"resting_{_slug(zone)}"] = config
        shared = {
            "device": {"identifiers": [self._id], "name": self._camera, "manufacturer": "tabcap", "model": "Camera"},
            "origin": {"name": "tabcap", "sw_version": version("tabcap")},
            "qos": 1,
        }
        return {
            f"homeassistant/{kind}/{self._id}/{name}/config": to_json(
                {**config, "unique_id": f"{self._id}_{name}", **shared}
            )
            for (kind, name), config in entities.items()
        }

    def states(self, resting: Sequence[Event]) -> dict[str, bytes]:
        counts = {self._zone_topic(zone): sum(zone in event.zones for event in resting) for zone in self._zones}
        counts[f"{self._topic}/resting"] = len(resting)
        states = {topic: b"%d" % count for topic, count in counts.items()}
        states[f"{self._topic}/item_left"] = b"ON" if any(event.event == "left" for event in resting) else b"OFF"
        return states

    def alert(self, event: Event, has_picture: bool) -> dict[str, bytes]:
        fields = {"event_type": event.what, "has_picture": has_picture}
        return {f"{self._topic}/alert": to_json(fields | event.model_dump(include=_ALERT_FIELDS))}

    def _zone_topic(self, zone: str) -> str:
        return f"{self._topic}/resting/{_slug(zone)}"


def config_topics(camera: str) -> str:
    return f"homeassistant/+/tabcap_{_slug(camera)}/+/config"


def _slug(name: str) -> str:
    """In the letters that Home Assistant allows in a topic. Two names never share one."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", name)
    return name if plain == name else f"{plain[:40]}_{digest(name)[:6]}"
