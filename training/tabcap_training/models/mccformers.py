"""MCCFormers-D and -S (arXiv:2103.14146): a transformer over ResNet features that writes a paragraph.

Where the paper and the authors' code differ, this follows the code: sinusoids for word positions, one feed-forward
network per decoder layer, and "." as the only separator of sentences.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabcap.spec import Decoding, LanguageSpec, MccformersSpec, ModelSpec
from tabcap_training.models.blocks import BlockParts, TransformerBlock, merge_heads, split_heads
from tabcap_training.models.network import Network
from tabcap_training.models.resnet import ResNet


class Attention(nn.Module):
    """Post-norm attention, whose keys and values are made apart so that they can be kept."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def keys_values(self, context: Tensor) -> Tensor:
        """[batch, tokens, width] → [batch, 2, heads, tokens, width / heads]."""
        return torch.stack([split_heads(project(context), self.heads) for project in (self.key, self.value)], dim=1)

    def forward(self, x: Tensor, keys_values: Tensor, causal: bool = False, mask: Tensor | None = None) -> Tensor:
        rate = self.dropout.p if self.training else 0.0
        query, (keys, values) = split_heads(self.query(x), self.heads), keys_values.unbind(1)
        mixed = F.scaled_dot_product_attention(query, keys, values, mask, dropout_p=rate, is_causal=causal)
        return self.norm(x + self.dropout(self.out(merge_heads(mixed))))

    def weights(self, x: Tensor, keys_values: Tensor) -> Tensor:
        """Where each of `x` looks, averaged over the heads: [batch, queries, keys]."""
        scale = (self.out.in_features // self.heads) ** -0.5
        return (split_heads(self.query(x) * scale, self.heads) @ keys_values[:, 0].transpose(2, 3)).softmax(-1).mean(1)


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x + self.dropout(self.down(self.dropout(F.relu(self.up(x))))))


class EncoderLayer(TransformerBlock):
    def __init__(self, spec: MccformersSpec) -> None:
        super().__init__()
        self.attention = Attention(spec.width, spec.heads, spec.dropout)
        self.ffn = FeedForward(spec.width, 4 * spec.width, spec.dropout)

    def forward(self, x: Tensor, context: Tensor) -> Tensor:
        return self.ffn(self.attention(x, self.attention.keys_values(context)))

    def parts(self) -> BlockParts:
        qkv = self.attention.query, self.attention.key, self.attention.value
        return BlockParts(
            heads=self.attention.heads,
            attention_norm=self.attention.norm,
            qkv=(torch.cat([layer.weight for layer in qkv]), torch.cat([layer.bias for layer in qkv])),
            out=self.attention.out,
            mlp_norm=self.ffn.norm,
            up=self.ffn.up,
            activation=F.relu,
            down=self.ffn.down,
            norm_first=False,
        )


