"""How much longer one caller takes while another's request brings class names that the model has never seen.

python -m benchmarks.new_names [--names 256] [--repository DIR]
"""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from benchmarks.load import timed
from tabcap import Captioner
from tabcap.bundled import example_pairs
from tabcap_cli.connection import bundled_repository
from tabcap_clients import Client
from tabcap_serving import Options, Pipeline
from tabcap_serving.server import running_server

USUAL_CALLS = 8  # before that request, and as many after it
MOST_RATIO = 3


def beside_new_names(captioner: Captioner, count: int) -> dict[str, float]:
    pair = example_pairs()["arrival"]
    captioner.caption(*pair)
    usual, beside = [timed(captioner.caption, *pair) for _ in range(USUAL_CALLS)], []
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(captioner.caption, *pair, classes=[f"crate number {number}" for number in range(count)])
        while not slow.done():
            beside.append(timed(captioner.caption, *pair))
        slow.result()
    usual += [timed(captioner.caption, *pair) for _ in range(USUAL_CALLS)]
    return {
        "usual_ms": round(1000 * median(usual)),
        "calls_beside": len(beside),
        "median_ratio": round(median(beside) / median(usual), 2),
        "worst_ratio": round(max(beside) / median(usual), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--names", type=int, default=256)
    parser.add_argument("--repository", type=Path, help="by default the bundled model")
    arguments = parser.parse_args()
    repository = arguments.repository or bundled_repository()
    figures = {"in process": beside_new_names(Pipeline(repository, options=Options(cache_mb=0)), arguments.names)}
    with (
        running_server(repository, environment={"TABCAP_CACHE_MB": "0"}) as server,
        Client(server.url, timeout=900) as client,
    ):
        figures["through Triton"] = beside_new_names(client, arguments.names)
    print(json.dumps(figures, indent=2))
    sys.exit(1 if any(way["median_ratio"] > MOST_RATIO for way in figures.values()) else 0)


if __name__ == "__main__":
    main()
