"""Live cameras, in real time."""

import json
import os
import resource
import shutil
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import quote

import av
import pytest

import streams
from difference import DifferenceCaptioner, ground
from footage import SPOT, YARD, bag, person, scene
from jobs import rows
from served import http, tabcap, wait_until
from streams import PASSWORD
from tabcap import ServiceError, SetupError
from tabcap_clients.jobs.cameras.live import courier
from tabcap_clients.jobs.cameras.live.addresses import Address
from tabcap_clients.jobs.cameras.live.archive import prune
from tabcap_clients.jobs.cameras.live.config import one_camera, read_config
from tabcap_clients.jobs.cameras.live.metrics import WatchMetrics
from tabcap_clients.jobs.cameras.live.site import watch
from tabcap_clients.jobs.cameras.outputs.receivers import Webhook
from tabcap_clients.jobs.cameras.records import stored_events
from tabcap_clients.jobs.cameras.sources import stream
from tabcap_clients.jobs.findings import Findings
from tabcap_clients.jobs.folder import open_folder
from tabcap_clients.jobs.publishing import publisher_for
from tabcap_clients.review.deciding import Order, decide

# The real command, with the captioner whose answers are known.
WATCH = """
import contextlib, difference, tabcap_cli.main, tabcap_cli.watch
tabcap_cli.watch.open_captioner = lambda *_: contextlib.nullcontext(difference.DifferenceCaptioner())
tabcap_cli.main.main()
"""


class View:
    """What a camera shows."""

    def __init__(self):
        self.pixels = YARD

    def __call__(self):
        return self.pixels


def happened(events):
    return [event["event"] or event["kind"] for event in events]


@contextmanager
def command(log, *arguments):
    path = os.pathsep.join([str(Path(streams.__file__).parent), *sys.path])
    program = [sys.executable, "-c", WATCH, "watch", *map(str, arguments)]
    with log.open("a") as file, subprocess.Popen(program, stderr=file, env=os.environ | {"PYTHONPATH": path}) as run:
        try:
            yield run
        finally:
            run.kill()


@contextmanager
def watching(url, out, captioner=None, **settings):
    """Yields a function that reads a metric, once the first frame has been looked at."""
    camera = one_camera("gate", {"url": url, "out": out, "every": 0.2, "dwell": 2} | settings)
    metrics, stop = WatchMetrics(), threading.Event()
    arguments = [camera], captioner or DifferenceCaptioner(), metrics, stop, print, print
    (thread := threading.Thread(target=watch, args=arguments)).start()

    def metric(name, **labels):
        return metrics.registry.get_sample_value(f"tabcap_watch_{name}", {"camera": "gate", **labels})

    try:
        wait_until(lambda: metric("camera_up"))
        yield metric
    finally:
        stop.set()
        thread.join()


def test_a_kill_and_a_cut_stream_lose_no_event_and_repeat_none(tmp_path):
    view, out, log, broker, metrics = View(), tmp_path / "out", tmp_path / "log", *(streams.free_port() for _ in "ab")
    with (
        streams.mediamtx(tmp_path) as port,
        streams.mosquitto(tmp_path, broker),
        streams.subscribed(broker) as messages,
        streams.webhook() as (hook, posted),
    ):
        arguments = [f"rtsp://admin:{PASSWORD}@127.0.0.1:{port}/gate", "--out", out, "--name", "gate", "--dwell", 3]
        arguments += ["--every", 0.25, "--zone", "door=0.4,0.7,0.6,0.7,0.6,0.9,0.4,0.9", "--metrics-port", metrics]
        arguments += [
            "--webhook",
            f"{hook}?token={quote(PASSWORD)}",
            "--mqtt",
            f"mqtt://me:{PASSWORD}@127.0.0.1:{broker}",
        ]

        def states():
            return [text for topic, text in messages if topic == "tabcap/gate/available"]

        def delivered():
            with open_folder(out) as store:
                return posted and not store.execute("SELECT * FROM deliveries")

        with streams.publishing(port, "gate", view), command(log, *arguments):
            wait_until(states)
            view.pixels, put_down = scene(bag()), time.time()
            wait_until(delivered)
        wait_until(lambda: states() == ["online", "offline"])  # its last will

        with command(log, *arguments) as process:
            with streams.publishing(port, "gate", view):
                wait_until(lambda: "gap" in happened(posted))
            wait_until(lambda: "camera_lost" in happened(posted))
            scraped = http(f"http://127.0.0.1:{metrics}/metrics")[1]
            view.pixels = YARD
            with streams.publishing(port, "gate", view):
                wait_until(lambda: "removed" in happened(posted))
                process.terminate()
                assert process.wait(60) == 0
        wait_until(lambda: states() == ["online", "offline"] * 3)

    told = rows(out, "events.jsonl")
    assert happened(told) == ["left", "gap", "camera_lost", "gap", "camera_restored", "removed"]
    assert [{name: event[name] for name in told[0]} for event in posted] == told
    assert [json.loads(text) for topic, text in messages if topic == "tabcap/gate/events"] == told
    left, removed = told[0], told[-1]
    assert (left["camera"], left["zones"], left["box"]) == ("gate", ["door"], pytest.approx(SPOT, abs=5))
    assert put_down <= datetime.fromisoformat(left["start_timestamp"]).timestamp() <= posted[0]["arrived"] - 3
    assert removed["follows"] == left["id"]
    with av.open(str(out / left["clip"])) as clip:
        assert [frame.to_ndarray(format="rgb24")[144, 124, 0] > 200 for frame in clip.decode(video=0)][-1]
    assert 'tabcap_watch_camera_up{camera="gate"} 0.0' in scraped
    assert "a suitcase has been removed" in (out / "report.html").read_text()
    written = [scraped.encode(), log.read_bytes(), *(path.read_bytes() for path in out.rglob("*") if path.is_file())]
    assert not any(b"s3cr" in content for content in written)


