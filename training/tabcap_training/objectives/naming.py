"""Fitting an outliner's naming once its weights are chosen: the nouns' embeddings, the probe, and whom to trust."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor
from torch.nn import functional as F

from tabcap.closeups import closeup, closeup_map, phrasings, window_around
from tabcap.images import read_image
from tabcap_training.data.pairs import Pair
from tabcap_training.features import in_low_precision
from tabcap_training.models.bottleneck import HIDDEN
from tabcap_training.models.outliner import Naming, Outliner
from tabcap_training.objectives.instances import UNKNOWN

if TYPE_CHECKING:
    from tabcap_training.objectives.outlining import Outlining

Observations = tuple[Tensor, Tensor, Tensor]
"""Of each pair's largest change, on both dates: the bottleneck's vectors, the embeddings, the categories."""

WORDED = 0.6  # the weight of the nouns' likeness while the probe learns what it gets wrong
STIFFNESSES = (30, 300, 3000)  # what the probe's squared drift may cost, against the summed loss
USUAL_TRUST = (0.5, 0.4, 0.6)  # what `trust` stays near when there are few held-back pairs
KNOWN_STIFFNESS = 1000  # what drift costs in fine-tuning, for the categories that the model has already
IMAGINED, MOVED = 4, 0.4  # imagined examples for each real one, and how far they lie from it, in its lengths
DRAWN = "car-parks"
"""These scenes are left out. Their vehicles are drawn, so the namer sees no real car in them, and held-back ones are no
different from those that the bottleneck has learnt, which would earn it trust that it lacks on a new camera."""


@torch.no_grad()
def fit_naming(objective: "Outlining", validation: Sequence[Pair]) -> None:
    """The probe learns from training pairs. The bottleneck has seen those, so the others fit the trust.

    They also choose how far the probe may move.
    """
    model, naming = objective.model, objective.model.naming
    _embed_nouns(model)
    on_land = torch.tensor([kind.view == "land" for kind in model.sizes.categories], device=naming.trust.device).long()
    probes = [naming.probe.clone()]
    if training := _spread(objective, objective.pairs, objective.closeups):
        seen = _observe(objective, training)
        probes = [_fitted_probe(naming, seen, on_land, stiffness) for stiffness in STIFFNESSES]

    probe, trust = probes[0], naming.trust.new_tensor(USUAL_TRUST).repeat(2, 1)
    if held_back := _spread(objective, validation, objective.closeups // 2):
        seen, fits = _observe(objective, held_back), []
        for probe in probes:
            naming.probe.copy_(probe)
            fits.append((*_fitted_trust(naming, seen, on_land), probe))
        _, trust, probe = min(fits, key=lambda fit: fit[0])
    naming.probe.copy_(probe)
    naming.trust.copy_(trust[on_land])


@torch.no_grad()
def refit_probe(objective: "Outlining", known: int) -> None:
    """For fine-tuning, where the first `known` categories keep their trust, and how common each is taken to be.

    A set seldom shows what a new category is not, and the category would then take in everything else. So the probe
    also learns from imagined examples of the known ones.
    """
    model, naming = objective.model, objective.model.naming
    _embed_nouns(model)
    views = [kind.view for kind in model.sizes.categories]
    for category, view in enumerate(views[known:], known):
        first = views.index(view)
        naming.trust[category] = naming.trust[first] if first < known else naming.trust.new_tensor(USUAL_TRUST)
    if not (training := _spread(objective, objective.pairs, objective.closeups)):
        return
    on_land = torch.tensor([view == "land" for view in views], device=naming.trust.device).long()
    real = _observe(objective, training)
    imagined = _imagined(model, real, on_land, known)
    # What the probe adds to. The bottleneck has seen nothing of an imagined example.
    rests = [
        (naming.readings(*real[:2]) * naming.trust)[..., :2].sum(-1),
        (naming.readings(*imagined[:2]) * naming.trust)[..., 1],
    ]
    stiffness = torch.full_like(naming.probe, KNOWN_STIFFNESS)
    stiffness[known:, 1:], stiffness[known:, 0] = STIFFNESSES[0], 1

    def loss(probe: Tensor) -> Tensor:
        total = (stiffness * (probe - naming.probe).square()).sum() / len(training)
        for rest, (_, embeddings, categories) in zip(rests, (real, imagined), strict=True):
            if (categories != UNKNOWN).any():
                probed = F.linear(naming.contrasted(embeddings), probe[:, 1:], probe[:, 0])
                total = total + _error(rest + naming.trust[:, 2] * probed, categories, on_land)
        return total

    probe = _minimise(loss, naming.probe)
    probe[:known, 0] = naming.probe[:known, 0]
    naming.probe.copy_(probe)


def _imagined(model: Outliner, real: Observations, on_land: Tensor, known: int) -> Observations:
    """Each real embedding, moved from the nouns that it is like towards a noun of a known category of its view."""
    naming, (vectors, embeddings, categories) = model.naming, real
    labelled = categories != UNKNOWN
    seen = naming.contrasted(embeddings)[labelled].repeat(IMAGINED, 1)
    owners = torch.tensor([owner for _, owner in model.sizes.nouns], device=seen.device)
    same_view = on_land[categories[labelled]].repeat(IMAGINED)[:, None] == on_land[owners]
    own_nouns = (seen @ naming.nouns.T).masked_fill(~same_view, HIDDEN).softmax(-1) @ naming.nouns
    chances = same_view * (owners < known) / owners.bincount()[owners]  # alike for each category
    drawn = torch.multinomial(chances.cpu() + 1e-12, 1, generator=torch.Generator().manual_seed(0))[:, 0]
    moved = seen + MOVED * seen.norm(dim=-1, keepdim=True) * (naming.nouns[drawn] - own_nouns)
    labels = torch.where(chances.any(-1), owners[drawn], UNKNOWN)
    return (
        vectors.new_zeros(len(moved), *vectors.shape[1:]),
        torch.stack([moved / naming.scale, torch.zeros_like(moved)], dim=1),
        torch.stack([labels, torch.full_like(labels, UNKNOWN)], dim=1),
    )


def _fitted_probe(naming: Naming, seen: Observations, on_land: Tensor, stiffness: float) -> Tensor:
    vectors, embeddings, categories = seen
    worded, contrasted = naming.readings(vectors, embeddings)[..., 1], naming.contrasted(embeddings)

    def loss(probe: Tensor) -> Tensor:
        drift = (probe - naming.probe).square()
        cost = stiffness * drift[:, 1:].sum() + 0.01 * drift[:, 0].sum()
        logits = WORDED * worded + F.linear(contrasted, probe[:, 1:], probe[:, 0])
        return _error(logits, categories, on_land) + cost / len(vectors)

    return _minimise(loss, naming.probe)


def _fitted_trust(naming: Naming, seen: Observations, on_land: Tensor) -> tuple[float, Tensor]:
    """The error that is left, and the trust [2, readings] on cameras and on land."""
    vectors, embeddings, categories = seen
    readings, usual = naming.readings(vectors, embeddings), naming.trust.new_tensor(USUAL_TRUST).repeat(2, 1)

    def error(trust: Tensor) -> Tensor:
        return _error((readings * trust[on_land]).sum(-1), categories, on_land)

    trust = _minimise(lambda trust: error(trust) + 20 * (trust - usual).square().sum() / len(vectors), usual).clamp(0)
    return float(error(trust)), trust


def _error(logits: Tensor, categories: Tensor, on_land: Tensor) -> Tensor:
    """Among the categories of each change's own view."""
    known = categories != UNKNOWN
    other_view = on_land[categories[known], None] != on_land
    return F.cross_entropy(logits[known].masked_fill(other_view, HIDDEN), categories[known])


