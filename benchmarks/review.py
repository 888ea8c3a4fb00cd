"""What verdicts teach, how quickly, and whether a sample's intervals hold. Published labels stand in for the reviewer.

    python -m benchmarks.review land ../shared/data/field/land/oscd OUT
    python -m benchmarks.review cameras ../shared/data/field/clips OUT
    python -m benchmarks.review speed OUT
    python -m benchmarks.review intervals ../shared/data/field/land OUT

OUT keeps the jobs, laid out as by ../shared/field.py. One that is there already is used as it is, and gets no verdict.
"""

import argparse
import csv
import json
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import rasterio

from tabcap import Change, ModelInfo
from tabcap_clients.jobs.findings import Finding
from tabcap_clients.jobs.folder import claim_folder, open_folder
from tabcap_clients.jobs.likeness import mask_of
from tabcap_clients.jobs.pairs.rows import PairRow
from tabcap_clients.jobs.publishing import Publisher, publisher_for
from tabcap_clients.jobs.run import Run
from tabcap_clients.jobs.store import FILE
from tabcap_clients.review.deciding import Order, decide
from tabcap_clients.review.estimates import Z, estimate
from tabcap_clients.review.places import places_of
from tabcap_clients.review.queue import Queue
from tabcap_clients.review.rewriting import Rewriter, rewrite
from tabcap_clients.review.sampling import UNSEEN, allocate, strata_of
from tabcap_clients.review.site import ReviewSite

VERDICTS, DRAWS = 30, 10
TRUE_SHARE = 0.5  # of a polygon that must be labelled as changed
RESTING = ("left", "removed", "parked", "departed")
SLACK, LOOSEST_BOX = 5, 6  # seconds, and times the true box's area, as in field.py
FINDINGS, EARLIER_VERDICTS = 10_000, 500
POINTS, SAMPLES = 300, 1000


def land(data: Path, out: Path) -> None:
    """Of the polygons without a verdict, the shares of the false that go and of the true that stay."""
    totals: dict[str, Counter[str]] = {}
    for label in sorted((data / "label").iterdir()):
        with _copy_of(_raster_job(label, out)) as job, rasterio.open(label) as raster:
            mask, queue = raster.read(1) > 0, Queue(job)
            truth = {row["id"]: _is_true(job.findings.get(row["id"]), mask) for row in queue.lists()["queue"]}
            print(f"{label.stem}: {len(truth)} polygons, {sum(truth.values())} true")
            for way, ids in _choices(truth):
                decide(job, [Order("accept" if truth[id] else "reject", id) for id in ids])
                queue.judge_again()
                total = totals.setdefault(way, Counter())
                for id in truth.keys() - ids:
                    kind = "true" if truth[id] else "false"
                    total.update({kind: 1, f"{kind} gone": bool(queue.judged[id].reason)})
                decide(job, [Order("undo", id) for id in ids])
    for way, total in totals.items():
        gone, kept = total["false gone"] / max(total["false"], 1), 1 - total["true gone"] / max(total["true"], 1)
        print(f"{way}: {gone:.0%} of {total['false']} false go, {kept:.0%} of {total['true']} true stay")


