"""The transformer attention bottleneck: one head, one query, a gate and no skip connection."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from tabcap_training.models.blocks import Mlp, quick_gelu

HIDDEN = -1e4  # the score of a masked patch: its softmax is exactly 0, and it fits in float16


def gate(attention: Tensor) -> Tensor:
    """Scale a map by its patch mass, so that a map resting on CLS lets nothing through (eq. 6)."""
    return attention * (1 - attention[..., :1])


class Bottleneck(nn.Module):
    """Axis 1 of every tensor is the image that a map lies over: before, then after.

    The paper numbers its vectors by the query instead, so its P¹ is `vectors[:, 1]`.
    """

    def __init__(
        self,
        width: int,
        out_width: int,
        cls_bias: float | None = None,
        activation: Callable[[Tensor], Tensor] = quick_gelu,
    ) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)  # a key bias would cancel in the softmax
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = Mlp(width, 4 * width, activation)
        self.final_norm = nn.LayerNorm(width)
        self.projection = nn.Linear(width, out_width, bias=False)
        self.cls_bias = None if cls_bias is None else nn.Parameter(torch.tensor([cls_bias]))
        self.scale = width**-0.5

    def scores(self, normed: Tensor) -> Tensor:
        """Each image's tokens [batch, 2, N, width] against the other image's CLS query → [batch, 2, N]."""
        query = self.query(torch.stack([normed[:, 1, 0], normed[:, 0, 0]], dim=1))
        # The key matrix is folded into the one query instead of being applied to N tokens.
        scores = (normed @ (query @ self.key.weight * self.scale).unsqueeze(-1)).squeeze(-1)
        if self.cls_bias is None:
            return scores
        return torch.cat([scores[..., :1] + self.cls_bias, scores[..., 1:]], dim=-1)

    def read(self, normed: Tensor, attention: Tensor) -> Tensor:
        """Read the tokens through K maps per image: [batch, 2, K, N] → [batch, 2, K, out_width]."""
        weights = gate(attention)
        # The value bias is gated with the values; the output bias is not.
        values = (weights @ normed) @ self.value.weight.T + weights.sum(-1, keepdim=True) * self.value.bias
        hidden = self.out(values)
        return self.projection(self.final_norm(hidden + self.mlp(self.mlp_norm(hidden))))

    def forward(
        self, tokens: Tensor, attention_override: Tensor, override_weight: Tensor, patch_mask: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The maps that were used [batch, 2K, N] and the vectors read through them [batch, 2K, out_width].

        `attention_override` [batch, 2K, N] and `override_weight` [batch, 2K] hold K edits of one pair, as before,
        after, before, after, … `patch_mask` [batch, 2, N] serves them all.
        """
        normed = self.norm(tokens)
        scores = self.scores(normed)
        patches = scores[..., 1:].masked_fill(patch_mask[..., 1:] <= 0, HIDDEN)
        own = torch.cat([scores[..., :1], patches], dim=-1).softmax(-1)

        weight = override_weight.unflatten(1, (-1, 2)).unsqueeze(-1)
        attention = (1 - weight) * own.unsqueeze(1) + weight * attention_override.unflatten(1, (-1, 2))
        vectors = self.read(normed, attention.transpose(1, 2)).transpose(1, 2)
        return attention.flatten(1, 2), vectors.flatten(1, 2)
