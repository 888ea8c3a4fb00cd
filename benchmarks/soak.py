"""A long run with bad input mixed in: does memory stay flat, and does every request get the answer it should?

python -m benchmarks.soak build/model_repository --minutes 15
"""

import argparse
import io
import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from PIL import Image

from tabcap import Edit, InputError, TabcapError
from tabcap.bundled import example_pairs
from tabcap_clients import Client
from tabcap_clients.client.operations import Replica
from tabcap_serving.server import running_server

KINDS = {"plain": 12, "mask": 2, "override": 2, "truncated": 2, "not an image": 1, "bad override": 1}
BAD = ("truncated", "not an image", "bad override")


def new_pair(chance: random.Random) -> tuple[bytes, bytes]:
    """An example, cropped and scaled at random so that the caches keep turning over."""
    left, top, scale = chance.randrange(20), chance.randrange(20), chance.uniform(0.6, 3)
    files = []
    for path in chance.choice(list(example_pairs().values())):
        with Image.open(path) as image:
            size = round(image.width * scale), round(image.height * scale)
            image.resize(size, box=(left, top, *image.size)).save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    return files[0], files[1]


def send(client: Client, kind: str, seed: int, grid: int) -> str:
    chance = random.Random(seed)
    before, after = new_pair(chance)
    before = {"truncated": before[: len(before) // 2], "not an image": chance.randbytes(50_000)}.get(kind, before)
    edits = {"mask": Edit(ignore=((0, 0, 50, 50),)), "override": Edit(zero=True)}
    edits["bad override"] = Edit(after=[[1.0] * grid] * grid)
    try:
        client.caption(before, after, edit=edits.get(kind))
    except TabcapError as error:
        return "refused, rightly" if isinstance(error, InputError) and kind in BAD else f"WRONG: {kind}: {error.code}"
    return f"WRONG: {kind}: answered" if kind in BAD else "answered"


def reading(url: str, launcher: psutil.Process) -> dict[str, float]:
    samples = Replica(url).samples()
    processes = [launcher, *launcher.children(recursive=True)]
    return {
        "memory_mib": round(sum(sample.value for sample in samples if sample.name == "tabcap_memory_bytes") / 2**20),
        "open_files": sum(process.num_fds() for process in processes),
        "restarts": sum(sample.value for sample in samples if sample.name == "tabcap_restarts_total"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("--minutes", type=int, default=15)
    parser.add_argument("--rate", type=float, default=2, help="requests a second")
    options = parser.parse_args()
    chance, callers = random.Random(0), threading.Semaphore(8)
    with running_server(options.repository) as server, Client(server.url) as client, ThreadPoolExecutor(8) as pool:
        launcher, grid, sent = psutil.Process(server.process.pid), client.info().grid, []
        print(json.dumps({"minute": 0, **reading(server.url, launcher)}), flush=True)
        for minute in range(1, options.minutes + 1):
            end = time.monotonic() + 60
            while time.monotonic() < end:
                callers.acquire()
                (kind,) = chance.choices(list(KINDS), list(KINDS.values()))
                sent.append(pool.submit(send, client, kind, len(sent), grid))
                sent[-1].add_done_callback(lambda _: callers.release())
                time.sleep(chance.expovariate(options.rate))
            print(json.dumps({"minute": minute, "requests": len(sent), **reading(server.url, launcher)}), flush=True)
        outcomes = Counter(request.result() for request in sent)
    print(json.dumps(outcomes))
    raise SystemExit(any(outcome.startswith("WRONG") for outcome in outcomes))


if __name__ == "__main__":
    main()
