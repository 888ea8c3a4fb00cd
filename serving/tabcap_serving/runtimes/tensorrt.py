"""TensorRT engines. Their buffers are ONNX Runtime's."""

import importlib
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime import OrtValue

from tabcap.errors import SetupError, TabcapError
from tabcap.tensors import NUMPY_TYPES, Tensors
from tabcap_serving.repository import EngineBuild, ServedModel
from tabcap_serving.runtimes.cuda_graph import CudaGraph
from tabcap_serving.runtimes.gpu import gpu_name, suits_tensorrt_rtx
from tabcap_serving.runtimes.onnx import require_cuda
from tabcap_serving.runtimes.session import Session


class EngineSession(Session):
    device = "cuda"

    def __init__(self, path: Path, model: ServedModel, replayed: bool = False) -> None:
        assert model.engines is not None
        trt = require_match(model.engines, model.version)
        require_cuda(model.version)
        self._logger = trt.Logger(trt.Logger.ERROR)
        self._runtime = trt.Runtime(self._logger)  # both must outlive the engine
        self._engine = self._runtime.deserialize_cuda_engine(path.read_bytes())
        self._context = None if self._engine is None else self._engine.create_execution_context()
        if self._context is None:
            raise SetupError(f"TensorRT cannot load {path} on {gpu_name()}; export again on this machine")
        self._name, self._outputs = path.stem, model.graphs[path.stem].outputs
        self._order = [self._engine.get_tensor_name(index) for index in range(self._engine.num_io_tensors)]
        self.rows_per_call, self._replayed = model.max_batch, replayed

    def run_on_device(self, inputs: Mapping[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        buffers = self._execute(inputs, {})
        return {name: buffers[name] if name in keep else buffers[name].numpy() for name in self._outputs}

    def run_into(self, inputs: Mapping[str, Any], buffers: Mapping[str, Any]) -> Tensors:
        filled = self._execute(inputs, buffers)
        return {name: filled[name].numpy() for name in self._outputs if name not in buffers}

    def _execute(self, inputs: Mapping[str, Any], outputs: Mapping[str, OrtValue]) -> dict[str, OrtValue]:
        """Every tensor's buffer, after the run. Those of `outputs` are used in place of new ones."""
        assert self._context is not None
        buffers = dict(outputs)
        for name, value in inputs.items():
            shape = value.shape if isinstance(value, np.ndarray) else tuple(value.shape())
            if not self._context.set_input_shape(name, shape):
                raise TabcapError(f"{name} of shape {list(shape)} is outside what {self._name} was built for")
            buffers[name] = _upload(value) if isinstance(value, np.ndarray) else value
        for name in self._outputs.keys() - outputs.keys():
            lengths, dtype = list(self._context.get_tensor_shape(name)), NUMPY_TYPES[self._outputs[name].dtype]
            buffers[name] = OrtValue.ortvalue_from_shape_and_type(lengths, dtype, "cuda", 0)
        if not self._context.execute_v2([buffers[name].data_ptr() for name in self._order]):
            raise TabcapError(f"TensorRT failed to run {self._name}")
        return buffers

    def bind(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Callable[[], None]:
        # A recorded graph is spoilt by any later change of its context's shapes, so each has a context of its own.
        context, buffers = self._engine.create_execution_context(), {**inputs, **outputs}
        if context is None or not all(context.set_input_shape(name, each.shape()) for name, each in inputs.items()):
            raise TabcapError(f"TensorRT cannot set up {self._name} for this batch; the GPU's memory may be full")
        for name, buffer in buffers.items():
            context.set_tensor_address(name, buffer.data_ptr())

        def check(launched: bool) -> None:
            if not launched:
                raise TabcapError(f"TensorRT failed to run {self._name}")

        if self._replayed:
            return CudaGraph(lambda stream: check(context.execute_async_v3(stream)))
        return lambda: check(context.execute_v2([buffers[name].data_ptr() for name in self._order]))


def require_match(built: EngineBuild, version: int) -> Any:
    """The TensorRT module, if the engines can run here. TensorRT's own refusal would not say what differs."""
    try:
        trt = importlib.import_module(built.package)
    except ImportError:
        trt = None
    gpu = gpu_name()
    # The engines of TensorRT for RTX are compiled for the card on loading.
    fits = suits_tensorrt_rtx(gpu) if built.package == "tensorrt_rtx" else built.gpu == gpu
    if trt is None or gpu is None or trt.__version__ != built.version or not fits:
        library = f"no {built.package}" if trt is None else f"{built.package} {trt.__version__}"
        raise SetupError(
            f"version {version} needs a GPU and holds engines built by {built.package} {built.version} on "
            f"{built.gpu or 'a machine without one'}, but this machine has {library} and {gpu or 'no GPU'}; "
            "export again where it will be served, or set TABCAP_DEVICE=cpu to run its ONNX graphs slowly on the CPU"
        )
    return trt


def _upload(values: np.ndarray) -> OrtValue:
    # In format 1 the cache is empty at the first step, and TensorRT wants an address even for an empty tensor.
    return OrtValue.ortvalue_from_numpy(np.ascontiguousarray(values) if values.size else np.zeros(1), "cuda", 0)
