"""The targets, each a ratio between figures of one run on the CPU."""

from collections.abc import Iterator

from benchmarks.load import Figures

SPEED_UPS = {("b16", "fp32"): (5, 2.8), ("b32", "fp32"): (7, 4), ("b16", "int8"): (14, 7), ("b32", "int8"): (14, 8)}
"""Over the baseline: one pair's latency, and best throughput."""


def latency(way: Figures) -> float:
    return way["levels"][0]["p50_ms"]


def throughput(way: Figures) -> float:
    return max(level["pairs_per_second"] for level in way["levels"])


def subject(run: Figures) -> str:
    share = run.get("keep_patches", 1)
    return f"{run['model']} {run['precision']}" + (f", {share:.0%} of patches" if share < 1 else "")


def judge(results: Figures) -> list[Figures]:
    return [
        {"subject": subject(run), **target}
        for run in results["runs"]
        if run["device"] == "cpu"
        for target in _targets(run, results)
    ]


def _targets(run: Figures, results: Figures) -> Iterator[Figures]:
    local = run["in_process"]
    if goals := SPEED_UPS.get((run["model"], run["precision"])):
        baseline = results["baselines"][f"{run['model']} cpu"]
        yield _at_least("latency, times faster than the baseline", latency(baseline) / latency(local), goals[0])
        yield _at_least("throughput, times the baseline's", throughput(local) / throughput(baseline), goals[1])
        if run["precision"] == "fp32":
            same = [ours == theirs for ours, theirs in zip(local["captions"], baseline["captions"], strict=True)]
            yield _at_least("share of captions that equal the baseline's", sum(same) / len(same), 1)
    if served := run.get("grpc"):
        yield _at_least("gRPC throughput, share of in-process", throughput(served) / throughput(local), 0.85)
        yield _at_most("gRPC latency, ms above in-process", latency(served) - latency(local), 25)
        if run["model"] == "bundled":
            yield _at_most("the whole server's memory, MB", served["peak_memory_mb"], 2000)
    if batch := run.get("batch_command"):
        rate = 100 * batch["pairs_per_second"] / batch["numpy_gflops"]
        yield _at_least("tabcap batch, pairs/s for each 100 GFLOP/s", rate, 5)
    if reuse := run.get("reuse"):
        least = 10 if run["model"] == "b16" else 5
        yield _at_least("an edit, times faster than the first call", reuse["first_ms"] / reuse["edit_ms"], least)
        gain = reuse["video_pairs_per_second"] / reuse["separate_pairs_per_second"]
        yield _at_least("a video, times the throughput of separate pairs", gain, 1.6)


def _at_least(name: str, value: float, least: float) -> Figures:
    return {"measure": name, "value": round(value, 2), "target": f"≥ {least}", "met": value >= least}


def _at_most(name: str, value: float, most: float) -> Figures:
    return {"measure": name, "value": round(value, 2), "target": f"≤ {most}", "met": value <= most}
