"""Models with the attention bottleneck."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabcap_export.blocks import linear
from tabcap_export.decoder_step import DecoderStep, Slots
from tabcap_export.graphs import EXAMPLE_ROWS, Graph, encoder_graphs, numbered
from tabcap_export.operators import reshape_tokens
from tabcap_export.words import WordChoice
from tabcap_training.models.bottleneck import Bottleneck
from tabcap_training.models.language import Attention, LanguageModel, Layer
from tabcap_training.models.network import TabNetwork

EXAMPLE_EDITS = 3  # as with EXAMPLE_ROWS, 1 would be taken for a constant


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


class _PlainLayer(nn.Module):
    """The model's own layer, which the exported form is checked against."""

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self.own, self.other, self.ffn = layer.self_attention, layer.cross_attention, layer.ffn

    def forward(self, y: Tensor, slots: Slots, past: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        present = slots.write(past, self.own.keys_values(y))
        return self.ffn(self.other(self.own(y, present, mask=slots.mask), memory)), present


class _FastLayer(_PlainLayer):
    """A step is hundreds of tiny operators, and this halves their number. None of them works out a shape."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer)
        parts = self.own.query, self.own.key, self.own.value
        self.heads, self.head_width = self.own.heads, self.own.out.in_features // self.own.heads
        self.qkv = linear(torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts]))

    def forward(self, y: Tensor, slots: Slots, past: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        query, new = self._heads(self.qkv(y), 3).split([1, 2], dim=1)
        present = slots.write(past, new)
        y = self._attend(self.own, y, query, present, slots.mask[:, None])
        y = self._attend(self.other, y, self._heads(self.other.query(y), 1), memory, None)
        return self.ffn(y), present

    def _heads(self, x: Tensor, parts: int) -> Tensor:
        """[batch, window, parts × width] → [batch, parts, heads, window, width / heads]."""
        return reshape_tokens(x, parts, self.heads, self.head_width).permute(0, 2, 3, 1, 4)

    def _attend(
        self, attention: Attention, y: Tensor, query: Tensor, keys_values: Tensor, mask: Tensor | None
    ) -> Tensor:
        keys, values = keys_values.split([1, 1], dim=1)
        scores = query * self.head_width**-0.5 @ keys.transpose(3, 4)
        mixed = (scores if mask is None else scores + mask).softmax(-1) @ values
        joined = reshape_tokens(mixed.permute(0, 3, 1, 2, 4), self.heads * self.head_width)
        return attention.norm(y + attention.out(joined))


class _Step(DecoderStep):
    def __init__(self, language: LanguageModel, length: int, kind: type[_PlainLayer]) -> None:
        super().__init__(language.positions.weight, length)
        self.language = language
        self.layers = nn.ModuleList(kind(layer) for layer in language.layers if isinstance(layer, Layer))
        self.choose = WordChoice(language.words.weight, language.word_bias)

    def step(
        self, tokens: Tensor, positions: Tensor, slots: Slots, past: Sequence[Tensor], memory: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], list[Tensor]]:
        language, present = self.language, []
        y = language.input_norm(language.words(tokens) + positions)
        for layer, own, other in zip(self.layers, past, memory, strict=True):
            y, written = layer(y, slots, own, other)
            present.append(written)
        return self.choose(language.head_norm(F.gelu(language.head(y)))), present


def graphs(model: TabNetwork) -> dict[str, Graph]:
    encoders, tokens = encoder_graphs(model)
    bottleneck, vectors = bottleneck_graph(model, tokens)
    return encoders | {"bottleneck": bottleneck} | decoder_graphs(model, vectors)


def bottleneck_graph(model: TabNetwork, tokens: Tensor) -> tuple[Graph, Tensor]:
    """The graph, and an example of one edit's `vectors`."""
    entries, maps = model.spec.tokens, 2 * EXAMPLE_EDITS
    graph = Graph(
        _Bottleneck(model.bottleneck),
        {
            "tokens": tokens,
            "attention_override": torch.zeros(EXAMPLE_ROWS, maps, entries),
            "override_weight": torch.zeros(EXAMPLE_ROWS, maps),
            "patch_mask": torch.ones(EXAMPLE_ROWS, 2, entries),
        },
        ("attention", "vectors"),
        {name: {0: "batch", 1: "maps"} for name in ("attention_override", "override_weight", "attention", "vectors")},
    )
    return graph, graph.run(graph.example)["vectors"][:, :2].contiguous()


def decoder_graphs(model: TabNetwork, vectors: Tensor) -> dict[str, Graph]:
    """`vectors` is an example of what the language model reads."""
    start = Graph(_Start(model.language), {"vectors": vectors}, numbered("memory", len(model.language.layers)))
    step = partial(_Step, model.language, model.spec.decoding.max_tokens)
    memory = list(start.run(start.example).values())
    return {"decoder_start": start, "decoder_step": step(_PlainLayer).graph(memory, partial(step, _FastLayer))}
