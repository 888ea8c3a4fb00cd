"""How much longer one caller takes while another's request brings class names that the model has never seen.

python -m benchmarks.new_names [--names 256] [--repository DIR]
"""

import argparse
import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.load import timed
from tabcap import Captioner
from tabcap.bundled import example_pairs
from tabcap.images import read_pair
from tabcap_cli.connection import bundled_repository
from tabcap_clients import Client
from tabcap_serving import Pipeline
from tabcap_serving.server import running_server

USUAL_CALLS = 8  # before that request, and as many after it
MOST_RATIO = 3


def _unseen_pairs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Crops of one example, so that no cache helps."""
    before, after = read_pair(*example_pairs()["arrival"])
    return cycle((before[top:, left:], after[top:, left:]) for top in range(30) for left in range(30))


def beside_new_names(captioner: Captioner, count: int) -> dict[str, float]:
    pairs = _unseen_pairs()
    captioner.caption(*next(pairs))
    usual, beside = [timed(captioner.caption, *next(pairs)) for _ in range(USUAL_CALLS)], []
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(
            captioner.caption, *next(pairs), classes=[f"crate number {number}" for number in range(count)]
        )
        while not slow.done():
            beside.append(timed(captioner.caption, *next(pairs)))
        slow.result()
    usual += [timed(captioner.caption, *next(pairs)) for _ in range(USUAL_CALLS)]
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
    figures = {"in process": beside_new_names(Pipeline(repository), arguments.names)}
    with running_server(repository) as server, Client(server.url, timeout=900) as client:
        figures["through Triton"] = beside_new_names(client, arguments.names)
    print(json.dumps(figures, indent=2))
    sys.exit(1 if any(way["median_ratio"] > MOST_RATIO for way in figures.values()) else 0)


if __name__ == "__main__":
    main()
