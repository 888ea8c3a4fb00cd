"""Change in a pixel's spectrum, by iteratively reweighted multivariate alteration detection (Nielsen, 2007).

Canonical correlation finds the combinations of each date's bands that agree best on unchanged ground. Their differences
are blind to gain, offset and haze, and their scaled squares add up to a χ² variable where nothing changed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from scipy import ndimage, special

ROUNDS, SETTLED = 30, 1e-3
MOST_PIXELS, FEWEST_PIXELS = 100_000, 100
LEAST_VARIANCE = 0.01
"""Of a difference, in units of the scene's own variance. Two copies of one picture would otherwise divide by zero."""
CHANCE = 0.01  # that noise alone gives one pixel the strength that a change must reach as a whole
TWO_GROUPS = 0.75  # the share of the variance that lies between them; halving a normal distribution gives 0.64
REACH, LEAST_REACH = 20, 0.7  # metres, and pixels, over which strength is averaged
SEED, EDGE, OWN = 4, 3, 1.5
"""Robust standard deviations above the scene's median: of a change's peak, of its edge, and of each of its pixels
before averaging. With `REACH`, they did best on the seven OSCD cities of the training data."""


@dataclass(frozen=True)
class Alteration:
    weights: np.ndarray
    """[variates, 2 × bands]: from both dates' bands to standardised differences."""
    centre: np.ndarray
    reach: float
    usual: float = 0
    seed: float = 1
    edge: float = 1
    own: float = 0

    @classmethod
    def fit(cls, windows: Sequence[np.ndarray], metres: float) -> Self | None:
        """From samples [2 × bands, rows, columns] with NaN where unseen. None if they show too little."""
        pixels = np.hstack([window.reshape(len(window), -1) for window in windows])
        pixels = pixels[:, np.isfinite(pixels).all(axis=0)]
        if pixels.shape[1] < FEWEST_PIXELS:
            return None
        weights, centre = _reweight(pixels[:, :: pixels.shape[1] // MOST_PIXELS + 1].astype(np.float64))
        fitted = cls(
            weights.astype(np.float32), centre.astype(np.float32), float(np.clip(REACH / metres, LEAST_REACH, 3))
        )
        strengths = np.hstack([np.reshape(fitted._strengths(window), (2, -1)) for window in windows])
        own, averaged = strengths[:, np.isfinite(strengths[0])]

        noise, beyond_noise = special.chdtri(len(weights), [0.5, CHANCE]) ** 0.25
        # Otsu's threshold always splits something, so it stands only where the scene does fall into two groups.
        if split := _between_groups(averaged):
            seed = edge = split
        else:
            seed, edge = _above_usual(averaged, SEED), _above_usual(averaged, EDGE)
        return replace(
            fitted,
            usual=min(float(np.median(averaged)), noise * 0.99),
            seed=max(seed, beyond_noise),
            edge=max(edge, noise),
            own=max(min(_above_usual(own, OWN), edge), noise),
        )

    def changes(self, values: np.ndarray, threshold: float = 0.5) -> tuple[np.ndarray, np.ndarray]:
        """Which pixels changed, and each pixel's score from 0 to 1, which is 0.5 at a change's usual edge."""
        own, averaged = np.nan_to_num(self._strengths(values))
        excess = np.maximum(averaged - self.usual, 0) / (self.edge - self.usual)
        least = math.sqrt(threshold / (1 - threshold))
        mask = (excess > least) & (own >= self.own * min(1, least))
        parts, _ = ndimage.label(mask)
        seeds = mask & (averaged - self.usual >= least * (self.seed - self.usual))
        return mask & np.isin(parts, parts[seeds]), excess**2 / (excess**2 + 1)

    def strength(self, values: np.ndarray) -> np.ndarray:
        """Of each pixel. A root of χ² keeps one glint from flooding its neighbours when they are averaged."""
        variates = np.tensordot(self.weights, values - self.centre[:, None, None], 1)
        return np.sqrt(np.sqrt((variates**2).sum(axis=0)))

    def _strengths(self, values: np.ndarray) -> np.ndarray:
        """Of each pixel, and averaged with its neighbours'."""
        seen = np.isfinite(values).all(axis=0)
        own = np.where(seen, self.strength(values), 0).astype(np.float32)
        sums, shares = (cv2.GaussianBlur(one, (0, 0), self.reach) for one in (own, seen.astype(np.float32)))
        return np.where(seen, [own, sums / np.maximum(shares, 1e-6)], np.nan)


def _reweight(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bands = len(pixels) // 2
    unchanged, previous = np.ones(pixels.shape[1]), np.zeros(bands)
    for _ in range(ROUNDS):
        centre = pixels @ unchanged / unchanged.sum()
        centred = pixels - centre[:, None]
        covariance = (centred * unchanged) @ centred.T / unchanged.sum()
        first, second = _whitening(covariance[:bands, :bands]), _whitening(covariance[bands:, bands:])
        left, correlations, right = np.linalg.svd(first @ covariance[:bands, bands:] @ second.T)
        differences = np.hstack([left.T @ first, -right @ second])
        variances = np.einsum("ij,jk,ik->i", differences, covariance, differences)
        weights = differences / np.sqrt(np.maximum(variances, LEAST_VARIANCE))[:, None]
        squares = ((weights @ centred) ** 2).sum(axis=0)
        # Left alone, each round trusts fewer pixels, until a river is all the unchanged ground that there is.
        excess = max(1, np.median(squares) / special.chdtri(bands, 0.5))
        weights, unchanged = weights / np.sqrt(excess), special.chdtrc(bands, squares / excess) + 1e-12
        if np.abs(correlations - previous).max() < SETTLED:
            break
        previous = correlations
    return weights, centre


def _whitening(covariance: np.ndarray) -> np.ndarray:
    """A constant or repeated band has no variance of its own, and must not be blown up to the others'."""
    variances, directions = np.linalg.eigh(covariance)
    return (directions / np.sqrt(variances.clip(0) + 1e-4 * variances.max() + 1e-20)).T


def _above_usual(strengths: np.ndarray, deviations: float) -> float:
    median = np.median(strengths)
    return float(median + deviations * 1.4826 * np.median(np.abs(strengths - median)))


def _between_groups(strengths: np.ndarray) -> float | None:
    top = max(float(strengths.max()), 1e-6)
    levels = np.rint(strengths / top * 255).astype(np.uint8)
    level, above = cv2.threshold(levels, 0, 1, cv2.THRESH_OTSU)
    if 0 < above.mean() < 1 and np.corrcoef(levels, above.ravel())[0, 1] ** 2 >= TWO_GROUPS:
        return (level + 0.5) / 255 * top
    return None
