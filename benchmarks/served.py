"""Measuring an exported model. Nothing here imports torch, whose memory would be counted."""

import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from pathlib import Path
from statistics import median

from prometheus_client.parser import text_string_to_metric_families

from benchmarks.load import Figures, closed_loop, peak_memory
from tabcap import Captioner, Edit
from tabcap.images import ImageSource, read_image, resize
from tabcap_clients import Client
from tabcap_serving import Options, Pipeline

COMPARED_PAIRS = 4


@dataclass(frozen=True)
class Plan:
    files: Sequence[tuple[Path, Path]]
    levels: tuple[int, ...]
    seconds: float
    decoded: bool
    """Send pixels of the model's size, which leaves image decoding out."""

    def pairs(self, size: int) -> Sequence[tuple[ImageSource, ImageSource]]:
        if not self.decoded:
            return self.files
        return [(resize(read_image(before), size), resize(read_image(after), size)) for before, after in self.files]


def in_process(repository: Path, plan: Plan) -> Figures:
    with peak_memory() as memory:
        pipeline = Pipeline(repository)

        def seconds() -> dict[str, float]:
            totals = pipeline.counters().items()
            return {name.removesuffix("_seconds"): total for name, total in totals if name.endswith("_seconds")}

        figures = _sweep(pipeline, plan, seconds)
    return figures | memory


def through_grpc(repository: Path, plan: Plan) -> Figures:
    from tabcap_serving.server import running_server

    with (
        running_server(repository, max_pending=max(64, *plan.levels)) as server,
        Client(server.url) as client,
        peak_memory(server.process.pid) as memory,
    ):
        figures = _sweep(client, plan, lambda: _stage_seconds(server.metrics_url))
    return figures | memory


def _sweep(captioner: Captioner, plan: Plan, stage_seconds: Callable[[], Mapping[str, float]]) -> Figures:
    pairs, turn = plan.pairs(captioner.info().size), count(COMPARED_PAIRS)
    captions = [captioner.caption(*pair).caption for pair in pairs[:COMPARED_PAIRS]]  # this also warms it up
    levels = []
    for concurrency in plan.levels:
        before = stage_seconds()
        level = closed_loop(
            lambda: captioner.caption(*pairs[next(turn) % len(pairs)]),
            concurrency,
            plan.seconds,
            least=max(8, 2 * concurrency),
        )
        spent = {stage: total - before.get(stage, 0) for stage, total in stage_seconds().items()}
        level["stage_ms_per_pair"] = {stage: round(1000 * total / level["calls"], 2) for stage, total in spent.items()}
        levels.append(level)
    return {"levels": levels, "captions": captions}


def _stage_seconds(metrics_url: str) -> dict[str, float]:
    with urllib.request.urlopen(metrics_url) as response:
        families = text_string_to_metric_families(response.read().decode())
    totals: Counter[str] = Counter()
    for sample in (sample for family in families for sample in family.samples):
        if sample.name == "tabcap_stage_seconds_sum":
            totals[sample.labels["stage"]] += sample.value  # type: ignore[assignment]
    return dict(totals)


def reuse(repository: Path, plan: Plan) -> Figures:
    """What the caches save: on an edit of a pair just seen, and on a video, where each frame is in two pairs."""
    pipeline, edit = Pipeline(repository), Edit(ignore=((0, 0, 64, 64),))
    pipeline.caption(*plan.files[-1])
    first, edited = [], []
    for pair in plan.files[:6]:
        first.append(_seconds(lambda: pipeline.caption(*pair)))  # noqa: B023
        edited.append(_seconds(lambda: pipeline.caption(*pair, edit=edit)))  # noqa: B023

    frames = [read_image(after) for _, after in plan.files[6:]]

    def rate(captioner: Pipeline, pairs: list[tuple[ImageSource, ImageSource]]) -> float:
        turn = count()
        level = closed_loop(lambda: captioner.caption(*pairs[next(turn) % len(pairs)]), 8, plan.seconds, least=24)
        return level["pairs_per_second"]

    # Even with no cache, a batch encodes a frame only once; so the slow side gets pairs that share none.
    apart = rate(Pipeline(repository, options=Options(cache_mb=0)), list(zip(frames[::2], frames[1::2], strict=False)))
    return {
        "first_ms": round(1000 * median(first), 1),
        "edit_ms": round(1000 * median(edited), 1),
        "separate_pairs_per_second": apart,
        "video_pairs_per_second": rate(pipeline, list(pairwise(frames))),
    }


def batch_command(repository: Path, plan: Plan) -> Figures:
    """`tabcap batch` from start to exit, report included."""
    with tempfile.TemporaryDirectory() as out:
        arguments = ["batch", str(plan.files[0][0].parents[1]), "--out", out, "--repository", str(repository)]
        command = [sys.executable, "-m", "tabcap_cli", *arguments]
        seconds = _seconds(lambda: subprocess.run(command, check=True, capture_output=True))
    return {"pairs": len(plan.files), "pairs_per_second": round(len(plan.files) / seconds, 2)}


def _seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started
