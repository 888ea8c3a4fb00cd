"""Throughput and latency against concurrency: one column for each model and device."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from benchmarks.load import Figures

TITLES = {"b16": "TAB4IDC B/16", "b32": "TAB4IDC B/32", "bundled": "the bundled model"}
COLOURS = {"fp32 onnx": "#0072b2", "int8 onnx": "#d55e00", "fp16 onnx": "#009e73", "fp16 tensorrt": "#cc79a7"}
WAYS = {"in_process": ("in process", "-"), "grpc": ("gRPC", "--")}


def plot(results: Figures, path: Path) -> None:
    columns = list(dict.fromkeys((run["model"], run["device"]) for run in results["runs"]))
    figure = Figure(figsize=(max(6, 3.6 * len(columns)), 6), layout="constrained")
    grid = figure.subplots(2, len(columns), squeeze=False, sharex="col")
    legend = {}
    for (model, device), (top, bottom) in zip(columns, grid.T, strict=True):
        lines = [
            (f"{kind}, {label}", run[way]["levels"], COLOURS[kind], style)
            for run in results["runs"]
            if (run["model"], run["device"]) == (model, device) and (kind := f"{run['precision']} {run['runtime']}")
            if run.get("keep_patches", 1) == 1
            for way, (label, style) in WAYS.items()
            if way in run
        ]
        if baseline := results["baselines"].get(f"{model} {device}"):
            lines.append(("the authors' way", baseline["levels"], "#666666", "-"))
        for label, levels, colour, style in lines:
            concurrency = [level["concurrency"] for level in levels]
            for axes, key in ((top, "pairs_per_second"), (bottom, "p50_ms")):
                values = [level[key] for level in levels]
                (legend[label],) = axes.plot(concurrency, values, style, color=colour, marker="o", markersize=4)
        top.set(title=f"{TITLES[model]}, {device}", ylabel="pairs a second", ylim=(0, 1.1 * top.get_ylim()[1]))
        bottom.set(xscale="log", yscale="log", xlabel="pairs in flight", ylabel="median latency, ms")
        bottom.set_xticks(concurrency, map(str, concurrency))
        bottom.set_xticks([], minor=True)
        bottom.yaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)),
            major_formatter=FuncFormatter(lambda value, _: f"{value:,g}"),
            minor_formatter=NullFormatter(),
        )
    for axes in grid.flat:
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=len(columns) + 1, frameon=False)
    figure.savefig(path, dpi=100)