def test_receivers_that_are_dead_stall_nothing_and_get_every_event_later(tmp_path, monkeypatch):
    monkeypatch.setattr(courier, "LONGEST_PAUSE", 1)
    view, alive, broker = View(), threading.Event(), streams.free_port()
    with (
        streams.mjpeg(view) as camera,
        streams.webhook(lambda event: 200 if alive.is_set() else 503) as (hook, posted),
        watching(camera, tmp_path / "out", webhook=hook, mqtt=f"mqtt://127.0.0.1:{broker}") as metric,
    ):
        for view.pixels, waiting in ((scene(bag()), 1), (YARD, 2)):
            wait_until(lambda: metric("undelivered_events", receiver="webhook") == waiting)  # noqa: B023
        assert (posted, metric("undelivered_events", receiver="mqtt")) == ([], 2)
        alive.set()
        with streams.mosquitto(tmp_path, broker):
            wait_until(lambda: not any(metric("undelivered_events", receiver=one) for one in ("webhook", "mqtt")))
            with streams.subscribed(broker) as messages:
                wait_until(lambda: ("tabcap/gate/available", "online") in messages)
        assert metric("samples_total", outcome="idle") > metric("samples_total", outcome="captioned") > 0
    assert happened(posted) == ["left", "removed"]
    with av.open(str(tmp_path / "out" / posted[0]["clip"])) as clip:
        assert next(clip.decode(video=0)).width == YARD.shape[1]


def test_after_a_model_that_hangs_and_fails_the_newest_frame_is_looked_at(tmp_path):
    class Hanging(DifferenceCaptioner):
        def caption(self, *pair, **options):
            if not asked.is_set():
                asked.set()
                released.wait()
                raise ServiceError("the server is gone")
            return super().caption(*pair, **options)

    view, asked, released, out = View(), threading.Event(), threading.Event(), tmp_path / "out"
    with streams.mjpeg(view) as camera, watching(camera, out, Hanging(), retry_for=0) as metric:
        view.pixels = scene(person(20))
        asked.wait(60)
        time.sleep(1)  # frames of the person pile up
        view.pixels = scene(bag())
        time.sleep(1)
        released.set()
        wait_until(lambda: metric("events_total", event="left"))
        assert metric("samples_total", outcome="failed") == 1
    assert {change["category"] for row in rows(out) for change in row["changes"]} == {"item"}
    assert [row["error"]["message"] for row in rows(out) if row["status"] == "error"] == ["the server is gone"]
    assert happened(rows(out, "events.jsonl")) == ["gap", "left"]


def test_a_full_disk_is_told_of_stops_no_alert_and_loses_no_event(tmp_path):
    view, out, port = View(), tmp_path / "out", streams.free_port()

    def gauge():
        return 'tabcap_watch_disk_full{camera="out"} 1.0' in http(f"http://127.0.0.1:{port}/metrics")[1]

    with streams.mjpeg(view) as camera, streams.webhook() as (hook, posted):
        arguments = [camera, "--out", out, "--dwell", 2, "--every", 0.25, "--webhook", hook, "--metrics-port", port]
        with command(tmp_path / "log", *arguments) as process:
            wait_until(lambda: "watching" in (tmp_path / "log").read_text())
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))  # every write fails
            view.pixels = scene(bag())
            wait_until(lambda: "left" in happened(posted))
            assert gauge()
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
            wait_until(lambda: "disk_restored" in happened(posted))
            assert not gauge()
            process.terminate()
            assert process.wait(60) == 0
    assert happened(posted) == ["disk_full", "left", "disk_restored"]
    assert [event["id"] for event in rows(out, "events.jsonl")] == [event["id"] for event in posted]
    assert all(path.stat().st_mode & 0o077 == 0 for path in (out, out / "events.jsonl"))


