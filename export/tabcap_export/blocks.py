"""A transformer block, rearranged for ONNX Runtime."""

import operator

from torch import Tensor, nn
from torch.nn import functional as F

from tabcap_export.operators import fused_attention
from tabcap_training.models.blocks import Around, BlockParts, quick_gelu


class FusedBlock(nn.Module):
    """The same function as the block whose weights it takes over, in fewer passes over the activations."""

    def __init__(self, block: BlockParts) -> None:
        super().__init__()
        self.heads, self.width = block.heads, block.out.in_features
        self.causal, self.norm_first = block.causal, block.norm_first
        self.attention_norm, self.mlp_norm = block.attention_norm, block.mlp_norm
        weights, biases = (part.chunk(3) for part in block.qkv)
        # The keys' bias cancels in the softmax, and the values' comes out of the average unchanged.
        self.query, self.key, self.value = linear(weights[0], biases[0]), linear(weights[1]), linear(weights[2])
        self.out = linear(block.out.weight, block.out(biases[2]))
        self.up, self.activation, self.down = block.up, block.activation, block.down
        if self.activation is quick_gelu:  # SiLU of a scaled input, and SiLU has the faster kernel
            self.up, self.activation = linear(1.702 * self.up.weight, 1.702 * self.up.bias), F.silu
            self.down = linear(self.down.weight / 1.702, self.down.bias)

    def forward(self, x: Tensor, context: Tensor | None = None, around: Around = operator.call) -> Tensor:
        if self.norm_first:
            normed = self.attention_norm(x)
            x = x + self._attention(normed, normed, around)
            return x + self._mlp(self.mlp_norm(x))
        x = self.attention_norm(x + self._attention(x, x if context is None else context, around))
        return self.mlp_norm(x + self._mlp(x))

    def _attention(self, x: Tensor, context: Tensor, around: Around) -> Tensor:
        return self.out(around(self._attend, self.query(x), self.key(context), self.value(context)))

    def _attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return fused_attention(query, key, value, self.heads, self.causal)

    def _mlp(self, x: Tensor) -> Tensor:
        return self.down(self.activation(self.up(x)))


def linear(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None, device="meta")
    layer.weight = nn.Parameter(weight.detach().clone())
    if bias is not None:
        layer.bias = nn.Parameter(bias.detach().clone())
    return layer
