"""Captioning from reference captions: TAB4IDC's stage 2, and the whole of MCCFormers' training."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean
from typing import Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from tabcap.documents import Strict
from tabcap.errors import SetupError
from tabcap.results import Box
from tabcap.spec import MccformersSpec, ModelSpec
from tabcap_training.data.pairs import Pair, Part
from tabcap_training.evaluation.caption_metrics import quick_cider
from tabcap_training.models.clip import Clip
from tabcap_training.models.mccformers import MccNetwork
from tabcap_training.models.network import TabNetwork
from tabcap_training.objectives.base import Example, Objective, Start
from tabcap_training.objectives.paper import chunks, look, references, starting_model, with_one_caption
from tabcap_training.objectives.pixels import KeptPixels

NO_CHANGE_WORDINGS = 16  # each one costs MCCFormers a decoder pass per pair served


class CaptioningConfig(Strict):
    kind: Literal["captioning"]
    supervise_attention: bool = False
    """Add the attention loss (eq. 11), with targets from the boxes."""
    clip: str | None = None
    """A hub id or folder for a new model to start from, which skips stage 1."""

    def build(self, start: Start) -> Objective:
        return Captioning(self, start)


class Captioning(Objective):
    model: TabNetwork | MccNetwork

    def __init__(self, config: CaptioningConfig, start: Start) -> None:
        if config.supervise_attention and not any(pair.changed and _is_boxed(pair) for pair in start.pairs):
            raise SetupError("objective.supervise_attention: no changed pair has a box; set it to false")
        super().__init__(starting_model(start, Clip.load(config.clip) if config.clip else None), start.cache)
        self.features = KeptPixels(self.model, start.cache)
        self.config = config
        self.words_per_pair = 1.0
        if isinstance(self.model, MccNetwork):
            if config.supervise_attention:
                raise SetupError("objective.supervise_attention: MCCFormers has no bottleneck to supervise")
            self._note_no_change_captions(start.pairs)

    def draw(self, examples: Sequence[Example]) -> Sequence[Example]:
        drawn = with_one_caption(examples)
        # Counted over the whole step, so that the loss is a mean over its words however the step is split.
        most, tokenizer = self.model.spec.decoding.max_tokens, self.checkpoint.tokenizer
        self.words_per_pair = fmean(min(len(tokenizer.encode(pair.captions[0])) + 1, most) for pair, _ in drawn)
        return drawn

    def forward(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        pairs = [pair for pair, _ in examples]
        attention, context = self._see(pairs)
        inputs, targets = self.teacher_ids([pair.captions[0] for pair in pairs])
        share = (targets != self.model.spec.decoding.pad_id).sum() / (self.words_per_pair * len(pairs))
        losses = {"caption": self.caption_loss(self.model.language(context, inputs), targets) * share}
        if self.config.supervise_attention:
            assert attention is not None
            wanted = torch.from_numpy(np.stack([attention_target(pair, self.model.spec) for pair in pairs]))
            known = attention.new_tensor([_is_boxed(pair) for pair in pairs])
            distances = 1 - F.cosine_similarity(attention, wanted.to(attention), dim=-1)
            losses["attention"] = (distances.sum(1) * known).mean()
        return losses

    def validate(self, pairs: Sequence[Pair]) -> dict[str, float]:
        captions = [
            self.checkpoint.text(ids)
            for chunk in chunks(pairs)
            for ids in self.model.language.generate(self._see(chunk)[1], self.model.spec.decoding)
        ]
        return {"quality": quick_cider(captions, [references(pair) for pair in pairs])}

    def _see(self, pairs: Sequence[Pair]) -> tuple[Tensor | None, Tensor]:
        """The bottleneck's maps, if there is one, and what the language model reads."""
        tokens = self.encode(pairs)["tokens"]
        return look(self.model, tokens) if isinstance(self.model, TabNetwork) else (None, tokens)

    def _note_no_change_captions(self, pairs: Sequence[Pair]) -> None:
        spec, tokenizer = self.model.spec, self.checkpoint.tokenizer
        assert isinstance(spec.architecture, MccformersSpec)
        texts = Counter(caption for pair in pairs if not pair.changed for caption in references(pair))
        wordings = dict.fromkeys(tuple(tokenizer.encode(text).ids) for text, _ in texts.most_common())
        kept = tuple(ids for ids in wordings if len(ids) < spec.decoding.max_tokens)[:NO_CHANGE_WORDINGS]
        sizes = spec.architecture.model_copy(update={"no_change": kept or spec.architecture.no_change})
        self.model.spec = spec.model_copy(update={"architecture": sizes})


def attention_target(pair: Pair, spec: ModelSpec) -> np.ndarray:
    """Maps [2, N] with a 1 on the patch of each box, or on CLS for an image that has no box."""
    target = np.zeros((2, spec.tokens), np.float32)
    for side, parts in enumerate(([c.before for c in pair.changes], [c.after for c in pair.changes])):
        size, patch = spec.preprocessing.size, spec.architecture.patch
        target[side, [1 + target_patch(part.box, pair.size, size, patch) for part in parts if part] or 0] = 1
    return target


@lru_cache(maxsize=2**17)
def target_patch(box: Box, original: tuple[int, int], size: int, patch: int) -> int:
    """The patch that overlaps the box most, by the authors' rule: on the resized mask, and the first among equals."""
    mask = np.asarray(Image.fromarray(Part(box=box).pixels(original)).resize((size, size), Image.Resampling.BICUBIC))
    grid, cells = size // patch, []
    for axis in (1, 0):  # the row, then the column
        covered = np.flatnonzero(mask.any(axis=axis))
        if not len(covered):  # the box vanished in the resize
            covered = np.array([max(0, box[axis] + box[axis + 2]) * size // (2 * original[axis])])
        candidates = np.arange(covered[0] // patch, covered[-1] // patch + 1)
        overlaps = np.minimum(covered[-1], (candidates + 1) * patch) - np.maximum(covered[0], candidates * patch)
        cells.append((candidates.clip(max=grid - 1), overlaps))
    (rows, heights), (columns, widths) = cells
    row, column = np.unravel_index(np.outer(heights, widths).argmax(), (len(rows), len(columns)))
    return int(rows[row] * grid + columns[column])


def _is_boxed(pair: Pair) -> bool:
    return all(change.before or change.after for change in pair.changes)