def test_it_waits_for_its_server_and_follows_it_to_a_new_model(tmp_path):
    class Late(DifferenceCaptioner):
        refusals = 1

        def info(self):
            self.refusals -= 1
            if self.refusals >= 0:
                raise ServiceError("no server")
            return super().info()

    view, captioner = View(), Late()
    with streams.mjpeg(view) as camera, watching(camera, tmp_path, captioner) as metric:
        captioner.version, view.pixels = 2, scene(bag())
        wait_until(lambda: metric("events_total", event="left"))
    versions = [row["model"]["version"] for row in rows(tmp_path)]
    assert (versions[0], versions[-1], json.loads((tmp_path / "run.json").read_text())["model"]["version"]) == (1, 2, 2)


def test_what_is_like_a_rejected_event_raises_no_alert_here_or_where_it_is_learnt_from(tmp_path):
    def set_aside(out):
        return [one["id"] for one in rows(out, "set-aside.jsonl")] if (out / "set-aside.jsonl").exists() else []

    view, first, second = View(), tmp_path / "first", tmp_path / "second"
    with streams.mjpeg(view) as camera, streams.webhook() as (hook, posted):
        with watching(camera, first, webhook=hook):
            view.pixels = scene(bag())
            wait_until(lambda: posted)
            with open_folder(first, write=True) as store:
                decide(job := publisher_for(store), [Order("reject", "event-1")])
                job.publish()
            view.pixels = YARD
            wait_until(lambda: len(set_aside(first)) == 2)
        with watching(camera, second, webhook=hook, learn_from=[first]):
            view.pixels = scene(bag())
            wait_until(lambda: set_aside(second))
    assert (happened(posted), rows(first, "events.jsonl"), rows(second, "events.jsonl")) == (["left"], [], [])


def test_what_rests_outlasts_other_settings_takes_their_zones_and_ends_if_it_is_ignored(tmp_path):
    def resting():
        with open_folder(out) as store:
            return [event.zones for event in stored_events(store) if event.event == "left" and event.ongoing]

    view, out = View(), tmp_path / "out"
    with streams.mjpeg(view) as camera:
        with watching(camera, out):
            view.pixels = scene(bag())
            wait_until(resting)
        with watching(camera, out, ignore=["0,0,0.2,0.1"], tiles=3, zones={"door": "0.4,0.7,0.6,0.9"}):
            pass
        assert resting() == [["door"]]
        with watching(camera, out, ignore=["0.4,0.6,0.6,0.9"]):
            wait_until(lambda: not resting())


def test_a_live_cameras_clock_goes_on_when_the_machines_is_set_back(monkeypatch):
    def at(time_of_day, ticks):
        monkeypatch.setattr(stream, "time", SimpleNamespace(time=lambda: time_of_day, monotonic=lambda: ticks))

    at(5000, 0)
    clock, times = stream.SteadyClock(0), []
    for moment in ((5000, 0), (1410, 10), (41_400, 40_000)):
        at(*moment)
        times.append(clock())
    assert times == [5000, pytest.approx(5010, abs=1.5), 41_400]


def test_a_camera_is_not_lost_before_its_last_sample_though_the_machines_clock_was_set_back(monkeypatch):
    monkeypatch.setattr(stream, "FIRST_FRAME", 0)
    origin, last = datetime.now().astimezone(), 3600
    with streams.webhook() as (no_camera, _):
        live = stream.LiveStream(Address.read(no_camera, "it", ["http"]), 1, 10, origin.timestamp() + last)
        silence = next(live.frames(origin, last, threading.Event()))
        live.close()
    assert last <= silence.time < last + 60


def from_8a23236(folder):
    """That release saw a suitcase left, removed and left again. Its webhook took only the first."""
    shutil.copytree(Path(__file__).with_name("8a23236") / "watch", folder)
    return folder


