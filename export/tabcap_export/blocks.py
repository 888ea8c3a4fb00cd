"""The encoder's transformer block, rearranged for ONNX Runtime."""

from torch import Tensor, nn
from torch.nn import functional as F

from tabcap_export.operators import FusedAttention
from tabcap_training.models.blocks import Block, quick_gelu


class FusedBlock(nn.Module):
    """The same function as `block`, whose weights it takes over, in fewer passes over the activations."""

    def __init__(self, block: Block) -> None:
        super().__init__()
        self.heads, self.width = block.heads, block.out.in_features
        self.attention_norm, self.mlp_norm = block.attention_norm, block.mlp_norm
        weights, biases = block.qkv.weight.chunk(3), block.qkv.bias.chunk(3)
        # The keys' bias cancels in the softmax, and the values' comes out of the average unchanged.
        self.query, self.key, self.value = linear(weights[0], biases[0]), linear(weights[1]), linear(weights[2])
        self.out = linear(block.out.weight, block.out(biases[2]))
        self.up, self.activation, self.down = block.mlp.up, block.mlp.activation, block.mlp.down
        if self.activation is quick_gelu:  # SiLU of a scaled input, and SiLU has the faster kernel
            self.up, self.activation = linear(1.702 * self.up.weight, 1.702 * self.up.bias), F.silu
            self.down = linear(self.down.weight / 1.702, self.down.bias)

    def forward(self, x: Tensor) -> Tensor:
        normed = self.attention_norm(x)
        mixed = FusedAttention.apply(self.query(normed), self.key(normed), self.value(normed), self.heads, self.width)
        x = x + self.out(mixed)
        return x + self.down(self.activation(self.up(self.mlp_norm(x))))


def linear(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0], bias=bias is not None, device="meta")
    layer.weight = nn.Parameter(weight.detach().clone())
    if bias is not None:
        layer.bias = nn.Parameter(bias.detach().clone())
    return layer
