"""How the bundled model fares when the camera has moved, and what looking for that costs when it has not.

    python -m benchmarks.alignment ../shared/data/test-cameras/pairs.csv [--moves 2] [--repository DIR]

The manifest needs the columns `before`, `after` and `changed`. Each after picture is turned by 3 to 8°, zoomed by up to
a quarter and skewed. Where that uncovers a corner, it is black for one move and mirrored for the next.
"""

import argparse
import csv
import json
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np

from tabcap import Result
from tabcap.images import read_pair
from tabcap_cli.connection import bundled_repository
from tabcap_serving import Options, Pipeline

BORDERS = (cv2.BORDER_CONSTANT, cv2.BORDER_REFLECT)
SKEW = 0.03  # the most that a corner moves, as a share of the side
AT_LEAST = {"changes found": 0.97, "unchanged and quiet": 0.9, "unchanged and quiet or warned": 0.97}
MOST_ADDED_TIME = 0.05


def knocked(pixels: np.ndarray, random: np.random.Generator, border: int) -> np.ndarray:
    height, width = pixels.shape[:2]
    angle, zoom = random.uniform(3, 8) * random.choice([-1, 1]), random.uniform(1, 1.25)
    turn = np.vstack([cv2.getRotationMatrix2D((width / 2, height / 2), angle, zoom), [0, 0, 1]])
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    skewed = corners + random.uniform(-SKEW, SKEW, (4, 2)) * (width, height)
    skew = cv2.getPerspectiveTransform(corners, skewed.astype(np.float32))
    return cv2.warpPerspective(pixels, skew @ turn, (width, height), borderMode=border)


def outcomes(result: Result, changed: bool) -> dict[str, bool]:
    warned = any(warning.code == "not_aligned" for warning in result.warnings)
    common = {"warped": result.alignment is not None, "warned": warned}
    if changed:
        return common | {"changes found": result.changed}
    return common | {
        "unchanged and quiet": not result.changed,
        "unchanged and quiet or warned": warned or not result.changed,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--moves", type=int, default=2, help="of each pair")
    parser.add_argument("--repository", type=Path, help="by default the bundled model")
    arguments = parser.parse_args()
    model = Pipeline(arguments.repository or bundled_repository(), options=Options(cache_mb=0))
    random = np.random.default_rng(0)
    tallies: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    seconds: Counter[str] = Counter()

    def ask(way: str, before: np.ndarray, after: np.ndarray, changed: bool, align: bool) -> None:
        started = time.process_time()
        result = model.caption(before, after, align=align)
        seconds[way] += time.process_time() - started  # type: ignore[assignment]  # a Counter adds floats too
        for name, outcome in outcomes(result, changed).items():
            tallies[way][name].append(outcome)

    with arguments.manifest.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    for number, row in enumerate(rows):
        before, after = read_pair(*(arguments.manifest.parent / row[side] for side in ("before", "after")))
        changed = row["changed"] == "1"
        if not number:
            model.caption(before, after)  # to warm up
        for align in (True, False) if number % 2 else (False, True):  # whichever comes second finds warmer caches
            ask("as taken" if align else "as taken, align off", before, after, changed, align)
        for move in range(arguments.moves):
            moved = knocked(after, random, BORDERS[(number + move) % 2])
            ask("moved", before, moved, changed, align=True)
            if not move:
                ask("moved, align off", before, moved, changed, align=False)

    for way, tally in tallies.items():
        print(json.dumps({"pairs": way} | {name: f"{sum(values)} of {len(values)}" for name, values in tally.items()}))
    added = seconds["as taken"] / seconds["as taken, align off"] - 1
    missed = [name for name, least in AT_LEAST.items() if fmean(tallies["moved"][name]) < least]
    missed += ["added time"] * (added >= MOST_ADDED_TIME)
    print(json.dumps({"added processor time, as taken": round(added, 3), "missed": missed}))
    sys.exit(1 if missed else 0)


if __name__ == "__main__":
    main()
