"""8-bit weights in the decoder, whose time goes into reading them. Its batches mix pairs, so rows stay independent."""

import torch
from torch import Tensor, nn

from tabcap_export.operators import BlockProduct, pack_blocks

BLOCK = 128


class BlockLinear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None, bits: int = 8) -> None:
        super().__init__()
        packed, scales = pack_blocks(weight, bits, BLOCK)
        self.packed, self.scales, self.bias = nn.Buffer(packed), nn.Buffer(scales), bias
        self.bits = bits
        self.out_features, self.in_features = weight.shape

    def forward(self, x: Tensor) -> Tensor:
        y = BlockProduct.apply(x, self.packed, self.scales, self.bits, BLOCK, (self.out_features, self.in_features))
        return y if self.bias is None else y + self.bias


@torch.no_grad()
def quantise_decoder(graph: nn.Module) -> None:
    """Narrow layers gain nothing, and stay in float32."""
    for name, layer in list(graph.named_modules()):
        if isinstance(layer, nn.Linear) and layer.in_features % BLOCK == 0 and min(layer.weight.shape) > BLOCK:
            graph.set_submodule(name, BlockLinear(layer.weight, layer.bias))
