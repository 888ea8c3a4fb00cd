import json
from functools import partial

import pytest
import torch
from benchmarks.baseline import Baseline, baseline_captions
from benchmarks.plot import plot
from benchmarks.run import variants
from benchmarks.subjects import write_pairs
from benchmarks.targets import judge
from benchmarks.turns import take_turns
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import served
from tabcap.spec import ModelSpec, Tab4idcSpec
from tabcap_serving import Pipeline
from tabcap_training.checkpoint import load_checkpoint
from tabcap_training.models import build_model


@pytest.mark.parametrize(("patch", "authors_gflop"), [(16, 113.6), (32, 60.3)])
def test_the_baseline_does_as_much_arithmetic_as_the_authors_code(patch, authors_gflop):
    with torch.device("meta"):
        baseline = Baseline(build_model(ModelSpec(name="full", architecture=Tab4idcSpec(patch=patch)))).eval()
        image = torch.zeros(1, 224, 224, 3, dtype=torch.uint8)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        baseline.requires_grad_(False)(image, image)
    assert counter.get_total_flops() / 1e9 == pytest.approx(authors_gflop, rel=0.01)


def test_the_baseline_gives_the_captions_of_the_export(tiny_checkpoint, tiny_repository, noise_pairs):
    checkpoint, pipeline = load_checkpoint(tiny_checkpoint), Pipeline(tiny_repository)
    captions = baseline_captions(Baseline(checkpoint.model, steps=12).eval(), checkpoint, noise_pairs)
    assert captions == [pipeline.caption(*pair).caption for pair in noise_pairs]


def test_a_gpu_adds_float16_on_both_runtimes():
    chosen = variants(["b16"], ["cpu", "cuda"], tensorrt=True)
    assert [(variant.precision, variant.runtime, variant.device) for variant in chosen] == [
        ("fp32", "onnx", "cpu"),
        ("int8", "onnx", "cpu"),
        ("fp16", "onnx", "cuda"),
        ("fp16", "tensorrt", "cuda"),
    ]


@pytest.mark.parametrize("decoded", [False, True])
def test_a_measurement_is_judged_and_plotted(tiny_repository, tmp_path, monkeypatch, decoded):
    monkeypatch.setattr("benchmarks.subjects.SHIFTS", 2)
    plan = served.Plan(write_pairs(tmp_path), (1, 4), 0, decoded)
    measured = take_turns({"tiny": partial(served.in_process, tiny_repository, plan)})["tiny"]
    assert [level["calls"] for level in measured["levels"]] == [18, 24]
    assert measured["levels"][0]["stage_ms_per_pair"].keys() >= {"preprocess", "encoder", "decoder"}

    # A baseline five times as slow for one pair, but with the same throughput.
    baseline = measured | {"levels": [level | {"p50_ms": 5 * level["p50_ms"]} for level in measured["levels"]]}
    run = {"model": "b16", "precision": "fp32", "runtime": "onnx", "device": "cpu", "in_process": measured}
    results = {"baselines": {"b16 cpu": baseline}, "runs": [run]}
    assert [(target["value"], target["met"]) for target in judge(results)] == [(5, True), (1, False), (1, True)]
    assert json.loads(json.dumps(judge(results)))[0]["met"] is True
    plot(results, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
