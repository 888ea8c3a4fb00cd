"""The libraries that run graphs. Each is imported only by the stages that need it."""

import os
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
    from tabcap_serving.runtimes.onnx import CudaSession, open_on_cpu

    return (CudaSession if on_gpu else open_on_cpu)(folder / f"{graph}.onnx", model, options.threads or _cores())


def _cores() -> int:
    """Left to itself ONNX Runtime counts the host's cores, whichever this process is confined to."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
