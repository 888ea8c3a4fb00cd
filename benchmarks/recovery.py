"""How long a server takes to start, to notice and mend a fault, to refuse overload, and to answer beside slow callers.

python -m benchmarks.recovery build/model_repository
"""

import argparse
import itertools
import json
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from timeit import timeit
from urllib.request import urlopen

import psutil
import tritonclient.grpc as triton

from benchmarks.soak import new_pair
from benchmarks.stalling import stalled_grpc_uploads, stalled_http_uploads
from tabcap import ServiceError
from tabcap_clients import Client
from tabcap_serving.server import RunningServer, running_server

ADMITTED, OFFERED = 16, 200
SLOW_CALLERS = 64


def fault(server: RunningServer, number: signal.Signals) -> dict[str, float]:
    children = psutil.Process(server.process.pid).children(recursive=True)
    (encoder,) = (child for child in children if "/encoder_v" in " ".join(child.cmdline()))
    seconds, started = {}, time.monotonic()
    encoder.send_signal(number)
    with triton.InferenceServerClient(server.url) as client:
        for name, ready in (("noticed_s", False), ("restored_s", True)):
            while client.is_server_ready() != ready:
                time.sleep(0.05)
            seconds[name] = round(time.monotonic() - started, 1)
    return seconds


def burst(client: Client, count: int, seed: int) -> dict[str, float]:
    """Send all at once. A refusal's time includes the client's own quick tries at another replica."""
    pairs = [new_pair(random.Random(seed + index)) for index in range(count)]

    def call(pair: tuple[bytes, bytes]) -> tuple[bool, float]:
        started = time.monotonic()
        try:
            client.caption(*pair)
        except ServiceError:
            return False, time.monotonic() - started
        return True, time.monotonic() - started

    with ThreadPoolExecutor(count) as pool:
        calls = list(pool.map(call, pairs))
    figures: dict[str, float] = {}
    for name, outcome in (("answered", True), ("refused", False)):
        if seconds := [spent for answered, spent in calls if answered == outcome]:
            figures |= {name: len(seconds), f"{name}_median_ms": round(1000 * median(seconds))}
    return figures


def beside_stalled_uploads(server: RunningServer, client: Client) -> dict[str, float]:
    """A healthy caller's median time as a ratio to its usual one. The two are measured in turns."""
    seeds = itertools.count(1000)

    def seconds() -> list[float]:
        pairs = [new_pair(random.Random(next(seeds))) for _ in range(10)]
        return [timeit(partial(client.caption, *pair), number=1) for pair in pairs]

    ratios = {}
    for protocol, stall, url in (
        ("grpc", stalled_grpc_uploads, server.url),
        ("http", stalled_http_uploads, server.http_url),
    ):
        usual, beside = [], []
        for _ in range(3):
            usual += seconds()
            with stall(url, SLOW_CALLERS, 100_000):
                time.sleep(0.5)
                beside += seconds()
        ratios[f"{protocol}_ratio"] = round(median(beside) / median(usual), 2)
    return ratios


def abandoned(server: RunningServer, client: Client) -> dict[str, float]:
    """How long the model stays busy after its callers have given up, beside the time that answering them takes."""
    started = time.monotonic()
    burst(client, SLOW_CALLERS, seed=2000)
    answering = time.monotonic() - started
    with Client(server.url, timeout=0.5) as impatient:
        burst(impatient, SLOW_CALLERS, seed=3000)
    started = time.monotonic()
    while b"tabcap_pending_pairs 0.0" not in urlopen(server.metrics_url).read():
        time.sleep(0.05)
    return {"answering_s": round(answering, 1), "busy_afterwards_s": round(time.monotonic() - started, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    repository, started = parser.parse_args().repository, time.monotonic()
    with running_server(repository, max_pending=ADMITTED) as server, Client(server.url) as client:
        figures = {
            "start_s": round(time.monotonic() - started, 1),
            "full": burst(client, ADMITTED, seed=0),
            "overloaded": burst(client, OFFERED, seed=ADMITTED),
            "killed": fault(server, signal.SIGKILL),
            "stopped": fault(server, signal.SIGSTOP),
        }
    with running_server(repository) as server, Client(server.url) as client:
        figures |= {"stalled": beside_stalled_uploads(server, client), "abandoned": abandoned(server, client)}
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
