"""Triton's configuration for one version: the files of model_repository/, with that model's shapes and steps."""

import shutil
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as schema

from tabcap.tensors import TensorSpec
from tabcap.wire import ENSEMBLE
from tabcap_serving.families import ensemble_steps, stage_classes
from tabcap_serving.repository import Repository, ServedModel, add_version_folder, model_name
from tabcap_serving.stages.base import GraphStage, Stage

_IN_WHEEL = Path(__file__).parent / "model_repository"
TEMPLATES = _IN_WHEEL if _IN_WHEEL.is_dir() else Path(__file__).parents[2] / "model_repository"

_NATIVE_BACKENDS = {"onnx": "onnxruntime", "tensorrt": "tensorrt"}


def write_version(repository: Repository, model: ServedModel) -> None:
    """Make Triton models of a version's stage folders, and write the ensemble that joins them."""
    for name, stage in stage_classes(model).items():
        folder = repository.stage_folder(name, model.version)
        folder.mkdir(parents=True, exist_ok=True)
        config = stage_config(name, stage, model)
        _write(config, folder.parent / "config.pbtxt")
        if config.backend == "python":
            shutil.copyfile(TEMPLATES / name / "model.py", folder / "model.py")
    ensemble = repository.ensemble_file(model.version)
    add_version_folder(ensemble.parent)
    _write(ensemble_config(model), ensemble)


def read_template(name: str) -> Any:
    return text_format.Parse((TEMPLATES / name / "config.pbtxt").read_text(encoding="utf-8"), schema.ModelConfig())


def stage_config(name: str, stage: type[Stage], model: ServedModel) -> Any:
    config, signature = _start(name, model), stage.signature(model)
    config.name = model_name(name, model.version)
    preferred = config.dynamic_batching.preferred_batch_size
    preferred[:] = [min([*preferred, model.max_batch])]
    _declare(config.input, signature.inputs)
    _declare(config.output, signature.outputs)
    if model.backend == "native" and issubclass(stage, GraphStage):
        config.backend = _NATIVE_BACKENDS[model.runtime]
        config.default_model_filename = model.graph_file(stage.graphs[0])
        if model.device == "cuda":
            # One GPU for all of a replica's steps, or tensors would cross between them.
            config.instance_group[0].kind = schema.ModelInstanceGroup.KIND_GPU
            config.instance_group[0].gpus[:] = [0]
    return config


def ensemble_config(model: ServedModel) -> Any:
    config, steps = _start(ENSEMBLE, model), ensemble_steps(model)
    config.ClearField("name")  # Triton takes the folder's, so one file serves as tabcap_vN and as tabcap
    config.parameters["info"].string_value = model.info().model_dump_json()
    _declare(config.input, steps[0].stage.signature(model).inputs)
    _declare(config.output, steps[-1].stage.signature(model).outputs)
    for tensor in config.input:  # callers read N from here
        tensor.dims[:] = [model.spec.tokens if length == -1 else length for length in tensor.dims]
    del config.ensemble_scheduling.step[:]
    for step in steps:
        config.ensemble_scheduling.step.add(
            model_name=model_name(step.name, model.version),
            model_version=1,
            input_map=step.inputs,
            output_map=step.outputs,
        )
    return config


def _start(name: str, model: ServedModel) -> Any:
    config = read_template(name)
    # An engine takes no more rows than its optimisation profile; ONNX Runtime takes any number.
    bounded = model.runtime == "tensorrt"
    config.max_batch_size = model.max_batch if bounded else max(config.max_batch_size, model.max_batch)
    return config


def _declare(declared: Any, tensors: dict[str, TensorSpec]) -> None:
    del declared[:]
    for name, spec in tensors.items():
        data_type = "TYPE_STRING" if spec.dtype == "BYTES" else f"TYPE_{spec.dtype}"
        tensor = declared.add(name=name, data_type=data_type, dims=spec.shape)
        if spec.optional:
            tensor.optional = True


def _write(config: Any, path: Path) -> None:
    path.write_text(text_format.MessageToString(config, use_short_repeated_primitives=True), encoding="utf-8")
