"""ONNX Runtime, on the CPU and on CUDA."""

import math
import os
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from tabcap.errors import SetupError
from tabcap_serving.options import Options
from tabcap_serving.repository import ServedModel
from tabcap_serving.runtimes.session import Session
from tabcap_serving.tensors import Tensors, join, row_count, split

CUDA = "CUDAExecutionProvider"
TOKENS_PER_CALL = 400  # enough to be worth reading the weights for; more would push activations out of the cache
_WAY_OUT = "or set TABCAP_DEVICE=cpu to run it on the CPU"


class CpuSession(Session):
    def __init__(self, path: Path, model: ServedModel, options: Options) -> None:
        self._session = _load(path, options, ["CPUExecutionProvider"])
        self._outputs = [output.name for output in self._session.get_outputs()]
        self._is_encoder, self._lanes = path.stem.endswith("encoder"), _threads(options)
        self._pool = ThreadPoolExecutor(self._lanes, thread_name_prefix=path.stem)
        if not self._is_encoder:
            self.rows_per_call = model.max_batch
        elif model.precision == "int8":
            self.rows_per_call = 1  # a call has one set of scales, and no answer may depend on its neighbours
        else:
            self.rows_per_call = max(1, TOKENS_PER_CALL // model.spec.tokens)

    def run(self, batch: Tensors) -> Tensors:
        """The encoder's calls go side by side, since images divide among cores better than single operators do."""
        count = row_count(batch)
        if count == 1 or not self._is_encoder:
            return super().run(batch)
        calls = min(count, self._lanes * math.ceil(count / (self._lanes * self.rows_per_call)))
        return join(list(self._pool.map(self.run_on_device, split(batch, calls))))

    def run_on_device(self, inputs: Mapping[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        return dict(zip(self._outputs, self._session.run(self._outputs, inputs), strict=True))


class CudaSession(Session):
    def __init__(self, path: Path, model: ServedModel, options: Options) -> None:
        require_cuda(model.version)
        self._session = _load(path, options, [(CUDA, {"use_tf32": 0})])
        # ONNX Runtime only warns when the provider cannot start, and carries on with the CPU.
        if CUDA not in self._session.get_providers():
            raise SetupError(
                f"version {model.version} needs a GPU, but ONNX Runtime could not start CUDA; "
                f"check the driver with nvidia-smi, {_WAY_OUT}"
            )
        self.rows_per_call = 2 * model.max_batch

    def run_on_device(self, inputs: Mapping[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        return run_bound(self._session, inputs, keep, "cuda")


def run_bound(
    session: ort.InferenceSession, inputs: Mapping[str, Any], keep: Collection[str], device: str
) -> dict[str, Any]:
    """Run with I/O binding, leaving the outputs named in `keep` on the device."""
    binding = session.io_binding()
    # The binding borrows the arrays' memory, so they must outlive the run.
    held = {name: np.ascontiguousarray(value) for name, value in inputs.items() if isinstance(value, np.ndarray)}
    for name, value in inputs.items():
        if name in held:
            binding.bind_cpu_input(name, held[name])
        else:
            binding.bind_ortvalue_input(name, value)
    names = [output.name for output in session.get_outputs()]
    for name in names:
        binding.bind_output(name, device if name in keep else "cpu")
    session.run_with_iobinding(binding)
    values = zip(names, binding.get_outputs(), strict=True)
    return {name: value if name in keep else value.numpy() for name, value in values}


def require_cuda(version: int) -> None:
    if CUDA not in ort.get_available_providers():
        raise SetupError(
            f"version {version} needs a GPU, but this ONNX Runtime has no CUDA provider; "
            f'on a machine with an NVIDIA GPU install the "gpu" extra in place of "cpu", {_WAY_OUT}'
        )
    ort.preload_dlls()  # finds CUDA and cuDNN where pip put them


def _load(path: Path, options: Options, providers: list[Any]) -> ort.InferenceSession:
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = _threads(options)
    # Threads that spin while they wait take the cores from the other stages, and halve the speed of a busy machine.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    settings.log_severity_level = 3
    try:
        session = ort.InferenceSession(path, settings, providers=providers)
    except Exception as error:  # its errors share no base class
        raise SetupError(f"ONNX Runtime {ort.__version__} cannot load {path}: {error}") from error
    session.disable_fallback()
    return session


def _threads(options: Options) -> int:
    """Left to itself ONNX Runtime counts the host's cores, whichever this process is confined to."""
    return options.threads or (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
