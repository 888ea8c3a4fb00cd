"""Tells building work from harvests and changes of light, at about 10 m a pixel, by a small learnt network.

It looks at each pixel and its surroundings, in blue, green, red and near infrared. What it sees is measured against
the scene's usual difference between the dates, so gain, haze and the season of the whole scene do not count.
`python -m benchmarks.development` fits it again.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from scipy import special

from tabcap_clients.jobs.land.detect.irmad import Alteration
from tabcap_clients.jobs.land.prepare.reflectance import Bands, Reflectance, index

WEIGHTS = Path(__file__).with_suffix(".json")
ROLES = ("blue", "green", "red", "nir")
METRES = (5, 15)  # the resolutions at which it is used
SMOOTHING = 1.5  # pixels over which its answer is averaged


@dataclass(frozen=True)
class Network:
    hidden_weights: np.ndarray
    hidden_biases: np.ndarray
    weights: np.ndarray
    bias: float
    threshold: float

    def chances(self, features: np.ndarray) -> np.ndarray:
        hidden = np.maximum(np.tensordot(self.hidden_weights, features, 1) + self.hidden_biases[:, None, None], 0)
        return _blur(special.expit(np.tensordot(self.weights, hidden, 1) + self.bias), SMOOTHING)


@dataclass(frozen=True)
class Development:
    reflectance: Reflectance
    alteration: Alteration
    centres: np.ndarray
    spreads: np.ndarray
    """With `centres`, what is usual in this scene of each of `_measures`."""

    @classmethod
    def fit(cls, windows: Sequence[np.ndarray], reflectance: Reflectance, alteration: Alteration) -> Self:
        """From samples [2 × bands, rows, columns] with NaN where unseen."""
        measures = [
            _measures(window, reflectance, alteration)[:, np.isfinite(window).all(axis=0)] for window in windows
        ]
        sample = np.hstack(measures)[:, ::3]
        centres = np.median(sample, axis=1)
        spreads = 1.4826 * np.median(np.abs(sample - centres[:, None]), axis=1) + 0.03
        return cls(reflectance, alteration, centres, spreads)

    def scores(self, values: np.ndarray) -> np.ndarray:
        """For each pixel from 0 to 1. From 0.5 it was built on, dug up or cleared."""
        network = _bundled()
        chances = network.chances(self.features(values))
        scores = np.interp(chances, (0, network.threshold, 1), (0, 0.5, 1))
        return np.where(np.isfinite(values).all(axis=0), scores, 0)

    def features(self, values: np.ndarray) -> np.ndarray:
        seen = np.isfinite(values).all(axis=0)
        measures = _measures(values, self.reflectance, self.alteration)
        measures = np.where(seen, measures - self.centres[:, None, None], 0).astype(np.float32)
        before, after, strength = measures[:4], measures[4:8], measures[12] / self.spreads[12]
        differences = np.arcsinh(measures[8:12] / self.spreads[8:12, None, None])
        greenness = measures[13:15] + self.centres[13:15, None, None]
        greys = before[:3].mean(axis=0), after[:3].mean(axis=0)
        colours = [date[2] - date[0] for date in (before, after)]
        sizes = [np.abs(differences[:3]).mean(axis=0), np.abs(differences[3]), np.abs(colours[1] - colours[0])]
        sizes.append(np.arcsinh(strength))

        features = [*differences, *sizes, *greenness, *greys, *colours, before[3], after[3]]
        features += [_blur(layer, 2) for layer in features] + [_blur(layer, 5) for layer in (*sizes, *greenness)]
        features += _structure(*greys) + _structure(before[3], after[3])
        return np.array(features, np.float32)


def _measures(values: np.ndarray, reflectance: Reflectance, alteration: Alteration) -> np.ndarray:
    """Each date's logarithms, their differences, IR-MAD's strength, and each date's NDVI."""
    dates = reflectance.ground(values)
    before, after = map(_logarithms, dates)
    strength = alteration.strength(values)
    return np.array([*before, *after, *(after - before), strength, *(index("ndvi", bands) for bands in dates)])


def _logarithms(bands: Bands) -> np.ndarray:
    return np.log(np.array([bands[role] for role in ROLES]) + 0.02)  # noise in deep shadow counts for little


def _structure(before: np.ndarray, after: np.ndarray) -> list[np.ndarray]:
    """A harvest leaves the ground smooth, and the light leaves its edges in place. Building work does neither."""
    first, second = before - _blur(before, 2), after - _blur(after, 2)
    features = []
    for reach in (1.5, 4):
        textures = np.sqrt(_blur(first**2, reach) + 1e-4), np.sqrt(_blur(second**2, reach) + 1e-4)
        features += [*map(np.log, textures), _blur(first * second, reach) / (textures[0] * textures[1])]
    # A shadow that grew, or a roof that leans, has its like within a pixel.
    near = np.ones((3, 3), np.uint8)
    features += [
        _blur((after - cv2.dilate(before, near)).clip(0), 1),
        _blur((cv2.erode(before, near) - after).clip(0), 1),
    ]
    return features


def _blur(values: np.ndarray, reach: float) -> np.ndarray:
    side = 2 * round(2.5 * reach) + 1
    return cv2.GaussianBlur(values.astype(np.float32, copy=False), (side, side), reach)


@cache
def _bundled() -> Network:
    fields = json.loads(WEIGHTS.read_bytes())
    return Network(**{name: np.array(value, np.float32) for name, value in fields.items()})  # type: ignore[arg-type]
