"""What the training loop asks of an objective."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabcap.files import file_hash
from tabcap.spec import ModelSpec
from tabcap_training.checkpoint import SPEC, Checkpoint, load_checkpoint, locate
from tabcap_training.data.pairs import Pair
from tabcap_training.features import Features
from tabcap_training.models import build_model, hub
from tabcap_training.vocabulary import word_decoding, word_tokenizer

Example = tuple[Pair, np.random.Generator]
"""A pair, and the generator for all that is random about it, so that results do not depend on the process count."""


@dataclass(frozen=True)
class Start:
    """What an objective is built from: a spec or a checkpoint, and the training pairs."""

    spec: ModelSpec | None
    checkpoint: str | None
    pairs: Sequence[Pair]
    cache: Path

    def origin(self) -> ModelSpec:
        """The spec that the run starts from."""
        return self.spec or ModelSpec.read(locate(self.checkpoint or "") / SPEC)


class Objective(nn.Module):
    """The model, and any parts that exist only in training."""

    def __init__(self, checkpoint: Checkpoint, cache: Path) -> None:
        super().__init__()
        self.checkpoint = checkpoint
        self.model = checkpoint.model
        self.features = Features(checkpoint.model, cache)

    def learns_from(self, pair: Pair) -> bool:
        """Other pairs are left out of training and validation."""
        return True

    def images(self, pair: Pair) -> tuple[str, ...]:
        """Those that training on this pair may read."""
        return pair.before, pair.after

    def draw(self, examples: Sequence[Example]) -> Sequence[Example]:
        """Settle what concerns a whole step, before it is split among processes and accumulated parts."""
        return examples

    def forward(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        """The terms of the loss, by name; their sum is minimised."""
        raise NotImplementedError

    def validate(self, pairs: Sequence[Pair]) -> dict[str, float]:
        """Figures to plot. The weights with the highest `quality` are kept."""
        raise NotImplementedError

    def calibrate(self, pairs: Sequence[Pair]) -> None:
        """Fit the chosen weights' thresholds to the validation pairs, before they are saved for good."""

    def encode(self, pairs: Sequence[Pair]) -> dict[str, Tensor]:
        return self.model.encode_pair(*self.features([p.before for p in pairs] + [p.after for p in pairs]).chunk(2))

    def teacher_ids(self, captions: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Inputs (start, words) and targets (words, end), padded to the longest."""
        decoding = self.model.spec.decoding
        words = [self.checkpoint.tokenizer.encode(caption).ids[: decoding.max_tokens - 1] for caption in captions]
        rows = [torch.tensor([decoding.start_id, *ids, decoding.end_id]) for ids in words]
        padded = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=decoding.pad_id)
        padded = padded.to(self.model.mean.device)
        return padded[:, :-1], padded[:, 1:]

    def caption_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=self.model.spec.decoding.pad_id)


def word_model(
    start: Start, captions: Iterable[str], widen: Callable[[ModelSpec], ModelSpec] = lambda spec: spec
) -> Checkpoint:
    """A fresh model, or the given checkpoint, with a whole-word vocabulary that covers `captions`.

    `widen` may add to the spec whatever else only appends rows to the weights.
    """
    earlier = load_checkpoint(start.checkpoint) if start.checkpoint else None
    spec = earlier.spec if earlier else start.spec
    assert spec is not None
    tokenizer = word_tokenizer(captions, earlier.tokenizer if earlier else None)
    fields = widen(spec).model_dump()
    sizes = fields["architecture"]
    sizes["language"]["vocabulary"] = tokenizer.get_vocab_size()
    fields["decoding"] = word_decoding(
        min(fields["decoding"]["max_tokens"], sizes["language"]["positions"])
    ).model_dump()
    for backbone in filter(None, map(sizes.get, ("backbone", "namer"))):
        backbone["sha256"] = backbone["sha256"] or file_hash(hub.fetch(backbone["source"]))
    model = build_model(ModelSpec.model_validate(fields))
    if earlier:
        weights = model.state_dict()
        for key, value in earlier.model.stored_weights().items():
            weights[key][: len(value)] = value  # new words keep their fresh rows
    return Checkpoint(model, tokenizer)
