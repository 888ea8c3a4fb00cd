"""Live cameras, in real time."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streams
from difference import DifferenceCaptioner
from footage import SPOT, YARD, bag, person, scene
from jobs import rows
from served import http, tabcap, wait_until
from streams import PASSWORD
from tabcap import ServiceError, SetupError
from tabcap_clients.jobs.cameras.live.addresses import Address
from tabcap_clients.jobs.cameras.live.archive import DAY, Archive
from tabcap_clients.jobs.cameras.live.config import one_camera, read_config
from tabcap_clients.jobs.cameras.live.metrics import WatchMetrics
from tabcap_clients.jobs.cameras.live.watcher import Watcher
from tabcap_clients.jobs.cameras.outputs import receivers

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
    watcher = Watcher(camera, captioner or DifferenceCaptioner(), metrics, print, print)
    (thread := threading.Thread(target=watcher.run, args=[stop])).start()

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
            return [json.loads(path.read_text())["delivered"] for path in out.glob(".camera-state/[wm]*.json")]

        with streams.publishing(port, "gate", view), command(log, *arguments):
            wait_until(states)
            view.pixels, put_down = scene(bag()), time.time()
            wait_until(lambda: delivered() == [1, 1])
        wait_until(lambda: states() == ["online", "offline"])  # its last will

        with command(log, *arguments) as watch:
            with streams.publishing(port, "gate", view):
                wait_until(lambda: "gap" in happened(posted))
            wait_until(lambda: "camera_lost" in happened(posted))
            scraped = http(f"http://127.0.0.1:{metrics}/metrics")[1]
            view.pixels = YARD
            with streams.publishing(port, "gate", view):
                wait_until(lambda: "removed" in happened(posted))
                watch.terminate()
                assert watch.wait(60) == 0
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
    monkeypatch.setattr(receivers, "LONGEST_PAUSE", 1)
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
                assert wait_until(lambda: messages) == [("tabcap/gate/available", "online")]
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
    with streams.mjpeg(view) as camera, watching(camera, out, Hanging()) as metric:
        view.pixels = scene(person(20))
        asked.wait(60)
        time.sleep(1)  # frames of the person pile up
        view.pixels = scene(bag())
        time.sleep(1)
        released.set()
        wait_until(lambda: metric("events_total", event="left"))
        assert metric("samples_total", outcome="failed") == 1
    assert {change["category"] for row in rows(out) for change in row["changes"]} == {"item"}
    assert happened(rows(out, "events.jsonl")) == ["gap", "left"]


def test_what_is_older_than_keep_is_deleted_and_a_receiver_keeps_its_place(tmp_path):
    camera = one_camera("gate", {"url": "rtsp://127.0.0.1/gate", "out": tmp_path, "keep": 2})
    archive, now = Archive(camera, DifferenceCaptioner().info(), overwrite=False), time.time()
    (tmp_path / "event-clips").mkdir()
    for day in range(4):
        for log in (archive.rows, archive.events):
            log.append(json.dumps({"time": day * DAY, "end": day * DAY}).encode() + b"\n")
        (clip := tmp_path / f"event-clips/{day}.mp4").touch()
        os.utime(clip, (now, now - (3.5 - day) * DAY))
    place = 0
    for _ in range(3):
        place = archive.events.line_at(place)[1]
    archive.prune(datetime.fromtimestamp(now - 3.5 * DAY))
    assert [row["time"] / DAY for row in rows(tmp_path)] == [row["end"] / DAY for row in rows(tmp_path, "events.jsonl")]
    assert [row["time"] / DAY for row in rows(tmp_path)] == [2, 3]
    assert sorted(path.stem for path in tmp_path.glob("event-clips/*")) == ["2", "3"]
    assert json.loads(archive.events.line_at(place)[0])["end"] == 3 * DAY


@given(st.text("abz@#/?:&+ ", min_size=1), st.sampled_from(["", "/live", "/cam?channel=1&subtype=0"]), st.booleans())
def test_a_password_is_taken_as_typed_or_encoded_and_is_never_shown(password, path, encoded):
    typed = quote(password, safe="") if encoded else password
    address = Address.read(f"RTSP://admin:{typed}@127.0.0.1:554{path}", "it", ["rtsp"])
    assert (unquote(urlsplit(address.url).password), address.url.endswith(f"@127.0.0.1:554{path}")) == (password, True)
    assert (str(address), "admin" in repr(address)) == ("rtsp://127.0.0.1:554", False)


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
