"""From the trained network to the graphs for one precision, device and runtime."""

import copy
from dataclasses import replace

from torch import Tensor, nn

from tabcap_export.families import FAMILIES
from tabcap_export.graphs import Graph
from tabcap_export.int8 import quantise_decoder, quantise_encoder
from tabcap_export.operators import FusedAttention
from tabcap_export.target import Target
from tabcap_export.words import WordChoice
from tabcap_training.models.blocks import Block
from tabcap_training.models.network import Network


class FusedBlock(nn.Module):
    def __init__(self, block: Block) -> None:
        super().__init__()
        self.block = block

    def forward(self, x: Tensor) -> Tensor:
        block, width = self.block, self.block.out.in_features
        query, key, value = block.qkv(block.attention_norm(x)).split(width, dim=-1)
        x = x + block.out(FusedAttention.apply(query, key, value, block.heads, width))
        return x + block.mlp(block.mlp_norm(x))


def tuned_graphs(trained: Network, target: Target) -> dict[str, Graph]:
    model = copy.deepcopy(trained)
    if target.precision == "fp16":
        model.half()
        if hasattr(trained, "bottleneck"):
            model.bottleneck = trained.bottleneck
    elif target.precision == "int8":
        quantise_encoder(model)
    if target.runtime == "onnx":
        for name, module in list(model.named_modules()):
            if isinstance(module, Block):
                model.set_submodule(name, FusedBlock(module))
    graphs = FAMILIES[model.spec.architecture.kind].graphs(model)
    if target.precision == "int8":
        for name in ("decoder_start", "decoder_step"):
            # A copy, because a family's graphs may share their modules with the encoder's.
            graphs[name] = replace(graphs[name], module=copy.deepcopy(graphs[name].module))
            quantise_decoder(graphs[name].module)
    if target.device == "cpu" and target.precision != "fp16":
        for module in list(graphs["decoder_step"].module.modules()):
            if isinstance(module, WordChoice):
                module.use_shortlist(bits=4 if target.precision == "int8" else 8)
    return graphs
