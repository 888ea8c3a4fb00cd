"""TensorRT for RTX builds without a GPU, so every graph is parsed and built here. No engine is run."""

import sys
from importlib.util import find_spec
from types import SimpleNamespace

import onnx
import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

import needs
import papers
import tiny
from tabcap import SetupError
from tabcap_export import export
from tabcap_export.engines import EngineBuilder
from tabcap_serving import Options, Pipeline
from tabcap_serving.repository import EngineBuild, Repository
from tabcap_serving.runtimes import tensorrt
from tabcap_serving.runtimes.gpu import gpu_name

GRAPHS = {"image_encoder", "pair_encoder", "bottleneck", "decoder_start", "decoder_step"}
NAMING_GRAPHS = {"closeup_encoder", "closeup_pooling", "naming", "text_encoder"}


@pytest.fixture(scope="module")
def engines(tmp_path_factory, tiny_outliner_checkpoint, noise_pairs):
    if not find_spec("tensorrt_rtx"):
        needs.lacking("tensorrt-rtx is not installed")
    folder = tmp_path_factory.mktemp("engines")
    options = {"precision": "fp16", "runtime": "tensorrt", "backend": "native", "max_batch": 4}
    export(tiny_outliner_checkpoint, folder, verify_pairs=noise_pairs[:1], **options)
    return folder


def test_every_graph_is_portable_and_built(engines):
    assert {path.stem for path in engines.glob("*/1/*.plan") if path.stat().st_size} >= GRAPHS | NAMING_GRAPHS
    assert {node.domain for path in engines.glob("*/1/*.onnx") for node in onnx.load(path).graph.node} == {""}


def test_the_papers_model_builds_in_float32(engines, tiny_checkpoint, tmp_path, noise_pairs):
    export(tiny_checkpoint, tmp_path, runtime="tensorrt", verify_pairs=noise_pairs[:1])
    assert {path.stem for path in tmp_path.glob("*/1/*.plan")} == GRAPHS


def test_a_thinned_model_and_mccformers_build(engines, tiny_checkpoint, tiny_resnet, tmp_path, noise_pairs):
    options = {"runtime": "tensorrt", "verify_pairs": noise_pairs[:1], "max_batch": 2}
    export(tiny_checkpoint, tmp_path / "thin", keep_patches=0.99, **options)
    export(papers.write_mccformers(tiny_resnet, "D", tmp_path / "checkpoint"), tmp_path / "paragraphs", **options)
    assert len(list(tmp_path.glob("*/*/1/*.plan"))) == 5 + 4


@pytest.mark.parametrize("stage", ["image_encoder", "pair_encoder", "bottleneck"])
def test_a_native_configuration_declares_the_real_tensors_of_its_graph(engines, stage):
    folder = engines / f"{stage}_v1"
    config = text_format.Parse((folder / "config.pbtxt").read_text(), model_config_pb2.ModelConfig())
    assert (config.backend, config.max_batch_size) == ("tensorrt", 4)
    graph = onnx.load((folder / "1" / config.default_model_filename).with_suffix(".onnx")).graph
    types = {"TYPE_UINT8": "UINT8", "TYPE_FP16": "FLOAT16", "TYPE_FP32": "FLOAT"}
    for declared, real in ((config.input, graph.input), (config.output, graph.output)):
        assert {
            tensor.name: (types[model_config_pb2.DataType.Name(tensor.data_type)], [-1, *tensor.dims])
            for tensor in declared
        } == {
            value.name: (
                onnx.TensorProto.DataType.Name(value.type.tensor_type.elem_type),
                [axis.dim_value or -1 for axis in value.type.tensor_type.shape.dim],
            )
            for value in real
        }


def test_the_native_wiring_gives_the_answers_of_the_usual_one(engines, tiny_outliner_repository, noise_pairs):
    native = Pipeline(engines, options=Options(device="cpu")).caption(*noise_pairs[0])
    usual = Pipeline(tiny_outliner_repository).caption(*noise_pairs[0])
    assert native.attention.after[0] == pytest.approx(usual.attention.after[0], abs=5e-3)
    assert native.score == pytest.approx(usual.score, abs=5e-3)


@pytest.mark.skipif(gpu_name() is not None, reason="this machine has a GPU")
def test_without_a_gpu_engines_are_recorded_as_unrun_and_refuse_to_start(engines):
    manifest = Repository(engines).manifest()
    assert manifest.verification.ran_on == "onnx, cpu"
    with pytest.raises(SetupError, match=f"built by tensorrt_rtx {manifest.model.engines.version} .* and no GPU"):
        Pipeline(engines)


@pytest.mark.parametrize(("version", "gpu"), [("11.0.0", "NVIDIA H100, 9.0"), ("10.8.0", "NVIDIA L4, 8.9")])
def test_another_tensorrt_or_gpu_is_explained(monkeypatch, version, gpu):
    monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace(__version__=version))
    monkeypatch.setattr(tensorrt, "gpu_name", lambda: gpu)
    built = EngineBuild(package="tensorrt", version="10.8.0", gpu="NVIDIA H100, 9.0")
    with pytest.raises(SetupError, match=f"10.8.0 on NVIDIA H100, 9.0, but .* tensorrt {version} and {gpu}; export"):
        tensorrt.require_match(built, 1)


def test_a_data_centre_card_is_never_given_tensorrt_for_rtx(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt_rtx", SimpleNamespace(__version__="1.7"))
    monkeypatch.setattr("tabcap_export.engines.find_spec", lambda name: name == "tensorrt_rtx")
    for module in ("tabcap_export.engines", "tabcap_serving.runtimes.tensorrt"):
        monkeypatch.setattr(f"{module}.gpu_name", lambda: "NVIDIA H100 80GB HBM3, 9.0")
    with pytest.raises(SetupError, match=r"H100.*make setup GPU=1"):
        EngineBuilder(tiny.tab4idc_spec(), max_batch=4)
    built = EngineBuild(package="tensorrt_rtx", version="1.7", gpu=None)
    with pytest.raises(SetupError, match="H100"):
        tensorrt.require_match(built, 1)
    monkeypatch.setattr(tensorrt, "gpu_name", lambda: "NVIDIA GeForce RTX 4090, 8.9")
    assert tensorrt.require_match(built, 1).__version__ == "1.7"
