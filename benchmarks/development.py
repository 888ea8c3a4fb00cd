"""Fits the network that tells building work from harvests and light, and scores it on cities that it has not seen.

    python -m benchmarks.development ../shared/data/train/sentinel2 [--write]

The folder holds A/CITY.tif, B/CITY.tif and label/CITY.png. Each city is scored by a network that was fitted on the
others, and those scores choose the threshold. With --write, a network fitted on all of them replaces the bundled one.
"""

import argparse
import json
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image
from rasterio.errors import NotGeoreferencedWarning
from torch import nn

from tabcap_clients.jobs.land.detect.development import ROLES, WEIGHTS, Development, Network
from tabcap_clients.jobs.land.detect.irmad import Alteration
from tabcap_clients.jobs.land.prepare.reflectance import Reflectance
from tabcap_clients.jobs.land.prepare.stack import open_stack
from tabcap_clients.jobs.land.scene import Inputs

CHANGED, UNCHANGED = 1500, 8500  # pixels from each variant of a city
HIDDEN, STEPS, BATCH = 32, 600, 512
DECAY, NOISE = 3e-3, 0.6  # seven cities are few, so the weights are kept small and the features blurred with noise
THRESHOLDS = np.arange(0.3, 0.81, 0.05).round(2)


@dataclass(frozen=True)
class City:
    name: str
    features: np.ndarray
    truth: np.ndarray
    by_irmad: np.ndarray
    examples: np.ndarray
    """[n, features + 1], with the label last."""


def read_city(before: Path, random: np.random.Generator) -> City:
    folder = before.parents[1]
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning), ExitStack() as files:
        stack = open_stack(Inputs(names=[str(before), str(folder / "B" / before.name)], method="spectral"), files)
        values = stack.spectra(0, stack.grid.box)
    truth = np.asarray(Image.open(folder / "label" / f"{before.stem}.png")) > 0
    roles = [band.role for band in stack.selection.spectra[0]]
    seen = np.isfinite(values).all(axis=0)

    fitted = [fit_scene(variant, roles[: len(variant) // 2]) for variant in variants(values, random)]
    examples = []
    for features, _ in fitted:
        picked = [
            random.choice(np.flatnonzero(seen & (truth == kind)), n) for kind, n in enumerate((UNCHANGED, CHANGED))
        ]
        examples.append(np.vstack([features.reshape(len(features), -1), truth.ravel()])[:, np.concatenate(picked)].T)
    return City(before.stem, fitted[0][0], truth, fitted[0][1], np.vstack(examples).astype(np.float32))


def fit_scene(values: np.ndarray, roles: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The features, and what IR-MAD finds by itself."""
    windows = [values[:, top : top + 32] for top in range(0, values.shape[1], 96)]
    reflectance = Reflectance.fit(values, roles, is_8_bit=[False, False])
    alteration = Alteration.fit(windows, metres=10)
    assert alteration
    return Development.fit(windows, reflectance, alteration).features(values), alteration.changes(values)[0]


def variants(values: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """As it is, with four bands, backwards, and with a low sun on either date."""
    before, after = np.split(values, 2)
    four = len(ROLES)
    yield values
    yield np.concatenate([before[:four], after[:four]])
    yield np.concatenate([after, before])
    yield np.concatenate([under_low_sun(before[:four], random), after[:four]])
    yield np.concatenate([before, under_low_sun(after, random)])


def under_low_sun(bands: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Dimmer, and with unvegetated ground shaded from the south as though its texture were its height."""

    def blur(layer: np.ndarray, reach: float) -> np.ndarray:
        return cv2.GaussianBlur(np.nan_to_num(layer), (0, 0), reach)

    grey = np.log(bands[:3].mean(axis=0).clip(1))
    relief = np.nan_to_num(grey - blur(grey, 3)).clip(-1, 1)
    roughness = np.minimum(1, 10 * np.sqrt(blur(relief**2, 4)))
    height = relief + 0.4 * roughness * blur(random.normal(size=grey.shape), 1)
    built = np.clip(1.5 - 4 * (bands[3] - bands[2]) / (bands[3] + bands[2]), 0, 1)
    shade = np.exp(np.clip(random.uniform(1.5, 3) * (np.roll(height, 1, axis=0) - height) * built, -1.2, 0.9))
    haze = 0.8 * np.nanpercentile(bands, 0.5, axis=(1, 2), keepdims=True)
    return (haze + (bands - haze) * shade * random.uniform(0.7, 0.9)).astype(np.float32)


def fit(cities: Sequence[City], threshold: float = 0.5) -> Network:
    examples = torch.from_numpy(np.vstack([city.examples for city in cities]))
    features, labels = examples[:, :-1], examples[:, -1]
    mean, spread = features.mean(dim=0), features.std(dim=0)
    torch.manual_seed(0)
    first, last = nn.Linear(features.shape[1], HIDDEN), nn.Linear(HIDDEN, 1)
    groups = [{"params": [first.weight, last.weight], "weight_decay": DECAY}, {"params": [first.bias, last.bias]}]
    optimiser = torch.optim.Adam(groups, lr=0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, STEPS)
    for batch in torch.randint(len(examples), (STEPS, BATCH)):
        inputs = (features[batch] - mean) / spread + NOISE * torch.randn(BATCH, len(mean))
        loss = nn.functional.binary_cross_entropy_with_logits(last(first(inputs).relu())[:, 0], labels[batch])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    weights = first.weight / spread
    tensors = weights, first.bias - weights @ mean, last.weight[0], last.bias[0]
    return Network(*(tensor.detach().numpy() for tensor in tensors), threshold)


def f1(masks: Sequence[np.ndarray], cities: Sequence[City]) -> float:
    both = sum((mask & city.truth).sum() for mask, city in zip(masks, cities, strict=True))
    return 2 * both / (sum(mask.sum() for mask in masks) + sum(city.truth.sum() for city in cities))


def score(cities: Sequence[City]) -> float:
    """Prints each city's pixel F1, and returns the threshold that does best over all."""
    chances = [fit([other for other in cities if other is not city]).chances(city.features) for city in cities]
    threshold = max(THRESHOLDS, key=lambda least: f1([one >= least for one in chances], cities))
    masks = [one >= threshold for one in chances]
    print(f"{'pixel F1':<14}IR-MAD  network, at {threshold}")
    for city, mask in zip(cities, masks, strict=True):
        print(f"{city.name:<14}{f1([city.by_irmad], [city]):6.2f}{f1([mask], [city]):9.2f}")
    print(f"{'all':<14}{f1([city.by_irmad for city in cities], cities):6.2f}{f1(masks, cities):9.2f}")
    return float(threshold)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cities", type=Path)
    parser.add_argument("--write", action="store_true")
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    cities = [read_city(path, random) for path in sorted((arguments.cities / "A").glob("*.tif"))]
    threshold = score(cities)
    if arguments.write:
        fields = {name: np.round(np.float64(value), 4).tolist() for name, value in vars(fit(cities, threshold)).items()}
        WEIGHTS.write_text(json.dumps(fields) + "\n")


if __name__ == "__main__":
    main()
