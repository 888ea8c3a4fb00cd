"""The tracked Triton configuration, and what export makes of it."""

import subprocess
import sys

import pytest
import tritonclient.grpc as triton
from google.protobuf import text_format

import served
from tabcap_export import export
from tabcap_export.triton_config import TEMPLATES, ensemble_config, read_template, stage_config
from tabcap_serving import Pipeline
from tabcap_serving.families import stage_classes
from tabcap_serving.repository import Repository


@pytest.mark.parametrize(("max_batch", "expected"), [(16, [4, 16, 8, 16]), (2, [2, 2, 2, 2])])
def test_a_stage_that_gains_nothing_from_a_large_batch_asks_for_a_small_one(
    tiny_outliner_repository, max_batch, expected
):
    model = Repository(tiny_outliner_repository).manifest().model.model_copy(update={"max_batch": max_batch})
    stages = stage_classes(model)
    configs = [stage_config(name, stages[name], model) for name in ("preprocess", "encoder", "naming", "decoder")]
    assert [size for config in configs for size in config.dynamic_batching.preferred_batch_size] == expected


def test_a_stage_that_runs_no_graph_does_not_load_onnx_runtime(tiny_outliner_repository):
    script = """
import pathlib, sys
from tabcap_serving.families import load_stage
for name in ("preprocess", "regions", "result", "bottleneck"):
    load_stage(name, pathlib.Path(sys.argv[1], f"{name}_v1", "1"))
    print("onnxruntime" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tiny_outliner_repository], text=True)
    assert printed.split() == ["False", "False", "False", "True"]


def test_each_stage_batches_and_the_ensemble_takes_the_whole_request(tiny_outliner_repository):
    model = Repository(tiny_outliner_repository).manifest().model
    for variant in (model, model.model_copy(update={"backend": "native"})):
        for name, stage in stage_classes(variant).items():
            assert read_template(name).name == name
            assert stage_config(name, stage, variant).HasField("dynamic_batching")
    assert {tensor.name: (list(tensor.dims), tensor.optional) for tensor in ensemble_config(model).input} == {
        "before": ([1], False),
        "after": ([1], False),
        "attention_override": ([2, 37], True),
        "override_weight": ([2], True),
        "patch_mask": ([2, 37], True),
        **dict.fromkeys(("classes", "view", "embeddings", "align"), ([1], True)),
        "followed": ([model.spec.tokens], True),
    }


def test_triton_runs_the_native_wiring_when_python_stands_in_for_its_backends(
    tiny_outliner_checkpoint, tiny_outliner_repository, noise_pairs, tmp_path
):
    """The wheel has no native backend, but it can check the rest: the schema, the steps and the tensors."""
    export(tiny_outliner_checkpoint, tmp_path, backend="native", device="cpu", verify_pairs=noise_pairs[:1])
    for name in ("image_encoder", "pair_encoder", "bottleneck"):
        file = tmp_path / f"{name}_v1" / "config.pbtxt"
        config = text_format.Parse(file.read_text(), triton.model_config_pb2.ModelConfig())
        assert config.backend == "onnxruntime"
        assert (file.parent / "1" / config.default_model_filename).is_file()
        config.backend, config.default_model_filename = "python", ""
        file.write_text(str(config))
        source = (TEMPLATES / "bottleneck" / "model.py").read_text()
        (file.parent / "1" / "model.py").write_text(source.replace("bottleneck", name))
    pairs = [(served.png(seed), served.png(seed + 1)) for seed in (0, 2)]
    with served.serving(tmp_path) as server, triton.InferenceServerClient(server.url) as plain:
        results = served.results(plain.infer("tabcap", served.inputs(pairs)))
    for pair, result in zip(pairs, results, strict=True):
        expected = Pipeline(tiny_outliner_repository).caption(*pair)
        assert (result["caption"], result["score"]) == (expected.caption, pytest.approx(expected.score, abs=1e-3))