class ChangeEncoder(nn.Module):
    """D attends from each image to the other; S attends over both at once."""

    def __init__(self, spec: MccformersSpec, features: int, grid: int) -> None:
        super().__init__()
        self.shape = (grid * grid, spec.width)
        self.project = nn.Linear(features, spec.width)
        self.columns, self.rows = (nn.Parameter(torch.randn(grid, spec.width // 2)) for _ in range(2))
        self.images = nn.Parameter(torch.randn(2, spec.width)) if spec.variant == "S" else None
        self.layers = nn.ModuleList(EncoderLayer(spec) for _ in range(spec.layers))
        if spec.variant == "D":
            for matrix in (parameter for parameter in self.parameters() if parameter.ndim > 1):
                nn.init.xavier_uniform_(matrix)

    def forward(self, before: Tensor, after: Tensor) -> dict[str, Tensor]:
        """`tokens` [batch, positions, 2 × width]: the two images joined along channels."""
        places = torch.cat(torch.broadcast_tensors(self.columns[None], self.rows[:, None]), dim=-1).flatten(0, 1)
        first, second = self.project(before) + places, self.project(after) + places
        if self.images is None:
            for layer in self.layers:
                first, second = layer(first, second), layer(second, first)
        else:
            both = torch.cat([first + self.images[0], second + self.images[1]], dim=1)
            for layer in self.layers:
                both = layer(both, both)
            first, second = both.split(self.shape[0], dim=1)
        return {"tokens": torch.cat([first, second], dim=-1)}


class DecoderLayer(nn.Module):
    def __init__(self, spec: LanguageSpec) -> None:
        super().__init__()
        self.self_attention = Attention(spec.width, spec.heads, spec.dropout)
        self.cross_attention = Attention(spec.width, spec.heads, spec.dropout)
        self.ffn = FeedForward(spec.width, spec.hidden, spec.dropout)


class ParagraphDecoder(nn.Module):
    sinusoids: Tensor

    def __init__(self, spec: LanguageSpec) -> None:
        super().__init__()
        self.words = nn.Embedding(spec.vocabulary, spec.width)
        self.input_dropout, self.dropout = nn.Dropout(min(0.1, spec.dropout)), nn.Dropout(spec.dropout)
        self.layers = nn.ModuleList(DecoderLayer(spec) for _ in range(spec.layers))
        self.head = nn.Linear(spec.width, spec.vocabulary)
        for matrix in (self.words.weight, self.head.weight):
            bound = 0.1 * (1024 / spec.width) ** 0.5  # the authors' 0.1 at their width
            nn.init.uniform_(matrix, -bound, bound)
        angles = torch.arange(spec.positions)[:, None] * 10000 ** (-torch.arange(0, spec.width, 2) / spec.width)
        self.register_buffer("sinusoids", torch.stack([angles.sin(), angles.cos()], -1).flatten(1), persistent=False)

    def remember(self, tokens: Tensor) -> list[Tensor]:
        """Each layer's keys and values for the encoder's tokens."""
        return [layer.cross_attention.keys_values(tokens) for layer in self._layers()]

    def forward(self, tokens: Tensor, ids: Tensor) -> Tensor:
        """Teacher forcing: the logits [batch, length, vocabulary] that follow each of `ids`."""
        y = self.input_dropout(self.words(ids) + self.sinusoids[: ids.shape[1]])
        for layer, memory in zip(self._layers(), self.remember(tokens), strict=True):
            y = layer.self_attention(y, layer.self_attention.keys_values(y), causal=True)
            y = layer.ffn(layer.cross_attention(y, memory))
        return self.head(self.dropout(y))

    def step(
        self, token: Tensor, position: Tensor, past: list[Tensor], memory: list[Tensor]
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """One token [batch] → the next logits, the last layer's attention [batch, positions] and the longer cache."""
        y = self.words(token.unsqueeze(1)) + self.sinusoids[position]
        present = []
        for layer, own, other in zip(self._layers(), past, memory, strict=True):
            present.append(torch.cat([own, layer.self_attention.keys_values(y)], dim=3))
            asking = layer.self_attention(y, present[-1])
            y = layer.ffn(layer.cross_attention(asking, other))
        return self.head(y[:, 0]), layer.cross_attention.weights(asking, other)[:, 0], present

    def probability(self, memory: list[Tensor], captions: tuple[tuple[int, ...], ...], decoding: Decoding) -> Tensor:
        """The chance [batch] that the paragraph is one of `captions`, each given as ids."""
        first = memory[0][:, 0, 0, 0, 0]
        if not captions:
            return first.float() * 0
        length = max(map(len, captions)) + 1
        rows = [[decoding.start_id, *ids, *[decoding.end_id] * (length - len(ids))] for ids in captions]
        ids = torch.tensor(rows, device=first.device).repeat(first.shape[0], 1)
        counted = torch.tensor([[float(at <= len(row)) for at in range(length)] for row in captions]).to(first.device)
        y = self.words(ids[:, :-1]) + self.sinusoids[:length]
        for layer, other in zip(self._layers(), memory, strict=True):
            y = layer.self_attention(y, layer.self_attention.keys_values(y), causal=True)
            # A pair's captions are laid end to end here, so that they share one copy of its memory.
            y = layer.cross_attention(y.reshape(-1, len(captions) * length, self.head.in_features), other)
            y = layer.ffn(y).reshape(-1, length, self.head.in_features)
        logs = self.head(y).float().log_softmax(-1).gather(-1, ids[:, 1:, None]).reshape(-1, len(captions), length)
        return (logs * counted).sum(-1).exp().sum(-1)

    @torch.no_grad()
    def generate(self, tokens: Tensor, decoding: Decoding) -> list[list[int]]:
        """Greedy ids for each row, without the start and end tokens."""
        memory = self.remember(tokens)
        past = [keys_values[:, :, :, :0] for keys_values in memory]
        words = [torch.full((len(tokens),), decoding.start_id, device=tokens.device)]
        ended = torch.zeros_like(words[0], dtype=torch.bool)
        while len(words) <= decoding.max_tokens and not ended.all():
            logits, _, past = self.step(words[-1], torch.tensor([len(words) - 1], device=tokens.device), past, memory)
            words.append(logits.argmax(-1).masked_fill(ended, decoding.end_id))
            ended = words[-1] == decoding.end_id
        return [[word for word in row if word != decoding.end_id] for row in torch.stack(words[1:], 1).tolist()]

    def _layers(self) -> list[DecoderLayer]:
        return [layer for layer in self.layers if isinstance(layer, DecoderLayer)]


class MccNetwork(Network):
    """A model whose decoder attends to every position of the pair. It has no bottleneck to edit."""

    def __init__(self, spec: ModelSpec) -> None:
        sizes = spec.architecture
        assert isinstance(sizes, MccformersSpec)
        backbone = ResNet(sizes.backbone)
        super().__init__(spec, backbone, ChangeEncoder(sizes, backbone.width, spec.grid), frozen=True)
        self.language = ParagraphDecoder(sizes.language)

    def unchanged(self, memory: list[Tensor]) -> Tensor:
        """The probability [batch] of the no-change caption, in any of its wordings."""
        assert isinstance(self.spec.architecture, MccformersSpec)
        return self.language.probability(memory, self.spec.architecture.no_change, self.spec.decoding)
