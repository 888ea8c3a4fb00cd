"""TAB4IDC computed as its authors' code computes it, on our weights: the baseline of every ratio.

Eager PyTorch; the bottleneck for every query; CLIP's text tower, whose result is thrown away; and always 32 decoding
steps, each of which runs the language encoder, the whole prefix and every position's logits again.
"""

from collections.abc import Sequence
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.load import Timings, peak_memory, rounds
from benchmarks.served import COMPARED_PAIRS, Plan
from benchmarks.turns import Measurement
from tabcap.images import ImageSource, read_image, resize
from tabcap_training.checkpoint import Checkpoint, load_checkpoint
from tabcap_training.models.blocks import Block
from tabcap_training.models.network import TabNetwork

STEPS = 32
TEXT_BLOCKS = 12


class Baseline(nn.Module):
    def __init__(self, model: TabNetwork, steps: int = STEPS) -> None:
        super().__init__()
        self.model, self.steps = model, steps
        sizes = model.spec.architecture.language
        self.text_tower = nn.Sequential(*(Block(sizes.width, sizes.heads, causal=True) for _ in range(TEXT_BLOCKS)))
        self.text_projection = nn.Linear(sizes.width, sizes.width, bias=False)

    def halve_clip(self) -> None:
        """On a GPU the authors run CLIP's towers in float16, and the language model in float32."""
        self.half()
        self.model.language.float()

    @torch.no_grad()
    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        """uint8 pixels → ids [batch, steps]."""
        model, decoding = self.model, self.model.spec.decoding
        empty = model.language.words(torch.zeros(len(before), STEPS, dtype=torch.long, device=before.device))
        self.text_projection(self.text_tower(empty.to(self.text_projection.weight.dtype)))

        tokens = model.encode_pair(*model.encode_image(torch.cat([before, after])).chunk(2))["tokens"]
        vectors = self._bottleneck(tokens)[:, :, 0].float()
        ids = torch.full((len(before), 1), decoding.start_id, device=before.device)
        for _ in range(self.steps):
            ids = torch.cat([ids, model.language(vectors, ids)[:, -1:].argmax(-1)], dim=1)
        return ids[:, 1:]

    def _bottleneck(self, tokens: Tensor) -> Tensor:
        layer = self.model.bottleneck
        normed = layer.norm(tokens)
        attention = F.softmax(layer.query(normed.flip(1)) @ layer.key(normed).transpose(2, 3) * layer.scale, dim=-1)
        hidden = layer.out((attention * (1 - attention[..., :1])) @ layer.value(normed))
        return layer.projection(layer.final_norm(hidden + layer.mlp(layer.mlp_norm(hidden))))


def baseline_captions(
    baseline: Baseline, checkpoint: Checkpoint, pairs: Sequence[tuple[ImageSource, ImageSource]]
) -> list[str]:
    """One batch, from images to text. Tokens past the checkpoint's limit are computed, and then dropped."""
    spec, device = checkpoint.spec, baseline.text_projection.weight.device
    before, after = (
        torch.from_numpy(np.stack([resize(read_image(image), spec.preprocessing.size) for image in side])).to(device)
        for side in zip(*pairs, strict=True)
    )
    rows = baseline(before, after)[:, : spec.decoding.max_tokens].tolist()
    return [checkpoint.text(row[: [*row, spec.decoding.end_id].index(spec.decoding.end_id)]) for row in rows]


def measure_baseline(folder: Path, device: str, plan: Plan) -> Measurement:
    """It has no server, so a level is the size of its batch."""
    with peak_memory() as memory:
        checkpoint = load_checkpoint(folder)
        assert isinstance(checkpoint.model, TabNetwork)
        baseline = Baseline(checkpoint.model).eval().to(device)
        if device == "cuda":
            baseline.halve_clip()
        pairs, turn = plan.pairs(checkpoint.spec.preprocessing.size), count()
        captions = baseline_captions(baseline, checkpoint, pairs[:COMPARED_PAIRS])

        def call(size: int) -> None:
            baseline_captions(baseline, checkpoint, [pairs[next(turn) % len(pairs)] for _ in range(size)])

        levels = []
        for size in plan.levels:
            timings = Timings(concurrency=1, pairs=size)
            for _ in range(rounds(size)):
                yield
                timings.add_round(partial(call, size), plan.seconds / rounds(size), least=1)
            levels.append(timings.figures())
    return {"levels": levels, "captions": captions} | memory
