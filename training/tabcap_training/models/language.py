"""TAB4IDC's language model: a post-norm encoder over the two vectors, and an autoregressive decoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabcap.spec import Decoding, LanguageSpec
from tabcap_training.models.blocks import Mlp, merge_heads, split_heads

EPS = 1e-12


class Attention(nn.Module):
    def __init__(self, spec: LanguageSpec) -> None:
        super().__init__()
        self.heads = spec.heads
        self.query, self.key, self.value, self.out = (nn.Linear(spec.width, spec.width) for _ in range(4))
        self.norm = nn.LayerNorm(spec.width, EPS)
        self.dropout = nn.Dropout(spec.dropout)

    def keys_values(self, x: Tensor) -> Tensor:
        """[batch, tokens, width] → [batch, 2, heads, tokens, width / heads]."""
        return torch.stack([split_heads(self.key(x), self.heads), split_heads(self.value(x), self.heads)], dim=1)

    def forward(self, x: Tensor, keys_values: Tensor, causal: bool = False, mask: Tensor | None = None) -> Tensor:
        mixed = F.scaled_dot_product_attention(
            split_heads(self.query(x), self.heads),
            keys_values[:, 0],
            keys_values[:, 1],
            mask,
            dropout_p=self.dropout.p if self.training else 0.0,
            is_causal=causal,
        )
        return self.norm(x + self.dropout(self.out(merge_heads(mixed))))


class FeedForward(nn.Module):
    def __init__(self, spec: LanguageSpec) -> None:
        super().__init__()
        self.mlp = Mlp(spec.width, spec.hidden, F.gelu)
        self.norm = nn.LayerNorm(spec.width, EPS)
        self.dropout = nn.Dropout(spec.dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x + self.dropout(self.mlp(x)))


class Layer(nn.Module):
    """One encoder layer and the decoder layer that reads it: the authors' code pairs them one to one."""

    def __init__(self, spec: LanguageSpec) -> None:
        super().__init__()
        self.encoder_attention, self.encoder_ffn = Attention(spec), FeedForward(spec)
        self.self_attention, self.cross_attention, self.ffn = Attention(spec), Attention(spec), FeedForward(spec)

    def encode(self, x: Tensor) -> Tensor:
        return self.encoder_ffn(self.encoder_attention(x, self.encoder_attention.keys_values(x)))

    def forward(self, y: Tensor, own: Tensor, memory: Tensor, causal: bool) -> Tensor:
        return self.ffn(self.cross_attention(self.self_attention(y, own, causal), memory))


class LanguageModel(nn.Module):
    """`ordered` marks which vector is which, for encoders that treat the two images alike."""

    def __init__(self, spec: LanguageSpec, ordered: bool = False) -> None:
        super().__init__()
        self.words = nn.Embedding(spec.vocabulary, spec.width)
        self.positions = nn.Embedding(spec.positions, spec.width)
        self.order = nn.Parameter(torch.randn(2, spec.width) * 0.5) if ordered else None
        self.input_norm = nn.LayerNorm(spec.width, EPS)
        self.dropout = nn.Dropout(spec.dropout)
        self.layers = nn.ModuleList(Layer(spec) for _ in range(spec.layers))
        self.head = nn.Linear(spec.width, spec.width)
        self.head_norm = nn.LayerNorm(spec.width, EPS)
        self.word_bias = nn.Parameter(torch.zeros(spec.vocabulary))
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02 * (512 / spec.width) ** 0.5)  # the paper's 0.02 at its width
            if isinstance(module, nn.Linear):
                nn.init.zeros_(module.bias)

    def remember(self, vectors: Tensor) -> list[Tensor]:
        """Run the encoder once on [batch, 2, width]: each decoder layer's cross-attention keys and values."""
        x = vectors if self.order is None else vectors + self.order
        memory = []
        for layer in self._layers():
            x = layer.encode(x)
            memory.append(layer.cross_attention.keys_values(x))
        return memory

    def forward(self, vectors: Tensor, ids: Tensor) -> Tensor:
        """Teacher forcing: the logits [batch, length, vocabulary] that follow each of `ids`."""
        y = self._embed(ids, torch.arange(ids.shape[1], device=ids.device))
        for layer, memory in zip(self._layers(), self.remember(vectors), strict=True):
            y = layer(y, layer.self_attention.keys_values(y), memory, causal=True)
        return self._logits(y)

    def step(
        self, token: Tensor, position: Tensor, past: list[Tensor], memory: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """One token [batch] at `position` [1] → the next logits [batch, vocabulary] and the longer cache."""
        y = self._embed(token.unsqueeze(1), position)
        present = []
        for layer, own, other in zip(self._layers(), past, memory, strict=True):
            present.append(torch.cat([own, layer.self_attention.keys_values(y)], dim=3))
            y = layer(y, present[-1], other, causal=False)
        return self._logits(y[:, 0]), present

    @torch.no_grad()
    def generate(self, vectors: Tensor, decoding: Decoding) -> list[list[int]]:
        """Greedy ids for each row, without the start and end tokens."""
        memory = self.remember(vectors)
        past = [layer[:, :, :, :0] for layer in memory]
        ids = torch.full((len(vectors), 1), decoding.start_id, device=vectors.device)
        for position in torch.arange(decoding.max_tokens, device=vectors.device).split(1):
            logits, past = self.step(ids[:, -1], position, past, memory)
            ids = torch.cat([ids, logits.argmax(-1, keepdim=True)], dim=1)
            if (ids[:, 1:] == decoding.end_id).any(dim=1).all():
                break
        return [row[: [*row, decoding.end_id].index(decoding.end_id)] for row in ids[:, 1:].tolist()]

    def _layers(self) -> list[Layer]:
        return [layer for layer in self.layers if isinstance(layer, Layer)]

    def _embed(self, ids: Tensor, positions: Tensor) -> Tensor:
        return self.dropout(self.input_norm(self.words(ids) + self.positions(positions)))

    def _logits(self, y: Tensor) -> Tensor:
        return F.linear(self.head_norm(F.gelu(self.head(y))), self.words.weight, self.word_bias)
