"""What a webhook and a real broker get."""

import base64
import json
import socket
import threading
from contextlib import closing, contextmanager, suppress

import pytest
from paho.mqtt import publish

import streams
from served import wait_until
from tabcap_clients.jobs.cameras.events import Event
from tabcap_clients.jobs.cameras.live.addresses import Address
from tabcap_clients.jobs.cameras.outputs.home_assistant import Device
from tabcap_clients.jobs.cameras.outputs.receivers import Broker, Webhook

LEFT = Event(
    id="event-1",
    event="left",
    label="a bag has been left",
    zones=["Tür #1"],
    start=1,
    end=2,
    **dict.fromkeys(("first", "last", "peak"), "sample"),
)


@pytest.fixture
def picture(tmp_path):
    (path := tmp_path / "picture.jpg").write_bytes(b"a picture")
    return path


@pytest.fixture
def port(tmp_path):
    with streams.mosquitto(tmp_path, streams.free_port()) as port:
        yield port


def broker(port, *zones):
    address = Address.read(f"mqtt://127.0.0.1:{port}", "it", ["mqtt"])
    return closing(Broker(address, "front gate", "identity", Device("front gate", zones)))


def entities(messages):
    """By name, those that are announced and not withdrawn."""
    configs = (json.loads(text) for topic, text in dict(messages).items() if topic.endswith("/config") and text)
    return {config["name"]: config for config in configs}


def test_a_webhook_gets_the_picture_if_it_asks(picture):
    with streams.webhook() as (hook, posted):
        for asks, path in ((False, picture), (True, picture), (True, picture.with_name("deleted.jpg"))):
            Webhook(Address.read(hook, "it", ["http"]), asks).send(LEFT, "key", path)
    encoded = base64.b64encode(b"a picture").decode()
    assert [event.get("picture_jpeg", "no field") for event in posted] == ["no field", encoded, None]


def test_a_webhook_with_an_at_sign_in_its_query_is_posted_to_its_own_host():
    with streams.webhook() as (ours, posted), streams.webhook() as (other, leaked):
        text = ours.replace("//", "//u:Secret@") + "hook?to=me@" + other.removeprefix("http://")
        Webhook(Address.read(text, "it", ["http"])).send(LEFT, "key", None)
    assert (len(posted), leaked) == (1, [])


def test_a_webhooks_password_may_have_any_letters():
    with streams.webhook() as (hook, posted):
        Webhook(Address.read(hook.replace("//", "//me:pa€s@"), "it", ["http"])).send(LEFT, "key", None)
    assert len(posted) == 1


def test_home_assistant_gets_the_alerts_that_it_missed_while_it_was_away_and_no_others(port):
    def alerts():
        return [json.loads(text)["id"] for topic, text in messages if topic.endswith("/alert")]

    def send(id):
        camera.send(LEFT.model_copy(update={"id": id}), id, None)

    def say(status):
        publish.single("homeassistant/status", status, qos=1, port=port, hostname="127.0.0.1")

    with broker(port) as camera, streams.subscribed(port) as messages:
        send("before its start")
        say("online")
        wait_until(lambda: len(alerts()) == 2)
        send("heard")
        say("offline")
        send("fence")  # once this is acknowledged, the status has arrived
        send("missed")
        say("online")
        wait_until(lambda: alerts().count("missed") == 2)
    assert (alerts().count("before its start"), alerts().count("heard")) == (2, 1)


def test_home_assistant_finds_a_device_whose_entities_have_their_states(port, picture):
    with broker(port, "Tür #1", "Tür #2") as camera:
        with streams.subscribed(port) as live:
            camera.set_available(True)
            camera.set_resting([LEFT])
            camera.send(LEFT, "key", picture)
            alert = wait_until(lambda: dict(live).get("tabcap/front gate/alert"))
        with streams.subscribed(port, "#") as messages:  # as after a restart of Home Assistant
            wait_until(lambda: len(messages) == 13)
    found, retained = entities(messages), dict(messages)
    assert {name: retained.get(one.get("state_topic") or one["image_topic"]) for name, one in found.items()} == {
        "Picture": "a picture",
        "Event": None,
        "Item left": "ON",
        "Watching": "online",
        "Resting": "1",
        "Resting in Tür #1": "1",
        "Resting in Tür #2": "0",
    }
    assert len({one["unique_id"] for one in found.values()}) == 7
    assert {one["device"]["name"] for one in found.values()} == {"front gate"}
    assert json.loads(alert)["event_type"] == "left" in found["Event"]["event_types"]
    assert [topic.rpartition("/")[2] for topic, _ in live][-3:] == ["snapshot", "events", "alert"]

    with streams.subscribed(port, "#") as messages, broker(port, "Tür #1"):
        wait_until(lambda: set(entities(messages)) == set(found) - {"Resting in Tür #2"} and messages[13:])
    address = Address.read(f"mqtt://127.0.0.1:{port}", "it", ["mqtt"])
    with streams.subscribed(port, "#") as messages, closing(Broker(address, "front gate", "identity")):
        wait_until(lambda: messages[12:] and not entities(messages))


@contextmanager
def link_to(port):
    """Yields its own port, and the connections as pairs of the client's end and the broker's."""

    def carry(source, target):
        with suppress(OSError):
            while data := source.recv(4096):
                target.sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                pairs.append(pair := (listener.accept()[0], socket.create_connection(("127.0.0.1", port))))
                for ends in (pair, pair[::-1]):
                    threading.Thread(target=carry, args=ends, daemon=True).start()

    pairs = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1], pairs
        listener.shutdown(socket.SHUT_RDWR)
    for end in (end for pair in pairs for end in pair):
        end.close()


def test_a_camera_that_reconnects_before_the_broker_has_missed_it_stays_online(port):
    def states():
        return [text for topic, text in messages if topic.endswith("/available")]

    with link_to(port) as (near, pairs), streams.subscribed(port) as messages, broker(near) as camera:
        camera.set_available(True)
        wait_until(states)
        pairs[0][0].shutdown(socket.SHUT_RDWR)
        wait_until(lambda: states().count("online") == 2)
        with suppress(OSError):
            pairs[0][1].shutdown(socket.SHUT_RDWR)  # only now would a broker publish the will of another id
        camera.send(LEFT, "key", None)
        wait_until(lambda: messages[-1][0].endswith("/alert"))
        assert states()[-1] == "online"
