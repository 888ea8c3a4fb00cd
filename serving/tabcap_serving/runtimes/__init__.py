"""The libraries that run graphs. Each is imported only by the stages that need it."""

from pathlib import Path

from tabcap_serving.options import Options
from tabcap_serving.repository import ServedModel
from tabcap_serving.runtimes.session import Session

__all__ = ["Session", "open_session"]


def open_session(folder: Path, graph: str, model: ServedModel, options: Options) -> Session:
    path = folder / model.graph_file(graph)
    if model.runtime == "tensorrt":
        from tabcap_serving.runtimes.tensorrt import EngineSession

        return EngineSession(path, model, options)
    from tabcap_serving.runtimes.onnx import CpuSession, CudaSession

    return (CudaSession if (options.device or model.device) == "cuda" else CpuSession)(path, model, options)
