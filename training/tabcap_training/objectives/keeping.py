"""Fine-tuning of an outliner that keeps what it knew of other cameras, other ground and other things.

A few dozen tiles would otherwise overwrite that within some steps. Four things prevent it: the model must answer
scenes without labels as it did at the start; its comparison may move only so far; the weights that are saved lie
between the starting and the trained ones; and what was fitted to many sources is not fitted again to one.
"""

import copy
from collections.abc import Sequence

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from tabcap_training.checkpoint import WEIGHTS, locate
from tabcap_training.data.pairs import Pair
from tabcap_training.data.rehearsal import rehearsal_scenes
from tabcap_training.models.outliner import Outliner
from tabcap_training.models.outlining import OutliningComparison
from tabcap_training.objectives.base import Example, Start
from tabcap_training.objectives.calibration import calibrate
from tabcap_training.objectives.naming import refit_probe
from tabcap_training.objectives.outlining import Outlining

FIRMNESS = 60.0  # the weight of each output's relative squared difference from the starting model's
SHIFT = 0.5  # of each feature's spread is added at random to both dates, to stand for places that no scene resembles
REACH = 0.035  # how far the comparison's weights may move, as a share of their length, however long the run
BLEND = 0.4  # the trained weights' share in those that are saved
PATCHES = 16  # of each rehearsed picture are named through the bottleneck
_BY_CATEGORY = ("kinds", "named")


class Outputs(nn.Module):
    """The trained parts of an outliner that decide its changes, and all that they say of a pair."""

    def __init__(self, model: Outliner) -> None:
        super().__init__()
        assert isinstance(model.pair_encoder, OutliningComparison)
        self.comparison = model.pair_encoder
        self.bottleneck = model.bottleneck
        self.reader = model.naming.reader

    def forward(self, before: Tensor, after: Tensor, maps: Tensor) -> dict[str, Tensor]:
        outputs = self.comparison.compared(before, after)
        normed = self.bottleneck.norm(outputs["tokens"])
        scores = self.bottleneck.scores(normed)
        outputs["odds"] = scores[..., 1:] - scores[..., :1]
        outputs["named"] = self.reader(self.bottleneck.read(normed, maps))
        return {name: values.float() for name, values in outputs.items()}


class Keeping(Outlining):
    def __init__(self, start: Start, closeups: int) -> None:
        super().__init__(start, closeups)
        self.known = len(start.origin().kinds)
        self.starting_weights = load_file(locate(start.checkpoint or "") / WEIGHTS)
        self.teacher = copy.deepcopy(Outputs(self.model)).requires_grad_(False)
        self.scenes = rehearsal_scenes(start.pairs, self.model.spec.preprocessing.size, start.cache / "rehearsal")

    def forward(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        losses = super().forward(examples)
        self.eval()  # dropout would count as a difference from the teacher
        losses["kept"] = self._rehearsal_loss(examples[::2])
        self.train()
        losses["reach"] = 10 * F.relu(self._moved() / REACH**2 - 1).square()
        return losses

    @torch.no_grad()
    def calibrate(self, pairs: Sequence[Pair]) -> None:
        self._blend()
        model = self.model
        temperature, bottleneck = model.spec.temperature, copy.deepcopy(model.bottleneck.state_dict())
        calibrate(self, pairs)
        # One source's threshold would be wrong everywhere else.
        model.bottleneck.load_state_dict(bottleneck)
        model.spec = model.spec.model_copy(update={"temperature": temperature})
        refit_probe(self, self.known)

    def _blend(self) -> None:
        """What is new has no earlier values: a category's rows, and a decoder that has learnt new words."""
        starting = self.starting_weights
        new_words = len(starting["language.word_bias"]) < len(self.model.language.word_bias)
        left_out = ("language.", "prompt.") if new_words else ()
        for name, weight in self.model.named_parameters():
            if name in starting and not name.startswith(left_out):
                weight[: len(starting[name])].lerp_(starting[name].to(weight), 1 - BLEND)

    def _rehearsal_loss(self, examples: Sequence[Example]) -> Tensor:
        views = [rng.permutation(self.scenes[rng.integers(len(self.scenes))]).tolist() for _, rng in examples]
        before, after = (self.features([scene[date] for scene in views]) for date in (0, 1))
        shift = SHIFT * torch.randn_like(before[:, :1]) * before.std((0, 1))
        tokens = self.model.spec.tokens
        patches = torch.randint(1, tokens, (len(views), 2, PATCHES), device=before.device)
        inputs = before + shift, after + shift, F.one_hot(patches, tokens).to(before.dtype)
        with torch.no_grad():
            taught = self.teacher(*inputs)
        terms = []
        for name, said in Outputs(self.model)(*inputs).items():
            wanted = taught[name]
            if name in _BY_CATEGORY:  # nothing in these scenes is of a new category
                terms.append((said.logsumexp(-1) - said[..., : self.known].logsumexp(-1)).mean())
                said, wanted = said[..., : self.known], wanted[..., : self.known]
            terms.append(FIRMNESS * F.mse_loss(said, wanted) / (wanted.square().mean() + 1e-6))
        return torch.stack(terms).sum()

    def _moved(self) -> Tensor:
        """The squared distance of the comparison's weights from their start, over their squared length."""
        starting = dict(self.teacher.comparison.named_parameters())
        distances, lengths = [], []
        for name, weight in self.model.pair_encoder.named_parameters():
            if not name.startswith(("footprints.", "kinds.")):  # the first are frozen, and the second gain new rows
                distances.append((weight - starting[name]).square().sum())
                lengths.append(starting[name].square().sum())
        return torch.stack(distances).sum() / torch.stack(lengths).sum()
