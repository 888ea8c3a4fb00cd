"""Layers with 8-bit weights."""

import torch
from torch import Tensor, nn

from tabcap_export.operators import BlockProduct, DynamicInt8Product, pack_blocks

BLOCK = 128


class BlockLinear(nn.Module):
    """For the decoder, whose batches mix pairs and are bound by reading the weights."""

    def __init__(self, weight: Tensor, bias: Tensor | None, bits: int = 8) -> None:
        super().__init__()
        packed, scales = pack_blocks(weight, bits, BLOCK)
        self.packed, self.scales, self.bias = nn.Buffer(packed), nn.Buffer(scales), bias
        self.bits = bits
        self.out_features, self.in_features = weight.shape

    def forward(self, x: Tensor) -> Tensor:
        y = BlockProduct.apply(x, self.packed, self.scales, self.bits, BLOCK, (self.out_features, self.in_features))
        return y if self.bias is None else y + self.bias
