"""Models with the attention bottleneck."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabcap_export.blocks import linear
from tabcap_export.graphs import EXAMPLE_ROWS, DecoderStep, Graph, encoder_graphs, numbered
from tabcap_export.words import WordChoice
from tabcap_training.models.bottleneck import Bottleneck
from tabcap_training.models.language import Attention, LanguageModel, Layer
from tabcap_training.models.network import TabNetwork


class _Bottleneck(nn.Module):
    """Always float32: it costs almost nothing, and in float16 a faint map's CLS entry would round to 1."""

    def __init__(self, bottleneck: Bottleneck) -> None:
        super().__init__()
        self.bottleneck = bottleneck

    def forward(self, tokens: Tensor, override: Tensor, weight: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        return self.bottleneck(tokens.float(), override, weight, mask)


class _Start(nn.Module):
    def __init__(self, language: LanguageModel) -> None:
        super().__init__()
        self.language = language

    def forward(self, vectors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.language.remember(vectors.to(self.language.word_bias.dtype)))


class _StepLayer(nn.Module):
    """A decoder layer for a single position. A step is hundreds of tiny operators, and this halves their number."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.own, self.other, self.ffn = layer.self_attention, layer.cross_attention, layer.ffn
        parts = self.own.query, self.own.key, self.own.value
        width = self.own.out.in_features
        self.heads, self.head_width = self.own.heads, width // self.own.heads
        self.qkv = linear(torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts]))

    def forward(self, y: Tensor, past: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, width] → the same, and the longer cache. With one position, splitting heads needs no transpose."""
        query, new = self.qkv(y).reshape(-1, 3, self.heads, 1, self.head_width).split([1, 2], dim=1)
        present = torch.cat([past, new], dim=3)
        y = self._attend(self.own, y, query, present)
        y = self._attend(self.other, y, self.other.query(y).reshape(-1, 1, self.heads, 1, self.head_width), memory)
        return self.ffn(y), present

    def _attend(self, attention: Attention, y: Tensor, query: Tensor, keys_values: Tensor) -> Tensor:
        keys, values = keys_values.split([1, 1], dim=1)
        mixed = (query * self.head_width**-0.5 @ keys.transpose(3, 4)).softmax(-1) @ values
        return attention.norm(y + attention.out(mixed.reshape(-1, self.heads * self.head_width)))


class _Step(DecoderStep):
    def __init__(self, language: LanguageModel) -> None:
        super().__init__()
        self.language = language

    def step(
        self, token: Tensor, position: Tensor, past: list[Tensor], memory: list[Tensor]
    ) -> tuple[Sequence[Tensor], list[Tensor]]:
        logits, present = self.language.step(token, position, past, memory)
        return self.best_word(logits), present


class _FastStep(DecoderStep):
    """`LanguageModel.step`, rewritten for speed."""

    def __init__(self, language: LanguageModel) -> None:
        super().__init__()
        self.language = language
        self.layers = nn.ModuleList(_StepLayer(layer) for layer in language.layers if isinstance(layer, Layer))
        self.choose = WordChoice(language.words.weight, language.word_bias)

    def step(
        self, token: Tensor, position: Tensor, past: list[Tensor], memory: list[Tensor]
    ) -> tuple[Sequence[Tensor], list[Tensor]]:
        language, present = self.language, []
        y = language.input_norm(language.words(token) + language.positions(position))
        for layer, own, other in zip(self.layers, past, memory, strict=True):
            y, longer = layer(y, own, other)
            present.append(longer)
        return self.choose(language.head_norm(F.gelu(language.head(y)))), present


def graphs(model: TabNetwork) -> dict[str, Graph]:
    encoders, tokens = encoder_graphs(model)
    bottleneck = bottleneck_graph(model, tokens)
    vectors = bottleneck.run(bottleneck.example)["vectors"]
    return encoders | {"bottleneck": bottleneck} | decoder_graphs(model.language, vectors)


def bottleneck_graph(model: TabNetwork, tokens: Tensor) -> Graph:
    entries = model.spec.tokens
    return Graph(
        _Bottleneck(model.bottleneck),
        {
            "tokens": tokens,
            "attention_override": torch.zeros(EXAMPLE_ROWS, 2, entries),
            "override_weight": torch.zeros(EXAMPLE_ROWS, 2),
            "patch_mask": torch.ones(EXAMPLE_ROWS, 2, entries),
        },
        ("attention", "vectors"),
        {name: {0: "batch", 1: "maps"} for name in ("attention_override", "override_weight", "attention", "vectors")},
    )


def decoder_graphs(language: LanguageModel, vectors: Tensor) -> dict[str, Graph]:
    """`vectors` is an example of what the language model reads."""
    start = Graph(_Start(language), {"vectors": vectors}, numbered("memory", len(language.layers)))
    step = _Step(language).graph(list(start.run(start.example).values()), rewrite=lambda: _FastStep(language))
    return {"decoder_start": start, "decoder_step": step}