@pytest.mark.parametrize(
    ("emptied", "owed"),
    [("run.json", [2, 3]), (".camera-state/state.json", [2, 3]), (".camera-state/webhook.json", [1, 2, 3])],
)
def test_a_folder_of_8a23236_delivers_what_it_owed_whatever_a_power_cut_emptied(tmp_path, emptied, owed):
    out = from_8a23236(tmp_path / "out")
    (out / emptied).write_bytes(b"")
    with (
        streams.mjpeg(lambda: ground(48, 64) // 2 + 20) as camera,
        streams.webhook() as (hook, posted),
        watching(camera, out, webhook=hook, keep=1e5),
    ):
        wait_until(lambda: ("gap" if "state.json" in emptied else "removed") in happened(posted[len(owed) :]))
    assert [event["id"] for event in posted[: len(owed) + 1]] == [f"event-{number}" for number in (*owed, 4)]
    assert "state.json" in emptied or posted[-1]["follows"] == "event-3"
    assert happened(rows(out, "events.jsonl"))[:4] == ["left", "removed", "left", "gap"]


def test_a_state_that_is_older_than_the_log_repeats_no_id(tmp_path):
    state = from_8a23236(tmp_path / "out") / ".camera-state/state.json"
    state.write_text(state.read_text().replace('"numbered": 3', '"numbered": 1'))
    with open_folder(tmp_path / "out", write=True) as store:
        assert Findings(store).new_id("event") == "event-4"
        assert not any(event.ongoing for event in stored_events(store))


@pytest.mark.parametrize(("receiver", "kept"), [("webhook", ["event-2", "event-3"]), ("mqtt", [])])
def test_keep_deletes_what_is_old_but_for_what_a_present_receiver_is_still_owed(tmp_path, receiver, kept):
    out = from_8a23236(tmp_path / "out")
    old = rows(out, "events.jsonl")
    oldest = max(time.time(), datetime.fromisoformat(old[-1]["end_timestamp"]).timestamp()) + 60
    with open_folder(out, write=True) as store:
        prune(store, oldest, ongoing=set(), receivers=[receiver])
        publisher_for(store).publish()
        assert sorted(id for (id,) in store.execute("SELECT id FROM deliveries")) == kept
    assert ([event["id"] for event in rows(out, "events.jsonl")], len(rows(out))) == (kept, 1)
    assert [event["id"] for event in old if (out / event["picture"]).exists()] == kept


def test_an_event_that_is_refused_holds_up_no_other_and_is_offered_until_it_is_taken(tmp_path, monkeypatch):
    monkeypatch.setattr(courier, "LONGEST_PAUSE", 0.01)
    with (
        streams.webhook(lambda event: 200 if event["id"] == "event-3" or posted else 400) as (hook, posted),
        open_folder(from_8a23236(tmp_path / "out"), write=True) as store,
        closing(courier.Courier(Webhook(Address.read(hook, "it", ["http"])), store, "gate", WatchMetrics(), print)),
    ):
        wait_until(lambda: not store.execute("SELECT * FROM deliveries"))
    assert [event["id"] for event in posted] == ["event-3", "event-2"]


def test_a_cameras_own_keys_come_before_the_options_and_those_before_the_top_of_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("GATE", PASSWORD)
    (config := tmp_path / "cameras.toml").write_text(
        'out = "site"\ndwell = 60\nkeep = 3\n'
        '[cameras.gate]\nurl = "rtsp://admin:${GATE}@127.0.0.1/gate"\ndwell = 5\n'
        "zones.door = [[0, 0], [0.5, 0], [0.5, 1]]\n"
        '[cameras.yard]\nurl = "http://127.0.0.1/yard"\nonly = "Person"\n',
        "utf-8-sig",
    )
    gate, yard = read_config(config, {"dwell": 20})
    assert (gate.out, gate.options.dwell, gate.keep, gate.address.password) == (tmp_path / "site/gate", 5, 3, PASSWORD)
    assert (gate.options.zones, yard.options.dwell, yard.only.names) == (["door=0,0,0.5,0,0.5,1"], 20, ("person",))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"[cameras.a]\nurl = rtsp://admin:{PASSWORD}@127.0.0.1", "line 2"),
        (f'[cameras.a]\nout = "a"\nadress = "rtsp://admin:{PASSWORD}@127.0.0.1"', "adress"),
        (f'[cameras.a]\nout = "a"\nurl = "admin:{PASSWORD}@127.0.0.1"', "must be rtsp://"),
        (f'[cameras.a]\nout = "a"\nurl = ["rtsp://admin:{PASSWORD}@127.0.0.1"]', "url"),
        ('[cameras."a/#"]\nout = "a"\nurl = "rtsp://127.0.0.1"', "name takes letters"),
        ('[[camera]]\nurl = "rtsp://127.0.0.1"', r"\[cameras.gate\]"),
    ],
)
def test_a_faulty_config_names_the_cause_and_no_password(tmp_path, text, cause):
    (config := tmp_path / "cameras.toml").write_text(text)
    with pytest.raises(SetupError, match=cause) as refusal:
        read_config(config, {})
    assert "s3cr" not in refusal.value.message


@pytest.mark.parametrize("name", ["camera", "watch"])
def test_a_command_that_refuses_an_address_does_not_print_it(tmp_path, name):
    refused = tabcap(name, *[f"rtsp://admin:{PASSWORD}@127.0.0.1/gate"] * 2, "--out", tmp_path)
    assert (refused.returncode, "s3cr" in refused.stdout + refused.stderr) == (2, False)
