"""Run under the stand-in: loads each repository on the CUDA provider, and prints what happened as a line of JSON."""

import ctypes
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from tabcap.tensors import NUMPY_TYPES
from tabcap_serving import Options, Pipeline
from tabcap_serving.runtimes.onnx import CUDA, CUDA_OPTIONS
from tabcap_serving.stages.decoder import GreedyDecoder
from tabcap_serving.stages.on_device import OnDevice

COUNTERS = ("graphs_recorded", "graphs_replayed", "illegal_calls", "stale_uploads")


def crossings(graph):
    """The tensors that ONNX Runtime would copy between the card and the host, because an operator has no kernel."""
    settings = onnxruntime.SessionOptions()
    with tempfile.NamedTemporaryFile(suffix=".onnx") as placed:
        settings.optimized_model_filepath, settings.log_severity_level = placed.name, 3
        onnxruntime.InferenceSession(graph, settings, providers=[(CUDA, CUDA_OPTIONS)])
        return [node.input[0] for node in onnx.load(placed.name).graph.node if node.op_type.startswith("Memcpy")]


def zeros(specs, rows):
    return {
        name: np.zeros((rows, *(2 if length < 0 else length for length in spec.shape)), NUMPY_TYPES[spec.dtype])
        for name, spec in specs.items()
    }


def decode(repository):
    """Batches of mixed sizes, so that one bucket is replayed after another was recorded."""
    ensemble = Pipeline(repository, options=Options(device="cuda"))._ensemble
    (decoder,) = (stage for stage in ensemble.stages.values() if isinstance(stage, GreedyDecoder))
    graphs = ensemble.model.graphs
    for rows in (1, 3, 1, 2, 3, 1, 3, 2):
        if isinstance(decoder, OnDevice):
            decoder.sessions["bottleneck"].run_into(
                zeros(graphs["bottleneck"].inputs, rows), decoder.loop.context(rows)
            )
            decoder.loop.write(rows, decoder.counts)
        else:
            decoder.generate(zeros(graphs["decoder_start"].inputs, rows))


def main():
    onnxruntime.preload_dlls = lambda: None  # it would look for NVIDIA's own libraries
    runtime = ctypes.CDLL("libcudart.so.13")
    counters = {name: ctypes.c_int.in_dll(runtime, name) for name in COUNTERS}
    for repository in map(Path, sys.argv[1:]):
        for counter in counters.values():
            counter.value = 0
        decode(repository)
        report = {name: counter.value for name, counter in counters.items()}
        report["crossings"] = {graph.stem: crossings(graph) for graph in repository.glob("*/1/*.onnx")}
        print(json.dumps(report))


if __name__ == "__main__":
    main()
