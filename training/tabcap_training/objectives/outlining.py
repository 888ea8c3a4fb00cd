"""Grounded training of an outliner: attention, masks, borders, categories and sentences, from labelled changes."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tabcap.findings import Findings
from tabcap.spec import Category, ModelSpec, OutlinerSpec, Regions
from tabcap_training.data.geometry import focus_map
from tabcap_training.data.pairs import Pair
from tabcap_training.data.wording import random_findings, slotted
from tabcap_training.models.outliner import Outliner
from tabcap_training.models.outlining import OutliningComparison
from tabcap_training.objectives.attention import PARTS, appearance_loss, attention_losses
from tabcap_training.objectives.base import Example, Objective, Start, word_model
from tabcap_training.objectives.calibration import calibrate
from tabcap_training.objectives.instances import UNKNOWN, Instances, names_of, on_patches, view_of
from tabcap_training.objectives.naming import fit_naming

READ = 3  # changes of a pair that are named through the bottleneck in one step: the largest ones
SPECK = 0.002  # on land, a change under this share of the image need not raise the alarm by itself
SENTENCES = 4  # that a detailed decoder learns from each pair, since it has far more to learn


class Outlining(Objective):
    model: Outliner

    def __init__(self, start: Start, closeups: int) -> None:
        spec = _with_categories(start.origin(), start.pairs)
        assert isinstance(spec.architecture, OutlinerSpec)
        rng = np.random.default_rng(0)
        findings = [Findings(), *(random_findings(rng, spec.architecture.detailed) for _ in range(1000))]
        captions = [*map(slotted, findings), *(text for pair in start.pairs for text in pair.captions)]
        super().__init__(word_model(start, captions, lambda _: spec), start.cache)
        if self.model.sizes.footprints:  # they learn from single tiles, in a run of their own
            self.model.get_submodule("pair_encoder.footprints").requires_grad_(False)
        self.grid, self.side = self.model.spec.grid, self.model.spec.grid * self.model.sizes.cells
        self.pairs, self.closeups = start.pairs, closeups
        self._instances: dict[tuple[str, str], Instances] = {}

    def instances(self, pair: Pair) -> Instances:
        if (key := (pair.before, pair.after)) not in self._instances:
            self._instances[key] = Instances.of(pair, self.side, self.model.sizes.categories)
        return self._instances[key]

    def encode(self, pairs: Sequence[Pair]) -> dict[str, Tensor]:
        """Without the footprints, which no loss here reads."""
        features = self.features([pair.before for pair in pairs] + [pair.after for pair in pairs])
        assert isinstance(self.model.pair_encoder, OutliningComparison)
        return self.model.pair_encoder.compared(*features.chunk(2))

    def forward(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        labels = [self.instances(pair) for pair, _ in examples]
        encoded = {name: values.float() for name, values in self.encode([pair for pair, _ in examples]).items()}
        normed = self.model.bottleneck.norm(encoded["tokens"])
        covered = on_patches(np.stack([one.shares for one in labels]), self.grid)
        parts, categories = self._largest(labels)
        land = self._tensor(np.array([one.land for one in labels]))
        specks = land[:, None, None] & (parts.mean(-1) < SPECK) & (torch.arange(PARTS, device=land.device) > 0)[:, None]

        scores = self.model.bottleneck.scores(normed).float()
        losses = attention_losses(
            scores, self._tensor(covered), self._tensor(focus_map(covered)), parts * ~specks[..., None]
        )
        losses["shape"] = losses["shape"] / 2
        losses |= _mask_losses(encoded["masks"], self._tensor(np.stack([one.levels for one in labels])) / 255)
        losses["land"] = 0.3 * F.binary_cross_entropy_with_logits(encoded["land"][:, 0], land.float())
        losses["kinds"] = self._kinds_loss(encoded["kinds"], labels, covered)
        same_object = (self.model.spec.regions or Regions()).same_object
        losses["appearance"] = 0.5 * appearance_loss(
            encoded["appearance"], parts * ~land[:, None, None, None], same_object
        )

        vectors = self._read(normed, parts[:, :READ])
        losses["category"] = _category_loss(self.model.naming.reader(vectors).float(), categories[:, :READ], land)
        losses["caption"] = self._caption_loss(vectors[:, 0], examples)
        return losses

    def validate(self, pairs: Sequence[Pair]) -> dict[str, float]:
        """For each view: changes found, quiet kept, the masks' pixel F1, and the largest change's category."""
        tallies: dict[str, list[tuple[float, float]]] = defaultdict(list)
        for first in range(0, len(pairs), 32):
            chunk = pairs[first : first + 32]
            labels, encoded = [self.instances(pair) for pair in chunk], self.encode(chunk)
            normed = self.model.bottleneck.norm(encoded["tokens"])
            found = (self.model.bottleneck.scores(normed).softmax(-1)[..., 0].amin(1) < 0.5).tolist()
            parts, categories = self._largest(labels)
            said = self.model.naming.reader(self._read(normed, parts[:, :1])).argmax(-1)
            right, known = (
                (said == categories[:, :1]).sum((1, 2)).tolist(),
                (categories[:, 0] != UNKNOWN).sum(1).tolist(),
            )
            masks = encoded["masks"][..., 0].cpu().numpy() > 0
            for row, (pair, one) in enumerate(zip(chunk, labels, strict=True)):
                view, drawn, true = view_of(pair), masks[row] & found[row], one.shares > 0.5
                tallies[f"{view}_{'found' if pair.changed else 'quiet'}"].append((found[row] == pair.changed, 1))
                tallies[f"{view}_f1"].append((2 * (drawn & true).sum(), drawn.sum() + true.sum()))
                tallies[f"{view}_category"].append((right[row], known[row]))
        totals = {name: np.sum(tally, axis=0) for name, tally in sorted(tallies.items())}
        figures = {name: float(hits / count) for name, (hits, count) in totals.items() if count}
        return figures | {"quality": float(np.mean(list(figures.values())))}

    def calibrate(self, pairs: Sequence[Pair]) -> None:
        calibrate(self, pairs)
        fit_naming(self, pairs)

    def read_largest(self, pairs: Sequence[Pair]) -> Tensor:
        """The bottleneck's vectors [pairs, 2, width] for the largest change of each."""
        parts, _ = self._largest([self.instances(pair) for pair in pairs])
        return self._read(self.model.bottleneck.norm(self.encode(pairs)["tokens"]), parts[:, :1])[:, 0]

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, device=self.model.mean.device)

    def _largest(self, labels: list[Instances]) -> tuple[Tensor, Tensor]:
        """Each pair's largest changes: their covers [batch, PARTS, 2, patches] and categories [batch, PARTS, 2]."""
        parts = np.zeros((len(labels), PARTS, 2, self.grid, self.grid), np.float32)
        categories = np.full((len(labels), PARTS, 2), UNKNOWN)
        for row, one in enumerate(labels):
            numbers = one.by_size()[:PARTS]
            parts[row, : len(numbers)], categories[row, : len(numbers)] = (
                one.covers(numbers, self.grid),
                one.categories[numbers],
            )
        categories[~parts.any(axis=(3, 4))] = UNKNOWN
        return self._tensor(parts).flatten(-2), self._tensor(categories)

    def _read(self, normed: Tensor, parts: Tensor) -> Tensor:
        """Through each change's own map, as serving does: [batch, changes, 2, width]."""
        maps = F.normalize(torch.cat([parts.sum(-1, keepdim=True) == 0, parts], dim=-1), p=1, dim=-1)
        return self.model.bottleneck.read(normed, maps.transpose(1, 2)).transpose(1, 2)

    def _kinds_loss(self, logits: Tensor, labels: list[Instances], covered: np.ndarray) -> Tensor:
        """Each patch names what covers most of it, weighed by how much of it that is."""
        cells, targets = self.model.sizes.cells, []
        for one in labels:
            numbers, levels = (
                x.reshape(2, self.grid, cells, self.grid, cells).swapaxes(2, 3).reshape(2, self.grid**2, -1)
                for x in (one.numbers, one.levels[..., 0])
            )
            owners = np.take_along_axis(numbers, levels.argmax(-1)[..., None], -1)[..., 0]
            targets.append(one.categories[owners, np.arange(2)[:, None]])
        target = self._tensor(np.stack(targets)).flatten(1)
        losses = F.cross_entropy(logits.flatten(0, 2), target.flatten(), ignore_index=UNKNOWN, reduction="none")
        weights = self._tensor(covered).flatten(1) * (target != UNKNOWN)
        return 0.7 * (losses.view_as(target) * F.normalize(weights, p=1)).sum(1).mean()

    def _caption_loss(self, vectors: Tensor, examples: Sequence[Example]) -> Tensor:
        """Findings are drawn at random, so that the decoder learns to word every one, however rare in the data."""
        detailed, findings, captions = self.model.sizes.detailed, [], []
        repeats = SENTENCES if detailed else 1
        for pair, rng in [*examples] * repeats:
            findings.append(random_findings(rng, detailed) if rng.random() < 1 - 0.15 / repeats else Findings())
            own = pair.captions and pair.changed and findings[-1].event
            captions.append(str(rng.choice(pair.captions)) if own else slotted(findings[-1]))
        inputs, targets = self.teacher_ids(captions)
        ids = self._tensor(np.array([found.ids(detailed) for found in findings]))
        prompt = self.model.prompt(vectors.repeat(repeats, 1, 1), ids)
        return 2 * self.caption_loss(self.model.language(prompt, inputs), targets)