def _choices(truth: dict[str, bool]) -> Iterator[tuple[str, list[str]]]:
    random = np.random.default_rng(0)
    yield f"the queue's first {VERDICTS}", list(truth)[:VERDICTS]
    for _ in range(DRAWS):
        ids = random.permutation(list(truth)).tolist()
        true, false = [id for id in ids if truth[id]], [id for id in ids if not truth[id]]
        true, false = true[: len(true) // 2], false[: len(false) * 2 // 3]  # some must be left to count
        yield f"{VERDICTS} at random", ids[:VERDICTS]
        yield "up to 20 rejected and 10 accepted", false[:20] + true[:10]
        yield f"up to {VERDICTS} rejected and none accepted", false[:VERDICTS]
        yield "one rejected", false[:1]


def _is_true(finding: Finding | None, mask: np.ndarray) -> bool:
    assert finding and finding.change
    height, width = mask.shape
    inside = mask_of(finding.change, (0, 0, width, height), (width, height))
    return bool(mask[inside].sum() >= TRUE_SHARE * max(inside.sum(), 1))


def cameras(data: Path, out: Path) -> None:
    """Each false alarm that still gets through is rejected in its turn, and nothing is accepted."""
    with (data / "events.csv").open() as file:
        labels = [row for row in csv.DictReader(file) if row["event"] != "unlabelled"]
    total = Counter[str]()
    for clip, dwell in {row["clip"]: row["dwell"] for row in labels}.items():
        rows, counts = [row for row in labels if row["clip"] == clip and row["event"] in RESTING], Counter[str]()
        with _copy_of(_job(out / Path(clip).stem, "camera", data / clip, "--dwell", dwell)) as job:
            for finding in sorted(job.findings, key=lambda one: one.start or 0):
                if finding.doubt or not finding.change:
                    continue
                kind, is_gone = _kind_of(finding, rows, clip), bool(job.judge(finding).reason)
                if counts["rejected"]:
                    counts.update({f"later {kind}": 1, f"later {kind} gone": is_gone})
                if kind == "false alarms" and not is_gone:
                    decide(job, [Order("reject", finding.id)])
                    counts["rejected"] += 1
        print(clip, dict(counts))
        total.update(counts)
    print("all", dict(total))


def _kind_of(finding: Finding, rows: list[dict[str, str]], clip: str) -> str:
    event = finding.record
    if event["event"] not in RESTING:
        return "visitors"
    left, top, right, bottom = event["box"]
    for row in rows:
        x0, y0, x1, y1 = map(float, row["box"].split())
        is_then = float(row["start_s"]) - SLACK <= event["start"] <= float(row["end_s"]) + SLACK
        is_there = left <= (x0 + x1) / 2 <= right and top <= (y0 + y1) / 2 <= bottom
        is_tight = (right - left) * (bottom - top) <= LOOSEST_BOX * (x1 - x0) * (y1 - y0)
        if event["event"] == row["event"] and is_then and is_there and is_tight:
            return f"true {row['category']}s"
    # In the car park only the marked spaces are labelled.
    return "other vehicles" if clip.startswith("pklot") and event["category"] == "vehicle" else "false alarms"


def speed(out: Path) -> None:
    """Processor time from the page's request to its answer, which holds every list."""
    random = np.random.default_rng(0)
    model = ModelInfo(name="none", version=1, fingerprint="", size=224, grid=16, threshold=0.5)
    looks = random.normal(size=(50, 256))
    out.mkdir(parents=True, exist_ok=True)
    run = Run.of("batch", model, {"source": "none", "view": "cameras"}, {})
    with TemporaryDirectory(dir=out) as folder, claim_folder(Path(folder), run) as store:
        job = publisher_for(store)
        with store.transaction():
            for number in range(FINDINGS):
                x, y = random.integers(0, 600, 2).tolist()
                embedding = (looks[number % len(looks)] + random.normal(0, 0.1, 256)).round(3).tolist()
                change = Change(caption="a change", box=(x, y, x + 40, y + 40), score=0.9, embedding=embedding)
                row = PairRow(id=f"pair-{number}", before="", after="", status="changed", changed=True, size=(640, 640))
                job.answers.put(row.model_copy(update={"changes": [change]}))
                job.findings.put(Finding(id=f"change-{number}", scene=row.id, change=change))
        decide(job, [Order("reject", f"change-{number}") for number in range(EARLIER_VERDICTS)])
        site = ReviewSite(job, places_of(job), Rewriter(job.folder, print), _no_model).site()
        numbers = iter(range(EARLIER_VERDICTS, FINDINGS))

        def slowest() -> float:
            seconds = []
            for number in islice(numbers, 5):
                start, body = time.process_time(), json.dumps({"action": "reject", "id": f"change-{number}"})
                json.dumps(site.actions["/decide"](body.encode(), {}))
                seconds.append(time.process_time() - start)
            return max(seconds)

        print(f"the slowest of five verdicts: {slowest():.2f} s", flush=True)
        start = time.process_time()
        with ThreadPoolExecutor(1) as writer:
            writing = writer.submit(rewrite, job.folder)
            while time.process_time() < start + 1 and not writing.done():
                time.sleep(0.1)
            print(f"while the files are written, with that work's share: {slowest():.2f} s", flush=True)
            writing.result()
        print(f"writing the files: {time.process_time() - start:.0f} s")


def _no_model() -> Any:
    raise AssertionError("a verdict needs no model")


def intervals(data: Path, out: Path) -> None:
    """How often the 95% interval holds the labelled area of change, over many samples of each scene."""
    random = np.random.default_rng(0)
    print("scene\tchanged\tcovered\tby 1.96 standard errors\tits width over theirs")
    for label in sorted(data.glob("*/label/*")):
        with rasterio.open(_raster_job(label, out) / "changes.tif") as mapped, rasterio.open(label) as raster:
            strata, is_changed = strata_of(mapped, 0, 0, 0), raster.read(1) > 0
        codes = np.setdiff1d(strata, [UNSEEN])
        pixels = np.array([np.bincount(is_changed[strata == code], minlength=2) for code in codes])
        pixels = pixels[pixels.sum(axis=1) > 1]
        sizes, share = pixels.sum(axis=1), pixels[:, 1].sum() / pixels.sum()
        points, results = allocate(sizes, POINTS), []
        for changed in random.hypergeometric(pixels[:, 1], pixels[:, 0], points, (SAMPLES, len(points))):
            found = estimate(np.stack([points - changed, changed], axis=1), sizes, np.zeros(len(sizes), int))
            low, high, margin = found.lows[1], found.highs[1], Z * found.share_errors[1]
            results.append((low <= share <= high, abs(found.shares[1] - share) <= margin, high - low, 2 * margin))
        covered, plainly, width, plain_width = np.mean(results, axis=0)
        name = f"{label.parents[1].name}/{label.stem}"
        print(f"{name}\t{share:.1%}\t{covered:.1%}\t{plainly:.1%}\t{width / plain_width:.2f}")


def _raster_job(label: Path, out: Path) -> Path:
    data = label.parents[1]
    return _job(out / data.name / label.stem, "raster", data / "A" / label.name, data / "B" / label.name)


def _job(folder: Path, *arguments: object) -> Path:
    if not (folder / "report.html").exists():
        subprocess.run([sys.executable, "-m", "tabcap_cli", *map(str, arguments), "--out", folder], check=True)
    return folder


@contextmanager
def _copy_of(folder: Path) -> Iterator[Publisher[Any]]:
    with TemporaryDirectory() as copy:
        with closing(sqlite3.connect(folder / FILE)) as source, closing(sqlite3.connect(Path(copy, FILE))) as target:
            source.backup(target)
        with open_folder(Path(copy), write=True) as store:
            yield publisher_for(store)


def main() -> None:
    parts: dict[str, Any] = {"land": land, "cameras": cameras, "speed": speed, "intervals": intervals}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("folders", nargs="+", type=Path)
    arguments = parser.parse_args()
    parts[arguments.part](*arguments.folders)


if __name__ == "__main__":
    main()
