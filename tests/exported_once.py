"""PyTorch's exporter takes seconds for even a tiny graph, and the tests export the same few graphs many times."""

import gc
import hashlib
import os
from functools import cache
from pathlib import Path

import onnx
import torch
from filelock import FileLock
from torch.fx.experimental.proxy_tensor import make_fx
from torch.onnx._internal.exporter._registration import ONNXRegistry

from tabcap_export.graphs import Graph

EXPORT = Graph.to_onnx
FOLDER_VARIABLE = "EXPORTED_ONCE"
IN_A_SCRIPT = f"import runpy; runpy.run_path({__file__!r})['install']()\n"


def install(variables=None):
    """From now on this process shares the run's exports. `variables` are set first."""
    os.environ.update(variables or {})
    Graph.to_onnx = to_onnx
    ONNXRegistry.from_torchlib = staticmethod(cache(ONNXRegistry.from_torchlib))  # or half a second for each graph


def to_onnx(graph):
    path = Path(os.environ[FOLDER_VARIABLE], f"{identity(graph)}.onnx")
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            gc.disable()  # a test worker holds millions of objects, and the exporter sets off many collections
            try:
                onnx.save(EXPORT(graph), path)
            finally:
                gc.enable()
    return onnx.load(path)


@torch.no_grad()
def identity(graph):
    """A hash of the operators that the graph runs, of the weights that they read, and of its interface."""
    traced = make_fx(graph.module.eval())(*graph.example.values())
    digest = hashlib.sha256(f"{traced.code} {graph.signature()} {graph.axes}".encode())
    for node in traced.graph.find_nodes(op="get_attr"):
        value = getattr(traced, node.target).detach().numpy()
        digest.update(f"{value.dtype} {value.shape}".encode() + value.tobytes())
    return digest.hexdigest()
