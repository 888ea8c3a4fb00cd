"""What the papers' objectives share: where their model starts, and one reference caption drawn for each pair."""

from collections.abc import Sequence

from tokenizers import decoders, models
from torch import Tensor

from tabcap.errors import SetupError
from tabcap.spec import Tab4idcSpec
from tabcap_training.checkpoint import Checkpoint, load_checkpoint
from tabcap_training.data.geometry import cover, fact
from tabcap_training.data.pairs import Pair
from tabcap_training.data.wording import PAPER_TEMPLATES, paper_captions
from tabcap_training.models import build_model, hub
from tabcap_training.models.clip import Clip
from tabcap_training.models.compact import AlignedComparison
from tabcap_training.models.network import TabNetwork
from tabcap_training.models.scratch import start_comparing
from tabcap_training.objectives.base import Example, Start, word_model
from tabcap_training.vocabulary import clip_tokenizer

CHUNK = 64  # pairs at a time in validation


def references(pair: Pair) -> tuple[str, ...]:
    """A set made from masks has no captions, and gets those of OpenImages-I."""
    if not pair.captions and (unworded := {change.event for change in pair.changes} - PAPER_TEMPLATES.keys()):
        raise SetupError(f'data: pair {pair.id} needs captions, since no template tells of the event "{min(unworded)}"')
    return pair.captions or paper_captions([fact(c.object, c.event, cover(c, pair.size, 8)) for c in pair.changes])


def with_one_caption(examples: Sequence[Example]) -> list[Example]:
    drawn = []
    for pair, rng in examples:
        captions = references(pair)
        drawn.append((pair.model_copy(update={"captions": (captions[rng.integers(len(captions))],)}), rng))
    return drawn


def chunks(pairs: Sequence[Pair]) -> list[Sequence[Pair]]:
    return [pairs[start : start + CHUNK] for start in range(0, len(pairs), CHUNK)]


def look(model: TabNetwork, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """The bottleneck with no edit: its maps [batch, 2, N] and vectors [batch, 2, width]."""
    normed = model.bottleneck.norm(tokens)
    attention = model.bottleneck.scores(normed).float().softmax(-1)
    return attention, model.bottleneck.read(normed, attention.unsqueeze(2))[:, :, 0]


def starting_model(start: Start, clip: Clip | None) -> Checkpoint:
    """An earlier checkpoint, or CLIP's weights and tokenizer, or fresh weights with the words of the captions."""
    if start.checkpoint:
        earlier = load_checkpoint(start.checkpoint)
        if isinstance(earlier.tokenizer.model, models.BPE):
            return earlier
    elif clip:
        return _from_clip(start, clip)
    checkpoint = word_model(start, (caption for pair in start.pairs for caption in references(pair)))
    checkpoint.tokenizer.decoder = decoders.WordPiece()  # writes no space before a full stop
    if not start.checkpoint and isinstance(checkpoint.spec.architecture, Tab4idcSpec):
        start_comparing(checkpoint.model)
    if isinstance(encoder := checkpoint.model.pair_encoder, AlignedComparison):
        # These objectives teach no regions, and several processes refuse a weight that gets no gradient.
        checkpoint.model.spec = checkpoint.spec.model_copy(update={"regions": None})
        encoder.appearance.requires_grad_(False)
    return checkpoint


def _from_clip(start: Start, clip: Clip) -> Checkpoint:
    if start.spec is None or not isinstance(start.spec.architecture, Tab4idcSpec):
        raise SetupError('objective.clip: only a model of kind "tab4idc" can start from CLIP')
    if start.spec.decoding.max_tokens > (positions := start.spec.architecture.language.positions):
        raise SetupError(f"model.decoding.max_tokens: the language model has only {positions} positions")
    model = build_model(start.spec)
    assert isinstance(model, TabNetwork)
    clip.initialise(model)
    return Checkpoint(model, clip_tokenizer(hub.fetch(clip.source, "merges.txt")))