def _mask_losses(logits: Tensor, levels: Tensor) -> dict[str, Tensor]:
    """Dice counts a bag as much as a flood. Borders matter only where something has changed."""
    (changed, border), (shares, between) = logits.unbind(-1), levels.unbind(-1)
    drawn, areas = changed.sigmoid(), shares.sum((1, 2, 3))
    dice = 1 - (2 * (drawn * shares).sum((1, 2, 3)) + 1) / (drawn.sum((1, 2, 3)) + areas + 1)
    near = F.normalize((shares + 4 * between).flatten(1), p=1)
    return {
        "mask": 8 * F.binary_cross_entropy_with_logits(changed, shares),
        "dice": 4 * (dice * (areas > 0)).mean(),
        "border": 3
        * (F.binary_cross_entropy_with_logits(border, between, reduction="none").flatten(1) * near).sum(1).mean(),
    }


def _category_loss(logits: Tensor, categories: Tensor, land: Tensor) -> Tensor:
    """Where only one date's cover is known, the other is at least not that one."""
    logs, known = logits.log_softmax(-1), categories != UNKNOWN
    own = -logs.gather(-1, categories.clamp(min=0).unsqueeze(-1))[..., 0]
    same = logs.gather(-1, categories.flip(-1).clamp(min=0).unsqueeze(-1))[..., 0].exp()
    differs = ~known & known.flip(-1) & land[:, None, None]
    losses = own * known - (1.001 - same).log() * differs
    return (losses.sum((1, 2)) / (known | differs).sum((1, 2)).clamp(min=1)).mean()


def _with_categories(spec: ModelSpec, pairs: Sequence[Pair]) -> ModelSpec:
    """A label that is not yet a category becomes one, after those that there are."""
    assert isinstance(spec.architecture, OutlinerSpec)
    known = spec.architecture.categories
    views = [(change, view_of(pair)) for pair in pairs for change in pair.changes]
    labels = {(name, view) for change, view in views for name in names_of(change, view) if name}
    added = [Category(name=name, view=view) for name, view in sorted(labels - {(one.name, one.view) for one in known})]
    sizes = spec.architecture.model_copy(update={"categories": (*known, *added)})
    return spec.model_copy(update={"architecture": sizes, "regions": spec.regions or Regions()})
