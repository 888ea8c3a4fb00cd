"""The pre-norm transformer block of CLIP, SigLIP and DINOv2."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Queries, keys and values → what each query reads."""
Around = Callable[[Attend, Tensor, Tensor, Tensor], Tensor]
"""Decides which tokens attend to which. By default, all do to all."""


def quick_gelu(x: Tensor) -> Tensor:
    return x * torch.sigmoid(1.702 * x)


def tanh_gelu(x: Tensor) -> Tensor:
    return F.gelu(x, approximate="tanh")


def split_heads(x: Tensor, heads: int) -> Tensor:
    """[batch, tokens, width] → [batch, heads, tokens, width / heads]."""
    return x.reshape(x.shape[0], x.shape[1], heads, -1).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


class Mlp(nn.Module):
    def __init__(self, width: int, hidden: int, activation: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.up = nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.activation(self.up(x)))


@dataclass(frozen=True, kw_only=True)
class BlockParts:
    """The layers of a transformer block, whatever it calls them."""

    heads: int
    attention_norm: nn.LayerNorm
    qkv: tuple[Tensor, Tensor]
    """The weights [3 × width, width] and the biases of the queries, keys and values."""
    out: nn.Linear
    mlp_norm: nn.LayerNorm
    up: nn.Linear
    activation: Callable[[Tensor], Tensor]
    down: nn.Linear
    causal: bool = False
    norm_first: bool = True
    """Otherwise each norm follows its residual sum, and `forward` may take other tokens to attend to."""


class TransformerBlock(nn.Module, ABC):
    """Export fuses and quantises every block that declares its parts."""

    @abstractmethod
    def parts(self) -> BlockParts: ...


class Block(TransformerBlock):
    def __init__(
        self,
        width: int,
        heads: int,
        activation: Callable[[Tensor], Tensor] = quick_gelu,
        eps: float = 1e-5,
        causal: bool = False,
    ) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.attention_norm = nn.LayerNorm(width, eps)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width, eps)
        self.mlp = Mlp(width, 4 * width, activation)

    def forward(self, x: Tensor, around: Around = operator.call) -> Tensor:
        query, key, value = self.qkv(self.attention_norm(x)).split(self.out.in_features, dim=-1)
        x = x + self.out(around(self._attend, query, key, value))
        return x + self.mlp(self.mlp_norm(x))

    def _attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key, value = (split_heads(part, self.heads) for part in (query, key, value))
        return merge_heads(F.scaled_dot_product_attention(query, key, value, is_causal=self.causal))

    def parts(self) -> BlockParts:
        return BlockParts(
            heads=self.heads,
            attention_norm=self.attention_norm,
            qkv=(self.qkv.weight, self.qkv.bias),
            out=self.out,
            mlp_norm=self.mlp_norm,
            up=self.mlp.up,
            activation=self.mlp.activation,
            down=self.mlp.down,
            causal=self.causal,
        )
