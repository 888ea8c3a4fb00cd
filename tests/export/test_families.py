"""Export and serving follow what a family declares. The family here is TAB4IDC with a stage that names changes."""

import json
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import papers
from tabcap import SetupError
from tabcap.family import GraphTraits
from tabcap.spec import Tab4idcSpec
from tabcap.tensors import Signature, tensor, texts
from tabcap_export import export, exporter
from tabcap_export.blocks import FusedBlock
from tabcap_export.families import tab as tab_graphs
from tabcap_export.graphs import Graph
from tabcap_serving import Pipeline
from tabcap_serving.families import tab
from tabcap_serving.families.wiring import step
from tabcap_serving.runtimes import onnx as runtime
from tabcap_serving.stages.base import Stage
from tabcap_serving.stages.result import BottleneckResult
from tabcap_training.models.blocks import Block


class Scorer(nn.Module):
    """Prefers the longest name."""

    def forward(self, lengths):
        return (lengths * 2,)


class Naming(Stage):
    graphs = lazy_graphs = ("scorer",)
    files = ("preset.txt",)

    def __init__(self, folder, model, options):
        super().__init__(folder, model, options)
        self.preset = (folder / "preset.txt").read_text()

    @classmethod
    def signature(cls, model):
        return Signature(inputs={"class_names": tensor("BYTES", 1)}, outputs={"noun": tensor("BYTES", 1)})

    def __call__(self, batch):
        return {"noun": texts([self.choose(json.loads(names)) for names in batch["class_names"][:, 0]], 1)}

    def choose(self, names):
        if not names:
            return self.preset
        lengths = np.array([[len(name)] for name in names], np.float32)
        return names[self.sessions["scorer"].run({"lengths": lengths})["scores"].argmax()]


class NamedResult(BottleneckResult):
    @classmethod
    def more_inputs(cls, model):
        return {"noun": tensor("BYTES", 1)}

    def changes(self, row, size, score):
        return [
            each.model_copy(update={"object": row["noun"][0].decode()}) for each in super().changes(row, size, score)
        ]


def graphs(network):
    return tab_graphs.graphs(network) | {"scorer": Graph(Scorer(), {"lengths": torch.ones(2, 1)}, ("scores",))}


def files(network):
    return {"preset.txt": b"thing"}


def steps(model):
    return [*tab.steps(model)[:-1], step(model, "regions", Naming), step(model, "result", NamedResult)]


@pytest.fixture
def naming_family(monkeypatch):
    monkeypatch.setitem(sys.modules, "naming", sys.modules[__name__])
    traits = Tab4idcSpec.family.traits | {"scorer": GraphTraits()}
    declared = {name: f"naming:{name}" for name in ("graphs", "files", "steps")}
    monkeypatch.setattr(Tab4idcSpec, "family", replace(Tab4idcSpec.family, traits=traits, names=True, **declared))


def test_a_stage_gets_its_files_the_classes_and_its_lazy_graph_on_first_use(
    naming_family, tiny_checkpoint, noise_pairs, tmp_path, monkeypatch
):
    manifest = export(tiny_checkpoint, tmp_path, verify_pairs=noise_pairs[:1])
    assert "scorer.scores" in manifest.verification.differences and "regions_v1/1/preset.txt" in manifest.files
    loaded, load = [], runtime._load
    monkeypatch.setattr(runtime, "_load", lambda path, *more: loaded.append(path.stem) or load(path, *more))
    pipeline = Pipeline(tmp_path)
    assert pipeline.info().names
    assert pipeline.caption(*noise_pairs[0]).changes[0].object == "thing"
    assert "scorer" not in loaded
    for classes, longest in ((["van", "forklift"], "forklift"), (["pallet", "van"], "pallet")):
        assert pipeline.caption(*noise_pairs[0], classes=classes).changes[0].object == longest
    assert loaded.count("scorer") == 1


def test_an_export_that_names_changes_otherwise_is_not_published_though_each_graph_is_close(
    naming_family, tiny_checkpoint, noise_pairs, tmp_path, monkeypatch
):
    class Capped(nn.Module):
        def forward(self, lengths):
            return (torch.where(lengths > 10, 15, lengths * 2) + 1.5,)

    tuned = exporter.tuned_graphs
    capped = {"scorer": Graph(Capped(), {"lengths": torch.ones(2, 1)}, ("scores",))}
    monkeypatch.setattr(exporter, "tuned_graphs", lambda *given: tuned(*given) | capped)
    with pytest.raises(SetupError, match="changes: pair 1 gave object suitcase for delivery van"):
        export(tiny_checkpoint, tmp_path, precision="int8", verify_pairs=noise_pairs[:1])


@pytest.mark.parametrize("variant", "DS")
def test_post_norm_blocks_with_cross_attention_are_fused_and_quantised(variant, tiny_resnet, noise_pairs, tmp_path):
    checkpoint = papers.write_mccformers(tiny_resnet, variant, tmp_path / "checkpoint")
    manifest = export(checkpoint, tmp_path / "repository", precision="int8", verify_pairs=noise_pairs[:1])
    graph = onnx.load(tmp_path / "repository/encoder_v1/1/pair_encoder.onnx").graph
    assert {"MultiHeadAttention", "MatMulIntegerToFloat"} <= {node.op_type for node in graph.node}
    assert manifest.verification.differences["pair_encoder.tokens"] < 0.02


def test_a_causal_block_stays_causal_when_it_is_fused(tmp_path):
    torch.manual_seed(0)
    block, x = papers.randomised(Block(16, 2, causal=True)), torch.randn(2, 5, 16)
    fused = FusedBlock(block.parts())
    fused.register_forward_hook(lambda _, inputs, y: (y,))
    onnx.save(Graph(nn.Sequential(fused), {"x": x}, ("y",)).to_onnx(), tmp_path / "block.onnx")
    found = runtime.CpuSession(tmp_path / "block.onnx", 1, 2).run({"x": x.numpy()})["y"]
    np.testing.assert_allclose(found, block(x).detach().numpy(), atol=1e-4)