def _embed_nouns(model: Outliner) -> None:
    """And the spec's other phrases. Those that the model has already are kept."""
    tokenizer, text, sizes = model.namer.tokenizer(), in_low_precision(model.namer.text), model.sizes
    wordings = [phrasings(noun, sizes.categories[category].view) for noun, category in sizes.nouns]
    wordings += [[f"a photo of {phrase}"] for phrase in sizes.phrases]
    rows = zip([*model.naming.nouns, *model.naming.phrases], wordings, strict=True)
    missing = [(stored, own) for stored, own in rows if not stored.any()]
    for stored, own in track(missing, "nouns", console=Console(stderr=True)):
        ids = [each.ids for each in tokenizer.encode_batch(own)]
        stored.copy_(F.normalize(text(torch.tensor(ids, device=model.mean.device)).mean(0), dim=0))


def _spread(objective: "Outlining", pairs: Sequence[Pair], count: int) -> list[Pair]:
    """Pairs whose largest change has a category, drawn in turn from each category of each source of scenes."""
    groups = defaultdict(list)
    seen: set[str] = set()
    for index in np.random.default_rng(0).permutation(len(pairs)):
        pair = pairs[index]
        if pair.changed and not pair.id.startswith(DRAWN) and not {pair.before, pair.after} & seen:
            labels = objective.instances(pair)
            if len(order := labels.by_size()) and (categories := labels.categories[order[0]]).max() != UNKNOWN:
                groups[pair.id.partition("-")[0], min(categories[categories != UNKNOWN])].append(pair)
                seen |= {pair.before, pair.after}
    return [pair for turn in zip_longest(*groups.values()) for pair in turn if pair][:count]


def _observe(objective: "Outlining", pairs: Sequence[Pair]) -> Observations:
    model, device = objective.model, objective.model.mean.device
    tower, embeddings, categories = in_low_precision(model.namer.image), [], []
    for pair in track(pairs, "close-ups", console=Console(stderr=True)):
        labels = objective.instances(pair)
        largest = labels.by_size()[0]
        categories.append(labels.categories[largest])
        for path, region in zip((pair.before, pair.after), labels.numbers == largest, strict=True):
            embeddings.append(
                _embed(objective, tower, path, region) if region.any() else torch.zeros(model.namer.image.width)
            )
    vectors = torch.cat([objective.read_largest(pairs[first : first + 32]) for first in range(0, len(pairs), 32)])
    return (
        vectors.float(),
        torch.stack(embeddings).view(len(pairs), 2, -1).to(device),
        torch.tensor(np.array(categories), device=device),
    )


def _embed(objective: "Outlining", tower: Callable[[Tensor], Tensor], path: str, region: np.ndarray) -> Tensor:
    """Kept beside the backbone's features, since a stopped or repeated run asks for the same ones."""
    model, pixels = objective.model, read_image(path)
    window = window_around(region, (pixels.shape[1], pixels.shape[0]), model.sizes.closeups)
    shown, where = closeup(pixels, window, model.sizes.closeup), closeup_map(region, window, model.namer.image.grid)
    key = hashlib.sha256(model.sizes.namer.model_dump_json().encode() + shown.tobytes() + where.tobytes()).hexdigest()

    def compute() -> Tensor:
        images, maps = (torch.tensor(values[None], device=model.mean.device) for values in (shown, where[None]))
        return model.namer.pooling(tower(images), maps)[0, 0]

    return torch.from_numpy(np.load(objective.features.cached(key, compute)))


@torch.enable_grad()
def _minimise(loss: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    values = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([values], max_iter=200, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        (value := loss(values)).backward()
        return value

    optimizer.step(closure)
    return values.detach()
