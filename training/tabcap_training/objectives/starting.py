"""Where a model of the papers starts: an earlier checkpoint, CLIP, SigLIP, or fresh weights."""

import json
from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from tokenizers import decoders, models

from tabcap.documents import Strict
from tabcap.errors import SetupError
from tabcap.images import read_image, resize
from tabcap.spec import Tab4idcSpec
from tabcap_training.checkpoint import Checkpoint, load_checkpoint
from tabcap_training.models import hub
from tabcap_training.models.clip import ClipStart
from tabcap_training.models.matching import match_in_change_encoder, match_in_joint_blocks
from tabcap_training.models.mccformers import ChangeEncoder
from tabcap_training.models.scratch import start_comparing
from tabcap_training.models.siglip_start import SiglipStart
from tabcap_training.models.tab4idc import JointEncoder
from tabcap_training.objectives.base import Start, word_model
from tabcap_training.objectives.paper import references

Pretrained = ClipStart | SiglipStart
SAMPLE = 16  # images


class StartingConfig(Strict):
    clip: str | None = None
    """A CLIP or a SigLIP, by hub id or folder, for a new model to start from."""
    match_images: bool = False
    """Start a new model's attention as a comparison of the two images, which a short run needs."""
    freeze_image_blocks: bool = False
    """Leave the per-image encoder as it is, and cache its output."""

    def pretrained(self, start: Start) -> Pretrained | None:
        if not self.clip:
            return None
        spec = start.origin()
        if not isinstance(spec.architecture, Tab4idcSpec):
            raise SetupError('objective.clip: only a model of kind "tab4idc" can start from CLIP or SigLIP')
        if spec.decoding.max_tokens > (positions := spec.architecture.language.positions):
            raise SetupError(f"model.decoding.max_tokens: the language model has only {positions} positions")
        kind = json.loads(hub.fetch(self.clip, "config.json").read_bytes()).get("model_type")
        return (SiglipStart if kind == "siglip" else ClipStart)(self.clip, spec)

    def starting_model(self, start: Start, pretrained: Pretrained | None, more: Sequence[str] = ()) -> Checkpoint:
        """`more` are captions besides the pairs' that it must be able to write."""
        checkpoint = pretrained.checkpoint() if pretrained and not start.checkpoint else _earlier_or_fresh(start, more)
        if self.match_images and not start.checkpoint:
            _match_images(checkpoint, start)
        if self.freeze_image_blocks:
            checkpoint.model.image_encoder.requires_grad_(False)
        return checkpoint


def _earlier_or_fresh(start: Start, more: Sequence[str]) -> Checkpoint:
    """A pretrained tokenizer is kept. Otherwise the model learns the words of the captions."""
    if start.checkpoint:
        earlier = load_checkpoint(start.checkpoint)
        if not isinstance(earlier.tokenizer.model, models.WordLevel):
            return earlier
    checkpoint = word_model(start, chain(more, *map(references, start.pairs)))
    checkpoint.tokenizer.decoder = decoders.WordPiece()  # writes no space before a full stop
    if not start.checkpoint and isinstance(checkpoint.spec.architecture, Tab4idcSpec):
        start_comparing(checkpoint.model)
    return checkpoint


@torch.no_grad()
def _match_images(checkpoint: Checkpoint, start: Start) -> None:
    model, size = checkpoint.model, checkpoint.spec.preprocessing.size
    sample = start.pairs[:: max(1, len(start.pairs) // SAMPLE)]
    pixels = np.stack([resize(read_image(pair.after), size) for pair in sample])
    features = model.encode_image(torch.from_numpy(pixels))
    if isinstance(model.pair_encoder, JointEncoder):
        match_in_joint_blocks(model.pair_encoder, features)
    elif isinstance(model.pair_encoder, ChangeEncoder):
        match_in_change_encoder(model.pair_encoder, features)
    else:
        raise SetupError("objective.match_images: it is for TAB4IDC and MCCFormers; this model compares in place")
