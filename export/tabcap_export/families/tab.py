"""Models with the attention bottleneck."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabcap_export.families.family import Answer, Family
from tabcap_export.graphs import EXAMPLE_ROWS, DecoderStep, Graph, encoder_graphs, numbered
from tabcap_export.words import WordChoice
from tabcap_training.models.bottleneck import Bottleneck
from tabcap_training.models.language import LanguageModel, Layer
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


class _Step(DecoderStep):
    """`LanguageModel.step`, up to the product with the vocabulary, which `WordChoice` may be able to shorten."""

    def __init__(self, language: LanguageModel) -> None:
        super().__init__()
        self.language = language
        self.choose = WordChoice(language.words.weight, language.word_bias)

    def step(
        self, token: Tensor, position: Tensor, past: list[Tensor], memory: list[Tensor]
    ) -> tuple[Sequence[Tensor], list[Tensor]]:
        language = self.language
        y = language.input_norm(language.words(token.unsqueeze(1)) + language.positions(position))
        present = []
        for layer, own, other in zip(language.layers, past, memory, strict=True):
            assert isinstance(layer, Layer)
            present.append(torch.cat([own, layer.self_attention.keys_values(y)], dim=3))
            y = layer(y, present[-1], other, causal=False)
        return self.choose(language.head_norm(F.gelu(language.head(y[:, 0])))), present


def graphs(model: TabNetwork) -> dict[str, Graph]:
    encoders, tokens = encoder_graphs(model)
    entries = model.spec.tokens
    bottleneck = Graph(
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
    vectors = bottleneck.run(bottleneck.example)["vectors"]
    start = Graph(_Start(model.language), {"vectors": vectors}, numbered("memory", len(model.language.layers)))
    step = _Step(model.language).graph(list(start.run(start.example).values()))
    return encoders | {"bottleneck": bottleneck, "decoder_start": start, "decoder_step": step}


def answer(model: TabNetwork, tokens: Tensor, row: dict[str, Tensor]) -> Answer:
    attention, vectors = model.bottleneck(tokens, row["override"], row["weight"], row["mask"])
    ids = model.language.generate(vectors, model.spec.decoding)[0]
    logits = model.language(
        vectors, torch.tensor([[model.spec.decoding.start_id, *ids]])[:, : model.spec.decoding.max_tokens]
    )
    return Answer(ids, logits[0], float(model.spec.score(attention[..., 1:].sum(-1).max().numpy())))


FAMILY = Family(graphs, answer)
