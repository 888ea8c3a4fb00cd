"""8-bit weights, for graphs whose time goes into reading them. Their batches mix pairs, so rows stay independent."""

import torch
from torch import Tensor, nn

from tabcap_export.graphs import Graph
from tabcap_export.operators import block_product, pack_blocks

BLOCK = 128


class BlockLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None, bits: int = 8) -> None:
        super().__init__()
        packed, scales = pack_blocks(weight, bits, BLOCK)
        self.packed, self.scales, self.bias = nn.Buffer(packed), nn.Buffer(scales), bias
        self.bits = bits

    def forward(self, x: Tensor) -> Tensor:
        y = block_product(x, self.packed, self.scales, self.bits)
        return y if self.bias is None else y + self.bias


@torch.no_grad()
def quantise_weights(graph: Graph) -> None:
    """The linear layers that the graph runs. Narrow ones gain nothing, and stay in float32."""
    layers = {name: layer for name, layer in graph.module.named_modules() if isinstance(layer, nn.Linear)}
    run: set[nn.Module] = set()
    graph.watch(graph.example, layers.values(), lambda layer, _: run.add(layer))
    for name, layer in layers.items():
        if layer in run and layer.in_features % BLOCK == 0 and min(layer.weight.shape) > BLOCK:
            graph.module.set_submodule(name, BlockLinear(layer.weight, layer.bias))
