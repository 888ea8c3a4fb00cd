"""Grounded captioning from masks or boxes: one sentence for the whole maps, and one for each region alone."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabcap.documents import Strict
from tabcap.errors import SetupError
from tabcap.spec import OutlinerSpec, Regions
from tabcap_training.data.geometry import focus_map
from tabcap_training.data.pairs import Pair
from tabcap_training.data.wording import NO_CHANGE, PLACES, REVERSED, Fact, describe
from tabcap_training.models.network import TabNetwork
from tabcap_training.objectives.attention import PARTS, SOLID, appearance_loss, attention_losses
from tabcap_training.objectives.base import Example, Objective, Start, word_model
from tabcap_training.objectives.calibration import calibrate, observe
from tabcap_training.objectives.outlining import Outlining
from tabcap_training.objectives.targets import GroundTruth, draw_readings


class GroundedConfig(Strict):
    kind: Literal["grounded"]
    regions: int = 4
    """The most readings of a changed pair in one step, besides the whole: two single regions, then sets of them."""
    closeups: int = 600
    """For an outliner: how many changes the namer is shown after training, to fit its probe."""

    def build(self, start: Start) -> Objective:
        if unplaced := next((p for p in start.pairs if any(not (c.before or c.after) for c in p.changes)), None):
            raise SetupError(
                f"the grounded objective needs a box or mask for every change, but {unplaced.id} lacks one"
            )
        if isinstance(start.origin().architecture, OutlinerSpec):
            return Outlining(start, self.closeups)
        return Grounded(self, start)


class Grounded(Objective):
    model: TabNetwork

    def __init__(self, config: GroundedConfig, start: Start) -> None:
        kinds = {(change.object, change.event) for pair in start.pairs for change in pair.changes}
        kinds |= {(noun, event) for noun, _ in kinds for event in REVERSED}
        phrases = [describe([Fact(noun, event, 1, 0, 0)] * count) for noun, event in kinds for count in (1, 2)]
        given = (caption for pair in start.pairs for caption in pair.captions)
        super().__init__(
            word_model(start, [NO_CHANGE, *phrases, *(p for row in PLACES for p in row), *given]), start.cache
        )
        if not isinstance(self.model, TabNetwork):
            raise SetupError("the grounded objective needs a model with a bottleneck")
        self.config, self.grid = config, self.model.spec.grid
        self.nouns = sorted({noun for noun, _ in kinds})
        self.classifier = nn.Linear(self.model.bottleneck.query.in_features, len(self.nouns) + 1)
        self.truths: dict[tuple[str, str], GroundTruth] = {}

    def truth(self, pair: Pair) -> GroundTruth:
        if (key := (pair.before, pair.after)) not in self.truths:
            self.truths[key] = GroundTruth.of(pair, self.grid)
        return self.truths[key]

    def forward(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        truths, encoded = self._augment(examples)
        normed = self.model.bottleneck.norm(encoded["tokens"])
        scores = self.model.bottleneck.scores(normed).float()
        parts = self._tensor(np.array([_largest_parts(truth) for truth in truths])).flatten(-2)
        covered = np.array([truth.covers.sum(axis=0) for truth in truths])
        losses = attention_losses(scores, self._tensor(covered), self._tensor(focus_map(covered)), parts)
        losses["caption"] = self._reading_loss(normed, scores.detach().softmax(-1).cpu().numpy(), examples, truths)
        losses["class"] = self._class_loss(normed[:, :, 1:], truths)
        if "appearance" in encoded:
            losses["appearance"] = appearance_loss(
                encoded["appearance"].float(), parts, (self.model.spec.regions or Regions()).same_object
            )
        if "grouping" in encoded:
            losses |= self._grouping_losses(encoded["grouping"].float(), encoded["centres"].float(), truths)
        return losses

    def validate(self, pairs: Sequence[Pair]) -> dict[str, float]:
        seen = observe(self, pairs)
        changed = np.array([pair.changed for pair in pairs])
        right = (seen.log_odds > 0) == changed
        expected = [pair.captions or (self.truth(pair).caption(),) for pair in pairs]
        exact = np.array([caption in references for caption, references in zip(seen.captions, expected, strict=True)])
        groups = {"found": right[changed], "quiet": right[~changed], "exact_caption": exact[changed]}
        figures = {name: float(values.mean()) for name, values in groups.items() if len(values)}
        return figures | {"quality": float(np.mean(list(figures.values())))}

    def calibrate(self, pairs: Sequence[Pair]) -> None:
        calibrate(self, pairs)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.model.mean.device)

    def _augment(self, examples: Sequence[Example]) -> tuple[list[GroundTruth], dict[str, Tensor]]:
        """Reverse and mirror pairs whose captions we word ourselves. Cached features are mirrored as a grid."""
        truths, sides, orders = [], [], []
        cells = np.arange(self.grid**2).reshape(self.grid, self.grid)
        for pair, rng in examples:
            free = not pair.captions
            backwards = free and rng.random() < 0.5
            axes = tuple(
                axis for axis, odds in ((-1, 0.5), (-2, 0.3)) if free and self.model.frozen and rng.random() < odds
            )
            truths.append((self.truth(pair).reversed() if backwards else self.truth(pair)).mirrored(axes))
            sides.append((pair.after, pair.before) if backwards else (pair.before, pair.after))
            orders.append(np.flip(cells, axes).ravel())
        features = self.features([paths[side] for side in (0, 1) for paths in sides])
        if self.model.frozen:
            rows = np.array(orders * 2) + self.grid**2 * np.arange(len(features))[:, None]
            features = features.flatten(0, 1).index_select(0, self._tensor(rows.ravel())).view_as(features)
        return truths, self.model.encode_pair(*features.chunk(2))

    def _reading_loss(
        self, normed: Tensor, own: np.ndarray, examples: Sequence[Example], truths: list[GroundTruth]
    ) -> Tensor:
        maps = np.zeros((len(truths), 2, 1 + self.config.regions, own.shape[-1]), np.float32)
        rows, columns, readings = [], [], []
        for row, ((pair, rng), truth) in enumerate(zip(examples, truths, strict=True)):
            for column, reading in enumerate(draw_readings(truth, pair.captions, own[row], self.config.regions, rng)):
                maps[row, :, column] = reading.attention
                rows.append(row)
                columns.append(column)
                readings.append(reading)
        vectors = self.model.bottleneck.read(normed, self._tensor(maps))[rows, :, columns]
        inputs, targets = self.teacher_ids([reading.caption for reading in readings])
        return 6 * self.caption_loss(self.model.language(vectors, inputs), targets)

    def _class_loss(self, patches: Tensor, truths: list[GroundTruth]) -> Tensor:
        """Name the changed object in each patch. The classifier only shapes the tokens; it is not kept."""
        labels = np.zeros(patches.shape[:3], np.int64)
        for row, truth in enumerate(truths):
            if truth.nouns:
                covers = truth.covers.reshape(len(truth.nouns), 2, -1)
                classes = np.array([self.nouns.index(noun) + 1 for noun in truth.nouns])[covers.argmax(axis=0)]
                labels[row] = np.where(covers.sum(axis=0) > SOLID, classes, np.where(covers.any(axis=0), -100, 0))
        target = self._tensor(labels).flatten(1)
        losses = F.cross_entropy(self.classifier(patches).flatten(0, 2).float(), target.flatten(), reduction="none")
        losses, named = losses.view_as(target), target > 0
        return 2 * (losses * ~named).mean() + 0.5 * ((losses * named).sum(1) / named.sum(1).clamp(min=1)).mean()

    def _grouping_losses(self, scores: Tensor, centres: Tensor, truths: list[GroundTruth]) -> dict[str, Tensor]:
        """A patch of a changed object attends to that object and names its centre; any other names its own."""
        cells = (np.indices((self.grid, self.grid), np.float32)[::-1].reshape(2, -1).T + 0.5) / self.grid
        true = np.broadcast_to(cells, centres.shape).copy()
        weights = np.zeros(centres.shape[:3], np.float32)
        shapes = [np.zeros((0, self.grid**2), np.float32)]
        for row, truth in enumerate(truths):
            if truth.nouns:
                covers = truth.covers.reshape(len(truth.nouns), 2, -1)
                sides, patches = np.nonzero(covers.any(axis=0))
                owners = covers[:, sides, patches].argmax(axis=0)
                true[row, sides, patches] = truth.centres[owners, sides]
                weights[row, sides, patches] = covers[owners, sides, patches]
                weights[row] /= max(weights[row].sum(), 1e-9) * len(truths)
                shapes.append(covers[owners, sides])
        target, weight = F.normalize(self._tensor(np.concatenate(shapes)), p=1), self._tensor(weights).flatten()
        rows = weight.nonzero()[:, 0]
        divergence = F.kl_div(scores.flatten(0, 1).index_select(0, rows).log_softmax(-1), target, reduction="none")
        errors = (centres - self._tensor(true)).abs().sum(-1).flatten()
        return {
            "grouping": (divergence.sum(-1) * weight[rows]).sum(),
            "object_centre": 8 * (errors * weight).sum() + (errors * (weight == 0)).mean(),
        }


def _largest_parts(truth: GroundTruth) -> np.ndarray:
    parts = np.zeros((PARTS, *truth.covers.shape[1:]), np.float32)
    largest = np.argsort(-truth.covers.sum(axis=(1, 2, 3)))[:PARTS]
    parts[: len(largest)] = truth.covers[largest]
    return parts
