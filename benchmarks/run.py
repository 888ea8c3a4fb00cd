"""One run: every model in every precision that this machine can serve, beside the baseline."""

import json
import os
import platform
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import Annotated, Literal

import cpuinfo
import onnxruntime
import typer
from rich.console import Console
from rich.table import Table

from benchmarks import served
from benchmarks.baseline import measure_baseline
from benchmarks.load import Figures, matrix_gflops
from benchmarks.plot import plot
from benchmarks.subjects import MODELS, PATCHES, TRAINED, Variant, checkpoint_for, repository_for, write_pairs
from benchmarks.targets import judge, latency, subject, throughput
from benchmarks.turns import Measurement, take_turns
from tabcap_cli.console import say
from tabcap_export.parity import MismatchError
from tabcap_serving.repository import Repository
from tabcap_serving.runtimes.gpu import gpu_name
from tabcap_serving.triton import has_triton

LEVELS = {"cpu": (1, 4, 16), "cuda": (1, 16, 64, 256)}


def run(
    out: Annotated[Path, typer.Option(help="Gets results.json and results.png, and keeps the exports.")] = Path(
        "build/bench"
    ),
    model: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(MODELS)}; by default all.")] = None,
    device: Annotated[Literal["cpu", "cuda"] | None, typer.Option(help="By default each that is here.")] = None,
    seconds: Annotated[float, typer.Option(min=0, help="The least time at each concurrency.")] = 6,
    trained: Annotated[
        Path | None, typer.Option(help=f"TAB4IDC weights; by default {TRAINED} if it exists, or else random ones.")
    ] = None,
    keep_patches: Annotated[float, typer.Option(help="Below 1, also measure B/16 int8 with so many patches.")] = 1,
    prepare_only: Annotated[bool, typer.Option("--prepare-only", help="Export, and measure nothing.")] = False,
) -> None:
    """Measure latency, throughput and memory, in process and through gRPC. Run it on an idle machine."""
    if unknown := set(model or ()) - set(MODELS):
        raise typer.BadParameter(f"{', '.join(unknown)} is not one of {', '.join(MODELS)}", param_hint="--model")
    gpu = gpu_name() if "CUDAExecutionProvider" in onnxruntime.get_available_providers() else None
    if device == "cuda" and not gpu:
        raise typer.BadParameter('this needs an NVIDIA GPU and the "gpu" extra', param_hint="--device")
    devices: list[str] = [device] if device else ["cpu", "cuda"] if gpu else ["cpu"]
    trained = trained or (TRAINED if TRAINED.exists() else None)
    checkpoints = {name: checkpoint_for(name, out, trained) for name in model or MODELS}
    repositories = {}
    for variant in variants(list(checkpoints), devices, keep_patches, tensorrt=find_spec("tensorrt") is not None):
        say(f"preparing {variant.model} {variant.precision or 'as by default'} {variant.runtime} {variant.device}")
        try:
            repositories[variant] = repository_for(variant, checkpoints[variant.model], out)
        except MismatchError as error:
            if variant.keep_patches == 1:
                raise
            say(f"left out: {error.message}")
    if prepare_only:
        return

    files = write_pairs(out)
    results: Figures = {
        "format_version": 1,
        "machine": machine(gpu),
        "trained": bool(trained),
        "baselines": {},
        "runs": [],
    }
    for (name, where), group in groupby(repositories, lambda variant: (variant.model, variant.device)):
        plan = served.Plan(files, LEVELS[where], seconds, decoded=where == "cuda")
        say(f"measuring {name} on {where}")
        baseline, runs = _measure({variant: repositories[variant] for variant in group}, plan, checkpoints[name])
        results["baselines"] |= {f"{name} {where}": baseline} if baseline else {}
        results["runs"] += runs
    results["targets"] = judge(results)
    (out / "results.json").write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    plot(results, out / "results.png")
    _print(results)
    say(f"wrote {out / 'results.json'} and {out / 'results.png'}")


def variants(models: list[str], devices: list[str], keep_patches: float = 1, *, tensorrt: bool) -> list[Variant]:
    chosen = []
    for model in models:
        if "cpu" in devices:
            chosen += [Variant(model, "fp32"), Variant(model, "int8")] if model in PATCHES else [Variant(model, None)]
            chosen += [Variant(model, "int8", keep_patches=keep_patches)] if model == "b16" and keep_patches < 1 else []
        if "cuda" in devices:
            chosen.append(Variant(model, "fp16", "onnx", "cuda"))
            if tensorrt:
                chosen.append(Variant(model, "fp16", "tensorrt", "cuda"))
    return chosen


def _measure(
    repositories: dict[Variant, Path], plan: served.Plan, checkpoint: Path
) -> tuple[Figures | None, list[Figures]]:
    """One model on one device: its baseline, if it has one, and each variant's figures."""
    ways = {"in_process": served.in_process} | ({"grpc": served.through_grpc} if has_triton() else {})
    starts: dict[object, Callable[[], Measurement]] = {}
    first = next(iter(repositories))
    if first.model in PATCHES:
        starts["baseline"] = partial(measure_baseline, checkpoint, first.device, plan)
    for variant, repository in repositories.items():
        starts |= {(variant, name): partial(way, repository, plan) for name, way in ways.items()}
    measured, runs = take_turns(starts), []
    for variant, repository in repositories.items():
        figures = asdict(variant) | {"precision": Repository(repository).manifest().model.precision}
        figures |= {name: measured[variant, name] for name in ways}
        if variant.device == "cpu" and variant.precision != "int8":
            figures["reuse"] = served.reuse(repository, plan)
        if variant.model == "bundled":
            figures["batch_command"] = served.batch_command(repository, plan)
        runs.append(figures)
    return measured.get("baseline"), runs


def machine(gpu: str | None) -> Figures:
    return {
        "cpu": cpuinfo.get_cpu_info().get("brand_raw", platform.machine()),
        "cores": os.cpu_count(),
        "gpu": gpu,
        "numpy_gflops": matrix_gflops(),
        "libraries": {"onnxruntime": onnxruntime.__version__, **{name: version(name) for name in ("tabcap", "torch")}},
    }


def _print(results: Figures) -> None:
    ways = {f"{key} baseline": way for key, way in results["baselines"].items()}
    for run in results["runs"]:
        name = f"{subject(run)} {run['device']} {run['runtime']}"
        ways |= {f"{name} {way}": run[way] for way in ("in_process", "grpc") if way in run}
    figures = Table("", "p50 ms", "p99 ms", "best pairs/s", "peak MB", box=None)
    for name, way in sorted(ways.items()):
        values = latency(way), way["levels"][0]["p99_ms"], round(throughput(way), 2), way["peak_memory_mb"]
        figures.add_row(name, *map(str, values))
    targets = Table("", "", "measured", "target", "", box=None)
    for row in results["targets"]:
        targets.add_row(
            row["subject"], row["measure"], str(row["value"]), row["target"], "" if row["met"] else "MISSED"
        )
    Console(width=120).print(figures, "", targets)
