"""Losses that put the bottleneck's attention on the changes, and tell a move from a departure and an arrival."""

import torch
from torch import Tensor
from torch.nn import functional as F

from tabcap_training.models.bottleneck import HIDDEN

SOLID = 0.25  # the share of a patch from which it surely shows the object
PARTS = 6  # the most changes of one pair that the per-change terms look at


def attention_losses(scores: Tensor, covered: Tensor, target: Tensor, parts: Tensor) -> dict[str, Tensor]:
    """Besides the map's shape: every change must outweigh CLS alone, and all the rest together must not.

    That is what lets a patch mask hide one change and keep another, or leave nothing to report. `scores` and the true
    maps `target` are [batch, 2, N], `covered` is [batch, 2, grid, grid], and `parts` [batch, PARTS, 2, patches].
    """
    odds = scores[..., 1:] - scores[..., :1]
    near = F.max_pool2d(covered, 3, 1, 1).flatten(-2) > 0
    covered = covered.flatten(-2)

    def pooled(values: Tensor, where: Tensor) -> Tensor:
        return values.masked_fill(~where, HIDDEN).logsumexp(-1)

    present = parts.sum(-1) > 0
    missed = F.softplus(-pooled(odds.unsqueeze(1).expand_as(parts), parts > 0)) * present
    solid = covered > SOLID
    return {
        "shape": 1.2 * F.kl_div(scores.log_softmax(-1), target, reduction="none").sum(-1).mean(),
        "missed": (missed.sum((1, 2)) / present.sum((1, 2)).clamp(min=1)).mean(),
        "invented": (F.softplus(pooled(odds, ~near)) + 0.3 * F.softplus(pooled(odds, near & (covered == 0)))).mean(),
        "patches": 0.6 * ((F.softplus(-odds) * solid).sum(-1) / solid.sum(-1).clamp(min=1)).mean(),
    }


def appearance_loss(appearance: Tensor, parts: Tensor, same_object: float) -> Tensor:
    """The two ends of a move look alike; a departure and another object's arrival do not."""
    before, after = F.normalize(parts.transpose(1, 2) @ appearance, dim=-1).unbind(1)
    present = parts.sum(-1) > 0
    both = present[:, :, None, 0] & present[:, None, :, 1]
    same = torch.eye(PARTS, dtype=torch.bool, device=both.device)
    logits = 8 * (before @ after.transpose(1, 2) - same_object)
    sides = ((F.softplus(-logits), both & same), (F.softplus(logits), both & ~same))
    return torch.stack([((loss * on).sum((1, 2)) / on.sum((1, 2)).clamp(min=1)).mean() for loss, on in sides]).sum()
