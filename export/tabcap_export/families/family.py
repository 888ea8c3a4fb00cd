"""What export needs to know about a family of models."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from tabcap_export.graphs import Graph


@dataclass(frozen=True)
class Answer:
    """PyTorch's answer for one pair."""

    ids: list[int]
    logits: Tensor
    """[steps, vocabulary]: what each of `ids`, and then the end token, was chosen from."""
    score: float


@dataclass(frozen=True)
class Family:
    graphs: Callable[[Any], dict[str, Graph]]
    """From the network, which may have been cast to float16 or have had layers replaced."""
    answer: Callable[[Any, Tensor, dict[str, Tensor]], Answer]
    """From the network, one pair's tokens and preprocess's outputs, through the model's own methods alone."""
