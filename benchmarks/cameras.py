"""What cameras cost, and how soon `tabcap watch` tells. The exit status is 1 if a target is missed.

    python -m benchmarks.cameras idle ../shared/data/video/vtest.avi
    python -m benchmarks.cameras live ../shared/data/test-cameras/clips/lobby.mp4

`idle` compares the cost of a sample in an hour of the video's first frame, with sensor noise, and in the video itself.
`live` needs mediamtx: it watches seven such idle cameras and one that plays the video, in which something is left, and
then cuts that one and kills `watch`.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import chain, cycle, islice, repeat
from pathlib import Path
from urllib.parse import quote

import av
import numpy as np
import psutil
from prometheus_client.parser import text_string_to_metric_families

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import streams
from jobs import rows
from served import COMMAND, http, wait_until
from tabcap_cli.connection import bundled_repository
from tabcap_clients.jobs.cameras.sources.video import Video

NOISE = 4  # grey levels, the standard deviation
RATE, KEY_INTERVAL, DWELL = 10, 2, 10

Figures = dict[str, object]


def noisy(pixels: np.ndarray) -> Iterator[np.ndarray]:
    random = np.random.default_rng(0)
    for one in repeat(pixels):
        yield (one + NOISE * random.standard_normal(one.shape, np.float32)).clip(0, 255).astype(np.uint8)


def encode(path: Path, frames: Iterable[np.ndarray], rate: int) -> Path:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate, {"preset": "superfast", "tune": "zerolatency", "crf": "26"})
        stream.gop_size = KEY_INTERVAL * RATE
        for number, pixels in enumerate(frames):
            if not number:
                stream.height, stream.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def processor_seconds(*command: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def idle(video: Path, seconds: int, folder: Path) -> tuple[Figures, bool]:
    first = next(Video(video).frames(1)).pixels
    hour, moment = (encode(folder / f"{length}.mp4", islice(noisy(first), length), 1) for length in (seconds, 2))
    start_up = processor_seconds(*COMMAND, "camera", moment, "--out", folder / "moment")
    cost = {}
    for name, footage in (("idle", hour), ("busy", video)):
        spent = processor_seconds(*COMMAND, "camera", footage, "--out", folder / name) - start_up
        cost[name] = spent / len(rows(folder / name))
    share, events = cost["idle"] / cost["busy"], len(rows(folder / "idle", "events.jsonl"))
    return {"events": events, "processor_s_a_sample": cost, "share": share}, not events and share <= 0.1


@contextmanager
def playing(port: int, name: str, videos: Iterable[Path]) -> Iterator[None]:
    """A camera that sends these videos' packets as they are, so that it takes next to nothing from the watcher."""

    def run() -> None:
        address, number = f"rtsp://admin:{quote(streams.PASSWORD)}@127.0.0.1:{port}/{name}", 0
        with av.open(address, "w", format="rtsp", options={"rtsp_transport": "tcp"}) as camera:
            began = time.monotonic()
            for video in videos:
                with av.open(str(video)) as file:
                    source = file.streams.video[0]
                    stream = camera.streams[0] if number else camera.add_stream_from_template(source)
                    for packet in (packet for packet in file.demux(source) if packet.size):
                        if stop.wait(began + number / RATE - time.monotonic()):
                            return
                        packet.pts = packet.dts = round(number / RATE / packet.time_base)
                        packet.stream, number = stream, number + 1
                        camera.mux(packet)

    stop = threading.Event()
    (thread := threading.Thread(target=run)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def watching(config: Path, port: int) -> Iterator[psutil.Process]:
    """It ends with a kill."""
    with subprocess.Popen([*COMMAND, "watch", "--config", str(config), "--metrics-port", str(port)]) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.kill()


def totals(port: int, name: str) -> Counter[str]:
    """By camera."""
    found = Counter[str]()
    if streams.listens(port):
        for family in text_string_to_metric_families(http(f"http://127.0.0.1:{port}/metrics")[1]):
            for sample in (sample for sample in family.samples if sample.name == f"tabcap_watch_{name}"):
                found[sample.labels["camera"]] += sample.value
    return found


def live(video: Path, cameras: int, seconds: int, folder: Path) -> tuple[Figures, bool]:
    frames = [frame.pixels for frame in Video(video).frames(1 / RATE)]
    action = encode(folder / "action.mp4", frames, RATE)
    before, after = (encode(folder / f"{at}.mp4", islice(noisy(frames[at]), 4 * RATE), RATE) for at in (0, -1))
    names, metrics, go = ["busy", *(f"idle{at}" for at in range(1, cameras))], streams.free_port(), threading.Event()
    with streams.mediamtx(folder) as port, streams.webhook() as (hook, posted), ExitStack() as others:
        login = f"rtsp://admin:{streams.PASSWORD}@127.0.0.1:{port}"
        tables = "".join(f'[cameras.{name}]\nurl = "{login}/{name}"\n' for name in names)
        (config := folder / "cameras.toml").write_text(f'out = "out"\ndwell = {DWELL}\nwebhook = "{hook}"\n{tables}')
        for name in names[1:]:
            others.enter_context(playing(port, name, repeat(before)))

        def are_all_up() -> bool:
            return totals(metrics, "camera_up").total() == cameras

        with watching(config, metrics) as watch:
            with playing(port, "busy", chain(iter(lambda: go.is_set() or before, True), [action], cycle([after]))):
                wait_until(are_all_up)
                counted, processor, memory = totals(metrics, "samples_total"), sum(watch.cpu_times()[:2]), 0
                go.set()
                for _ in range(seconds):
                    time.sleep(1)
                    memory = max(memory, watch.memory_info().rss)
                rates = {name: count / seconds for name, count in (totals(metrics, "samples_total") - counted).items()}
                cores = (sum(watch.cpu_times()[:2]) - processor) / seconds
            time.sleep(60)
            with playing(port, "busy", repeat(after)):
                began = time.monotonic()
                wait_until(are_all_up)
                back = time.monotonic() - began
                time.sleep(2 * DWELL)
        with playing(port, "busy", repeat(before)), watching(config, metrics):
            wait_until(are_all_up)
            time.sleep(DWELL)

    stored = [(name, event["id"]) for name in names for event in rows(folder / "out" / name, "events.jsonl")]
    left = [event for event in posted if event["event"] == "left"]
    delays = [one["arrived"] - datetime.fromisoformat(one["start_timestamp"]).timestamp() - DWELL for one in left]
    told = Counter(event["event"] or event["kind"] for event in posted)
    once = sorted(stored) == sorted((event["camera"], event["id"]) for event in posted)
    figures = {"size": frames[0].shape[1::-1], "samples_per_second": rates, "cores": cores, "memory_mb": memory / 1e6}
    figures |= {"dwell_to_webhook_s": delays, "back_after_cut_s": back, "told": told, "each_posted_once": once}
    keeps_up = min(rates.values()) >= 0.95 and memory < 2e9
    return figures, keeps_up and once and told["left"] == told["removed"] == 1 and delays[0] < 3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["idle", "live"])
    parser.add_argument("video", type=Path)
    parser.add_argument("--seconds", type=int, help="3600 for idle, 120 for live")
    parser.add_argument("--cameras", type=int, default=8)
    given = parser.parse_args()
    bundled_repository()
    with tempfile.TemporaryDirectory() as folder:
        if given.what == "idle":
            figures, met = idle(given.video, given.seconds or 3600, Path(folder))
        else:
            figures, met = live(given.video, given.cameras, given.seconds or 120, Path(folder))
    print(json.dumps(figures | {"met": met}))
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
