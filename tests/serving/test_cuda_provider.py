"""The real CUDA provider of ONNX Runtime, over a stand-in for the card. It places and records, and computes nothing."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import needs
import papers
from cuda_stand_in import build
from tabcap_export import export
from tabcap_serving.repository import Repository

MODELS = [f"{family} {precision}" for family in ("tab4idc", "outliner", "D", "S") for precision in ("fp32", "fp16")]


@pytest.fixture(scope="module")
def probed(tmp_path_factory, tiny_checkpoint, tiny_outliner_checkpoint, tiny_resnet, noise_pairs):
    """For each model, its repository and what the provider did with it. D and S are the two MCCFormers."""
    if not (build.FOLDER / "lib").exists():
        needs.lacking("run `python tests/cuda_stand_in/build.py` first")
    folder = tmp_path_factory.mktemp("cuda")
    checkpoints = {"tab4idc": tiny_checkpoint, "outliner": tiny_outliner_checkpoint}
    checkpoints |= {variant: papers.write_mccformers(tiny_resnet, variant, folder / variant) for variant in "DS"}
    for model in MODELS:
        family, precision = model.split()
        export(checkpoints[family], folder / model, precision=precision, device="cuda", verify_pairs=noise_pairs[:1])
    run = subprocess.run(
        [sys.executable, Path(build.__file__).with_name("probe.py"), *(folder / model for model in MODELS)],
        env=os.environ | {"LD_LIBRARY_PATH": str(build.FOLDER / "lib"), "PYTHONPATH": str(build.FOLDER / "python")},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stderr
    reports = map(json.loads, run.stdout.splitlines())
    return {model: (Repository(folder / model), report) for model, report in zip(MODELS, reports, strict=True)}


@pytest.mark.parametrize("model", MODELS)
def test_every_graph_loads_and_none_copies_a_tensor_to_or_from_the_host(probed, model):
    repository, report = probed[model]
    assert report["crossings"] == {graph: [] for graph in repository.manifest().model.graphs}


@pytest.mark.parametrize("model", MODELS)
def test_the_decoder_is_recorded_once_a_shape_and_replays_nothing_stale(probed, model):
    _, report = probed[model]
    assert report["graphs_recorded"] == 3 * 3  # for each of three buckets, the start and the step with either cache
    assert report["graphs_replayed"] > report["graphs_recorded"]
    assert (report["illegal_calls"], report["stale_uploads"]) == (0, 0)
