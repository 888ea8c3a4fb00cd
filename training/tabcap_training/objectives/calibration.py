"""Fitting a trained model's score and its "unfamiliar pair" warning to validation pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional as F

from tabcap_training.data.pairs import Pair
from tabcap_training.models.network import TabNetwork
from tabcap_training.objectives.base import Objective

UNFAMILIAR = 0.015  # the share of unchanged validation pairs that may carry the warning


@dataclass(frozen=True)
class Observed:
    log_odds: np.ndarray  # of the larger patch mass
    similarity: np.ndarray


@torch.no_grad()
def observe(objective: Objective, pairs: Sequence[Pair], batch: int = 32) -> Observed:
    model = objective.model
    assert isinstance(model, TabNetwork)
    log_odds, similarity = [], []
    for first in range(0, len(pairs), batch):
        encoded = objective.encode(pairs[first : first + batch])
        normed = model.bottleneck.norm(encoded["tokens"])
        scores = model.bottleneck.scores(normed)
        log_odds += (scores[..., 1:].logsumexp(-1) - scores[..., 0]).amax(1).tolist()
        similarity += encoded["similarity"].flatten().tolist() if "similarity" in encoded else []
    return Observed(np.array(log_odds), np.array(similarity))


def calibrate(objective: Objective, pairs: Sequence[Pair]) -> None:
    """Platt scaling, with both answers weighed alike.

    The intercept goes into the CLS bias and not into the threshold, since the decoder has learnt to say "no change"
    below half the mass: this way the sentence and `changed` still agree.
    """
    model, seen = objective.model, observe(objective, pairs)
    assert isinstance(model, TabNetwork)
    fitted: dict[str, float] = {}
    changed = torch.tensor([pair.changed for pair in pairs])
    if model.bottleneck.cls_bias is not None and 0 < changed.sum() < len(pairs):
        count = torch.where(changed, changed.sum(), (~changed).sum())
        target = torch.where(changed, count + 1, 1) / (count + 2)  # Platt's targets keep a separable set finite
        shift, log_temperature = torch.meshgrid(torch.linspace(-3, 3, 61), torch.linspace(-0.7, 1.4, 43), indexing="ij")
        logits = (torch.tensor(seen.log_odds).float() - shift.reshape(-1, 1)) / log_temperature.exp().reshape(-1, 1)
        losses = F.binary_cross_entropy_with_logits(logits, target.expand_as(logits), 1 / count, reduction="none")
        best = losses.sum(1).argmin()
        model.bottleneck.cls_bias.data += shift.flatten()[best].item()
        fitted["temperature"] = round(log_temperature.flatten()[best].exp().item(), 3)
    if len(seen.similarity) and not changed.all():  # ground that was wholly rebuilt is as unlike as two places are
        lowest = float(np.quantile(seen.similarity[~changed.numpy()], UNFAMILIAR))
        # Fine-tuning on a narrow set does not make the earlier training's pairs unfamiliar.
        fitted["min_similarity"] = round(min(lowest, model.spec.min_similarity or lowest), 3)
    model.spec = model.spec.model_copy(update=fitted)
