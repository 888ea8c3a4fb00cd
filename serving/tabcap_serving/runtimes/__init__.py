"""The libraries that run graphs. Each is imported only by the stages that need it."""

from collections.abc import Callable
from pathlib import Path

from tabcap_serving.options import Options
from tabcap_serving.repository import ServedModel
from tabcap_serving.runtimes.session import LazySession, Session

__all__ = ["LazySession", "Opener", "Session", "open_session"]

Opener = Callable[[Path, str, ServedModel, Options], Session]


def open_session(folder: Path, graph: str, model: ServedModel, options: Options) -> Session:
    on_gpu = (options.device or model.device) == "cuda"
    traits = model.spec.family.traits[graph]
    # An earlier decoder changes its shapes at every step, or leaves an operator to the host.
    replayed = traits.replayed and options.cuda_graphs and model.format_version >= 3
    if on_gpu and model.runtime == "tensorrt":
        from tabcap_serving.runtimes.tensorrt import EngineSession

        return EngineSession(folder / model.graph_file(graph), model, replayed)
    from tabcap_serving.runtimes.onnx import CudaSession, open_on_cpu

    path, threads = folder / f"{graph}.onnx", options.cores
    return CudaSession(path, model, threads, replayed) if on_gpu else open_on_cpu(path, traits, model, threads)
