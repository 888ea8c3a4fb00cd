"""Try every way of serving on a GPU, and write one file that tells what worked and how fast it was.

    python -m benchmarks.gpu_check [--out build/gpu-check.json] [--checkpoint DIR ...] [--rehearse]

Each way is exported, compared with the CPU's float32 answers, served through Triton, and timed with and without CUDA
graphs. Each check has a process of its own, so a crash costs no other its turn. The file holds no image of yours.
"""

import argparse
import json
import multiprocessing
import os
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from importlib import metadata
from itertools import cycle
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from benchmarks import served
from benchmarks.load import Figures
from benchmarks.run import LEVELS, machine
from benchmarks.subjects import TRAINED, checkpoint_for, write_pairs
from benchmarks.targets import latency, throughput
from benchmarks.turns import Measurement
from tabcap import Edit
from tabcap_cli.console import say
from tabcap_export import export
from tabcap_serving import Options, Pipeline
from tabcap_serving.repository import Device, Precision, Runtime
from tabcap_serving.runtimes.gpu import gpu_name

WAYS: tuple[tuple[Precision, Runtime], ...] = (("fp32", "onnx"), ("fp16", "onnx"), ("fp16", "tensorrt"))
COMPARED_PAIRS = 24
SCORE_TOLERANCES = {"fp32": 1e-3, "fp16": 5e-2}
AIM = {"p50_ms": 10, "pairs_per_second": 3000}  # for B/16 on an H100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("build/gpu-check.json"))
    parser.add_argument("--checkpoint", type=Path, action="append", help="by default B/16 and the bundled model")
    parser.add_argument("--seconds", type=float, default=3, help="the least time at each concurrency")
    parser.add_argument("--rehearse", action="store_true", help="run the GPU's graphs on the CPU, to try this check")
    options = parser.parse_args()
    if not (gpu := gpu_name()) and not options.rehearse:
        sys.exit("nvidia-smi finds no GPU here; --rehearse runs the same checks on the CPU")
    device: Device = "cpu" if options.rehearse else "cuda"
    packages = {each.name: each.version for each in metadata.distributions()}
    report: Figures = {
        "format_version": 1,
        "ran_on": device,
        "machine": machine(gpu),
        "packages": {n: v for n, v in sorted(packages.items()) if n.startswith(("nvidia", "cuda", "tensorrt", "onnx"))},
        "aim": AIM,
        "checks": {},
    }
    options.out.parent.mkdir(parents=True, exist_ok=True)

    def check(name: str, function: Callable[..., Figures], *arguments: object, **variables: str) -> bool:
        report["checks"][name] = found = _isolated(function, arguments, {"TABCAP_DEVICE": device, **variables})
        options.out.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
        say(f"{name}: {found['error'].splitlines()[-1] if 'error' in found else found.get('summary', 'passed')}")
        return "error" not in found

    with TemporaryDirectory(dir=options.out.parent) as scratch:
        work, trained = Path(scratch), TRAINED if TRAINED.exists() else None
        plan = served.Plan(write_pairs(work), (1, 4) if options.rehearse else LEVELS["cuda"], options.seconds, True)
        checkpoints = options.checkpoint or [checkpoint_for(name, work, trained) for name in ("b16", "bundled")]
        for number, checkpoint in enumerate(checkpoints, 1):
            model, reference = f"{number} {checkpoint.name}", work / f"{number}-cpu"
            if not check(f"{model}, CPU: export", _export, checkpoint, reference, "fp32", "onnx", "cpu"):
                continue
            for precision, runtime in WAYS:
                way, folder = f"{model}, {precision} {runtime}", work / f"{number}-{precision}-{runtime}"
                # Export runs what it made. Without CUDA graphs, a fault in those shows in the next check alone.
                exported = checkpoint, folder, precision, runtime, "cuda"
                if not check(f"{way}: export", _export, *exported, TABCAP_CUDA_GRAPHS="0"):
                    continue
                check(f"{way}: answers", _compare, folder, reference, plan, SCORE_TOLERANCES[precision])
                if precision == "fp16":
                    check(f"{way}: in process", _time, served.in_process, folder, plan)
                    check(f"{way}: no CUDA graphs", _time, served.in_process, folder, plan, TABCAP_CUDA_GRAPHS="0")
                    check(f"{way}: through Triton", _time, served.through_grpc, folder, plan)
    failed = sum("error" in found for found in report["checks"].values())
    say(f"{failed} of {len(report['checks'])} checks failed. The file to send back is {options.out}")
    sys.exit(1 if failed else 0)


def _isolated(function: Callable[..., Figures], arguments: tuple[object, ...], variables: dict[str, str]) -> Figures:
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_variables, (variables,)) as worker:
            return worker.submit(function, *arguments).result()
    except Exception:  # whatever went wrong is what the file is for
        return {"error": traceback.format_exc()}


def _set_variables(variables: dict[str, str]) -> None:
    os.environ.update(variables)


def _export(checkpoint: Path, folder: Path, precision: Precision, runtime: Runtime, device: Device) -> Figures:
    return export(checkpoint, folder, precision=precision, runtime=runtime, device=device).verification.model_dump()


def _compare(repository: Path, reference: Path, plan: served.Plan, tolerance: float) -> Figures:
    """Pairs are asked one by one and all at once, so that several of the decoder's buckets are replayed."""
    ours, theirs = Pipeline(repository), Pipeline(reference, options=Options(device="cpu"))
    edits = [None, None, None, Edit(zero=True) if ours.info().editable else None]
    cases = list(zip(plan.files[:COMPARED_PAIRS], cycle(edits)))
    expected, found = [theirs.caption(*pair, edit=edit) for pair, edit in cases], []
    for callers in (1, len(cases)):
        with ThreadPoolExecutor(callers) as pool:
            found += pool.map(lambda case: ours.caption(*case[0], edit=case[1]), cases)
    both = list(zip(found, expected * 2, strict=True))
    same, gap = fmean(a.caption == b.caption for a, b in both), max(abs(a.score - b.score) for a, b in both)
    summary = f"{same:.0%} of the captions are the CPU's, and scores differ by at most {gap:.1g}"
    figures = {"same_caption": same, "score_difference": gap, "summary": summary}
    # Export has judged the ties in float32's own choices; a buffer that is stale or shared spoils far more than those.
    return figures if gap <= tolerance and same >= 0.75 else figures | {"error": summary}


def _time(way: Callable[[Path, served.Plan], Measurement], repository: Path, plan: served.Plan) -> Figures:
    measurement = way(repository, plan)
    try:
        while True:
            next(measurement)
    except StopIteration as end:
        return end.value | {"summary": f"{latency(end.value)} ms, {throughput(end.value):.0f} pairs/s"}


if __name__ == "__main__":
    main()
