"""The bundled model's time for one pair, by how much has changed, and the stages in which that time goes.

python -m benchmarks.bundled [--out build/bench] [--pairs 60]
"""

import argparse
import json
from collections import Counter
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from benchmarks.load import timed
from benchmarks.subjects import write_pairs
from tabcap.images import read_image
from tabcap_cli.connection import bundled_repository
from tabcap_serving import Options, Pipeline

CASES = {"quiet": "unchanged", "arrival": "one change", "departure": "two changes", "crowd": "crowded"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/bench"))
    parser.add_argument("--pairs", type=int, default=60, help="of each kind")
    arguments = parser.parse_args()
    model = Pipeline(bundled_repository(), options=Options(cache_mb=0))
    files = write_pairs(arguments.out)
    files += [_crowd(pair) for pair in files if pair[0].stem.endswith("departure")]
    for example, case in CASES.items():
        warm_up, *pairs = [pair for pair in files if pair[0].stem.endswith(example)][: arguments.pairs + 1]
        changes = len(model.caption(*warm_up).changes)
        earlier = Counter(model.counters())
        milliseconds = round(1000 * median(timed(model.caption, *pair) for pair in pairs), 1)
        stages = {
            name.removesuffix("_seconds"): round(1000 * total / len(pairs), 1)
            for name, total in (Counter(model.counters()) - earlier).items()
            if name.endswith("_seconds")
        }
        print(json.dumps({"case": case, "changes": changes, "p50_ms": milliseconds, "stage_ms": stages}))


def _crowd(pair: tuple[Path, Path]) -> tuple[Path, Path]:
    """Four copies of the view in one picture of the same size."""
    before, after = (path.parents[2] / "crowds" / path.parent.name / f"{path.stem}-crowd.jpg" for path in pair)
    for source, path in zip(pair, (before, after), strict=True):
        pixels = read_image(source)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.tile(pixels, (2, 2, 1))).resize(pixels.shape[1::-1]).save(path, quality=90)
    return before, after


if __name__ == "__main__":
    main()
