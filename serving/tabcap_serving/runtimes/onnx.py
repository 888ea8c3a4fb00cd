"""ONNX Runtime, on the CPU and on CUDA."""

import math
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

from tabcap.errors import SetupError
from tabcap.family import GraphTraits
from tabcap.tensors import Tensors, join, row_count, rows, split
from tabcap_serving.heap import return_freed_memory
from tabcap_serving.repository import ServedModel
from tabcap_serving.runtimes.session import Session

CUDA = "CUDAExecutionProvider"
TOKENS_PER_CALL = 400  # enough to be worth reading the weights for; more would push activations out of the cache
# By default cuDNN searches its algorithms again for each new batch size, which is reported to take up to a second.
CUDA_OPTIONS = {"use_tf32": 0, "cudnn_conv_algo_search": "HEURISTIC"}
NO_GRAPH = -1
_WAY_OUT = "or set TABCAP_DEVICE=cpu to run it on the CPU"


class CpuSession(Session):
    def __init__(self, path: Path, threads: int, rows_per_call: int) -> None:
        self._session = _load(path, threads, ["CPUExecutionProvider"])
        self._outputs = [output.name for output in self._session.get_outputs()]
        self.rows_per_call = rows_per_call

    def run_on_device(self, inputs: Mapping[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        return dict(zip(self._outputs, self._session.run(self._outputs, inputs), strict=True))

    def bind(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Callable[[], None]:
        return partial(self._session.run_with_iobinding, _binding(self._session, inputs, outputs))


class SideBySideSession(CpuSession):
    """Gives each core rows of its own, which keeps cores busier than splitting every operator among them.

    That goes best with a second copy of the graph, since a session's number of threads is fixed. Without one, the
    calls share the first's threads.
    """

    def __init__(self, path: Path, threads: int, rows_per_call: int, second_copy: bool) -> None:
        super().__init__(path, threads, rows_per_call)
        self._cores, self._one_core = threads, CpuSession(path, 1, rows_per_call) if second_copy else self
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix=path.stem)

    def run(self, batch: Tensors) -> Tensors:
        total = row_count(batch)
        spare = total % self._cores
        dealt = total - spare if 2 * spare <= self._cores else total  # a few spare rows are better shared by all cores
        answers: list[Tensors] = []
        if dealt:
            calls = min(dealt, self._cores * math.ceil(dealt / (self._cores * self.rows_per_call)))
            answers += self._pool.map(self._one_core.run_on_device, split(rows(batch, 0, dealt), calls))
        if dealt < total:
            answers.append(super().run(rows(batch, dealt, total)))
        return join(answers)


def open_on_cpu(path: Path, traits: GraphTraits, model: ServedModel, threads: int) -> Session:
    if traits.int8 == "activations" and model.precision == "int8":
        rows_per_call = 1  # a call has one set of scales, and no answer may depend on its neighbours
    elif traits.side_by_side:
        rows_per_call = max(1, TOKENS_PER_CALL // model.spec.tokens)
    else:
        rows_per_call = model.max_batch
    if threads > 1 and (traits.side_by_side or rows_per_call == 1):
        return SideBySideSession(path, threads, rows_per_call, second_copy=traits.side_by_side)
    return CpuSession(path, threads, rows_per_call)


class CudaSession(Session):
    device = "cuda"

    def __init__(self, path: Path, model: ServedModel, threads: int, replayed: bool = False) -> None:
        if model.precision == "int8":  # ONNX Runtime would run its products on the CPU, and say nothing
            raise SetupError(
                f"version {model.version} is int8, which is for the CPU; for a GPU, export with --precision fp16"
            )
        require_cuda(model.version)
        self._session = _load(path, threads, [(CUDA, CUDA_OPTIONS | {"enable_cuda_graph": int(replayed)})])
        # ONNX Runtime only warns when the provider cannot start, and carries on with the CPU.
        if CUDA not in self._session.get_providers():
            raise SetupError(
                f"version {model.version} needs a GPU, but ONNX Runtime could not start CUDA; "
                f"check the driver with nvidia-smi, {_WAY_OUT}"
            )
        self.rows_per_call = 2 * model.max_batch
        self._graph_ids = count(1)
        self._launcher = ThreadPoolExecutor(1)  # ONNX Runtime keeps a CUDA graph with the thread that recorded it

    def run_on_device(self, inputs: Mapping[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        return run_bound(self._session, inputs, keep, "cuda", _with_graph(NO_GRAPH))

    def run_into(self, inputs: Mapping[str, Any], buffers: Mapping[str, Any]) -> Tensors:
        return run_bound(self._session, inputs, (), "cuda", _with_graph(NO_GRAPH), buffers)

    def bind(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Callable[[], None]:
        binding, options = _binding(self._session, inputs, outputs), _with_graph(next(self._graph_ids))

        def launch() -> None:
            binding.synchronize_inputs()
            self._session.run_with_iobinding(binding, options)

        return lambda: self._launcher.submit(launch).result()


def _with_graph(id: int) -> ort.RunOptions:
    """The first run with an id records a CUDA graph, if the session allows them, and later ones replay it."""
    options = ort.RunOptions()
    options.add_run_config_entry("gpu_graph_id", str(id))
    return options


def _binding(session: ort.InferenceSession, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> ort.IOBinding:
    binding = session.io_binding()
    for name, buffer in inputs.items():
        binding.bind_ortvalue_input(name, buffer)
    for name, buffer in outputs.items():
        binding.bind_ortvalue_output(name, buffer)
    return binding


def run_bound(
    session: ort.InferenceSession,
    inputs: Mapping[str, Any],
    keep: Collection[str],
    device: str,
    options: ort.RunOptions | None = None,
    into: Mapping[str, ort.OrtValue] | None = None,
) -> dict[str, Any]:
    """Run with I/O binding. Outputs named in `keep` stay on the device, and those in `into` go to its buffers."""
    into = into or {}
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
        if name in into:
            buffer, count = into[name], len(next(iter(held.values())))
            binding.bind_output(name, device, 0, buffer.element_type(), [count, *buffer.shape()[1:]], buffer.data_ptr())
        else:
            binding.bind_output(name, device if name in keep else "cpu")
    session.run_with_iobinding(binding, options)
    values = zip(names, binding.get_outputs(), strict=True)
    return {name: value if name in keep else value.numpy() for name, value in values if name not in into}


def require_cuda(version: int) -> None:
    if CUDA not in ort.get_available_providers():
        raise SetupError(
            f"version {version} needs a GPU, but this ONNX Runtime has no CUDA provider; "
            f'on a machine with an NVIDIA GPU run `make setup GPU=1` (the "gpu" extra in place of "cpu"), {_WAY_OUT}'
        )
    ort.preload_dlls()  # finds CUDA and cuDNN where pip put them


def _load(path: Path, threads: int, providers: list[Any]) -> ort.InferenceSession:
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = threads
    # Waking a thread for each operator costs a sixth of a call. But threads that spin for long, or between calls, take
    # the cores from the other stages, and halve the speed of a busy machine.
    settings.add_session_config_entry("session.intra_op.spin_duration_us", "100")
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    settings.log_severity_level = 3
    try:
        session = ort.InferenceSession(path, settings, providers=providers)
    except Exception as error:  # its errors share no base class
        raise SetupError(f"ONNX Runtime {ort.__version__} cannot load {path}: {error}") from error
    session.disable_fallback()
    return_freed_memory()  # the weights have been repacked, and their first copies freed
    return session
