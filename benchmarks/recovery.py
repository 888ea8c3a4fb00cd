"""How long a server takes to start, to notice and mend a fault, and to refuse overload.

python -m benchmarks.recovery build/model_repository
"""

import argparse
import json
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import psutil
import tritonclient.grpc as triton

from benchmarks.soak import new_pair
from tabcap import ServiceError
from tabcap_clients import Client
from tabcap_serving.server import RunningServer, running_server

ADMITTED, OFFERED = 16, 200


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
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
