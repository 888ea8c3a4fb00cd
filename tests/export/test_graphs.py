"""What the exporter makes of a graph, for every family."""

import numpy as np
import onnxruntime
import pytest
import torch

import papers
from tabcap_export.target import Target
from tabcap_export.tuning import tuned_graphs
from tabcap_training.checkpoint import load_checkpoint

FLOAT32 = Target(
    precision="fp32", runtime="onnx", device="cpu", backend="python", max_batch=16, shortlist=False, keep_patches=1
)


@pytest.fixture(scope="module", params=["tab4idc", "outliner", "D", "S"])
def exported(request, tmp_path_factory, tiny_checkpoint, tiny_outliner_checkpoint, tiny_resnet):
    """Each graph with its ONNX file's bytes. D and S are the two MCCFormers."""
    checkpoint = {"tab4idc": tiny_checkpoint, "outliner": tiny_outliner_checkpoint}.get(request.param)
    checkpoint = checkpoint or papers.write_mccformers(tiny_resnet, request.param, tmp_path_factory.mktemp("m") / "c")
    graphs = tuned_graphs(load_checkpoint(checkpoint).model, FLOAT32)
    return {name: (graph, graph.to_onnx().SerializeToString()) for name, graph in graphs.items()}


def inputs_of(graph, lengths):
    generator = torch.Generator().manual_seed(0)
    inputs = {}
    for name, example in graph.example.items():
        shape = [lengths.get(graph.axes_of(name).get(axis), size) for axis, size in enumerate(example.shape)]
        high = 1 if example.is_floating_point() else 256 if example.dtype == torch.uint8 else 2
        inputs[name] = (high * torch.rand(shape, generator=generator)).to(example.dtype)
    return inputs


@pytest.mark.parametrize(("batch", "others"), [(1, 1), (1, 4), (5, 1), (3, 2)])
def test_no_length_of_the_example_is_taken_for_a_constant(exported, batch, others):
    for name, (graph, file) in exported.items():
        inputs = inputs_of(graph, {"batch": batch, "window": others, "regions": others, "maps": 2 * others})
        found = onnxruntime.InferenceSession(file).run(None, {key: value.numpy() for key, value in inputs.items()})
        for value, expected in zip(found, graph.run(inputs).values(), strict=True):
            assert value.shape == expected.shape, name
            np.testing.assert_allclose(value, expected.numpy(), atol=2e-3, rtol=1e-3, err_msg=name)


def test_a_graph_holds_no_path_of_the_machine_that_exported_it(exported):
    assert [name for name, (_, file) in exported.items() if b"tabcap_export/" in file or b"site-packages" in file] == []
