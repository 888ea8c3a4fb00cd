"""Captioning from reference captions: TAB4IDC's stage 2, and the whole of MCCFormers' training."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tabcap.errors import SetupError
from tabcap.ngrams import Ngrams
from tabcap.spec import MccformersSpec
from tabcap.wording import NO_CHANGE
from tabcap_training.data.geometry import cover, focus_map, paper_map
from tabcap_training.data.pairs import Pair
from tabcap_training.evaluation.caption_metrics import quick_cider
from tabcap_training.models.mccformers import MccNetwork
from tabcap_training.models.network import TabNetwork
from tabcap_training.objectives.base import Example, Objective, Start
from tabcap_training.objectives.paper import chunks, look, references, with_one_caption
from tabcap_training.objectives.starting import StartingConfig

NO_CHANGE_WORDINGS = 16  # each one costs MCCFormers a decoder pass per pair served
NGRAM_PAIRS = 2000  # enough for the phrases that are common enough to draft from
CLOSED_GATE = 0.25  # the weight of the one caption that zeroed attention gives, beside a whole batch's


class CaptioningConfig(StartingConfig):
    """With `clip`, a new model skips stage 1."""

    kind: Literal["captioning"]
    supervise_attention: bool = False
    """Add the attention loss (eq. 11), with targets from the boxes."""
    teach_edits: bool = True
    """Show TAB4IDC's decoder zeroed and corrected attention too. Without this, the loss is the published one."""

    def build(self, start: Start) -> Objective:
        return Captioning(self, start)


class Captioning(Objective):
    model: TabNetwork | MccNetwork

    def __init__(self, config: CaptioningConfig, start: Start) -> None:
        if config.supervise_attention and not any(pair.changed and _is_boxed(pair) for pair in start.pairs):
            raise SetupError("objective.supervise_attention: no changed pair has a box; set it to false")
        self.teaches_edits = config.teach_edits and start.origin().family.editable
        more_captions = [NO_CHANGE] * self.teaches_edits
        super().__init__(config.starting_model(start, config.pretrained(start), more_captions), start.cache)
        self.config = config
        self.words_per_pair = 1.0
        self.checkpoint = replace(self.checkpoint, ngrams=self._count_ngrams(start.pairs))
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
        tokens, captions = self.encode(pairs)["tokens"], [pair.captions[0] for pair in pairs]
        if isinstance(self.model, MccNetwork):
            return {"caption": self._word_losses(tokens, captions).mean() / self.words_per_pair}
        bottleneck, supervised = self.model.bottleneck, self.config.supervise_attention
        normed = bottleneck.norm(tokens)
        logs = bottleneck.scores(normed).float().log_softmax(-1)
        known, maps = logs.new_tensor([_is_boxed(pair) for pair in pairs]), [logs.exp()]
        losses = {"attention": (self._attention_losses(logs, pairs).sum(1) * known).mean()} if supervised else {}
        if self.teaches_edits and supervised:
            maps.append(logs.new_tensor(np.stack([self._correction(pair, rng) for pair, rng in examples])))
        vectors = bottleneck.read(normed, torch.stack(maps, dim=2)).permute(2, 0, 1, 3).flatten(0, 1)
        captions *= len(maps)
        if self.teaches_edits:  # no image shows through a closed gate, so one row stands for all pairs
            vectors = torch.cat([vectors, bottleneck.read(normed[:1], torch.zeros_like(logs[:1, :, None]))[:, :, 0]])
            captions.append(NO_CHANGE)
        own, *edited = (self._word_losses(vectors, captions) / self.words_per_pair).split(len(pairs))
        losses["caption"] = own.mean()
        if self.teaches_edits:
            losses["zeroed"] = CLOSED_GATE * edited.pop()[0]
        if edited:
            losses["corrected"] = (edited[0] * known).mean()
        return losses

    def validate(self, pairs: Sequence[Pair]) -> dict[str, float]:
        captions = [
            self.checkpoint.text(ids)
            for chunk in chunks(pairs)
            for ids in self.model.language.generate(self._see(chunk), self.model.spec.decoding)
        ]
        return {"quality": quick_cider(captions, [references(pair) for pair in pairs])}

    def _see(self, pairs: Sequence[Pair]) -> Tensor:
        """What the language model reads."""
        tokens = self.encode(pairs)["tokens"]
        return look(self.model, tokens)[1] if isinstance(self.model, TabNetwork) else tokens

    def _word_losses(self, context: Tensor, captions: Sequence[str]) -> Tensor:
        """The cross entropy of each caption, summed over its words."""
        inputs, targets = self.teacher_ids(captions)
        logits, pad = self.model.language(context, inputs).flatten(0, 1), self.model.spec.decoding.pad_id
        return F.cross_entropy(logits, targets.flatten(), ignore_index=pad, reduction="none").view_as(targets).sum(1)

    def _attention_losses(self, logs: Tensor, pairs: Sequence[Pair]) -> Tensor:
        """For each map [batch, 2], given their logarithms.

        The published cosine hardly sees mass that is spread thinly: half of it on CLS and the rest even over 196
        patches scores 0.997. So it never closes the gate, which the divergence does.
        """
        if self.teaches_edits:
            wanted = logs.new_tensor(np.stack([self._region_map(pair) for pair in pairs]))
            return F.kl_div(logs, wanted, reduction="none").sum(-1)
        wanted = logs.new_tensor(np.stack([self._paper_map(pair) for pair in pairs]))
        return 1 - F.cosine_similarity(logs.exp(), wanted, dim=-1)

    def _correction(self, pair: Pair, rng: np.random.Generator) -> np.ndarray:
        """A true map as the paper corrects it, on one patch, or as users do, over the whole change."""
        maps = self._paper_map(pair) if rng.random() < 0.5 else self._region_map(pair)
        return maps / maps.sum(-1, keepdims=True)

    def _paper_map(self, pair: Pair) -> np.ndarray:
        return paper_map(pair, self.model.spec.preprocessing.size, self.model.spec.architecture.patch)

    def _region_map(self, pair: Pair) -> np.ndarray:
        grid = self.model.spec.grid
        shares = sum((cover(change, pair.size, grid) for change in pair.changes), np.zeros((2, grid, grid), np.float32))
        return focus_map(np.square(2 * shares))  # the square keeps it off patches that are mostly background

    def _count_ngrams(self, pairs: Sequence[Pair]) -> Ngrams:
        decoding, tokenizer = self.model.spec.decoding, self.checkpoint.tokenizer
        sample = random.Random(0).sample(pairs, min(len(pairs), NGRAM_PAIRS))
        texts = Counter(caption for pair in sample for caption in references(pair))
        return Ngrams.count(
            ([decoding.start_id, *tokenizer.encode(text).ids, decoding.end_id], times) for text, times in texts.items()
        )

    def _note_no_change_captions(self, pairs: Sequence[Pair]) -> None:
        spec, tokenizer = self.model.spec, self.checkpoint.tokenizer
        assert isinstance(spec.architecture, MccformersSpec)
        texts = Counter(caption for pair in pairs if not pair.changed for caption in references(pair))
        wordings = dict.fromkeys(tuple(tokenizer.encode(text).ids) for text, _ in texts.most_common())
        kept = tuple(ids for ids in wordings if len(ids) < spec.decoding.max_tokens)[:NO_CHANGE_WORDINGS]
        sizes = spec.architecture.model_copy(update={"no_change": kept or spec.architecture.no_change})
        self.model.spec = spec.model_copy(update={"architecture": sizes})


def _is_boxed(pair: Pair) -> bool:
    return all(change.before or change.after for change in pair.changes)
