"""The libraries that run graphs. Each is imported only by the stages that need it."""

from pathlib import Path

from tabcap_serving.options import Options
from tabcap_serving.repository import ServedModel
from tabcap_serving.runtimes.session import Session

__all__ = ["Session", "open_session"]


def open_session(folder: Path, graph: str, model: ServedModel, options: Options) -> Session:
    on_gpu = (options.device or model.device) == "cuda"
    if on_gpu and model.runtime == "tensorrt":
        from tabcap_serving.runtimes.tensorrt import EngineSession

        return EngineSession(folder / model.graph_file(graph), model)
    from tabcap_serving.runtimes.onnx import CpuSession, CudaSession

    return (CudaSession if on_gpu else CpuSession)(folder / f"{graph}.onnx", model, options)
