"""The part of preprocess that moves the before picture onto the after picture, if the camera has moved."""

from enum import IntEnum

import cv2
import numpy as np
from pydantic import BaseModel

from tabcap.alignment import Aligning, Size, shown_by_both, warp
from tabcap.results import Alignment
from tabcap.tensors import Tensors
from tabcap_serving.matching import COARSE, FINE, Fit, find_features, fit_homography, match, rescaled, still_tiles
from tabcap_serving.stages.cache import Cache, content_key

SAME_TONE = 0.02  # of a pair's range of greys


class Finding(IntEnum):
    IN_LINE = 0
    """Or too plain to tell."""
    MOVED = 1
    RELIT = 2
    """Nothing matches, but the light differs so much that nothing would."""
    UNMATCHED = 3


class Lineup(BaseModel):
    """What preprocess tells the result stage."""

    finding: Finding = Finding.IN_LINE
    alignment: Alignment | None = None


class Aligner:
    def __init__(self, limits: Aligning, cache: Cache) -> None:
        self._limits, self._cache = limits, cache

    def line_up(self, pixels: np.ndarray, sizes: np.ndarray) -> tuple[Lineup, np.ndarray | None]:
        """From both pictures [2, side, side, 3] and their own sizes. A moved pair also gets its matrix at `side`."""
        greys = np.stack([cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY) for picture in pixels])
        still = still_tiles(greys[0], greys[1], COARSE, self._limits.clear_peak)
        if still >= self._limits.still_tiles:
            return Lineup(), None
        before_size, after_size = sizes.tolist()

        def search(_: list[int]) -> Tensors:
            finding, matrix = self._search(greys, before_size, after_size, still)
            return {"finding": np.array([finding]), "matrix": matrix[None]}

        found = self._cache.fetch([content_key(greys, sizes)], search)
        finding, matrix = Finding(found["finding"][0]), found["matrix"][0]
        if finding is not Finding.MOVED:
            return Lineup(finding=finding), None
        square = (pixels.shape[1], pixels.shape[1])
        in_pixels = rescaled(matrix, before_size, after_size)
        alignment = Alignment(matrix=(in_pixels / in_pixels[2, 2]).tolist(), overlap=round(_overlap(matrix), 3))
        return Lineup(finding=finding, alignment=alignment), rescaled(matrix, square, square)

    def _search(self, greys: np.ndarray, before_size: Size, after_size: Size, still: int) -> tuple[Finding, np.ndarray]:
        limits, unmoved = self._limits, np.eye(3)
        features = find_features(greys[0], before_size), find_features(greys[1], after_size)
        if min(len(found.points) for found in features) < limits.fewest_matches:
            return Finding.IN_LINE, unmoved
        before, after = match(*features, limits)
        in_place = np.count_nonzero(np.linalg.norm(before - after, axis=1) < limits.tolerance)
        fit = fit_homography(before, after, limits)
        # Otherwise a lorry that fills the picture would be taken for the scene, and its move undone.
        if fit and fit.inliers > limits.outvoting * in_place and self._is_confirmed(fit, greys, still):
            return Finding.MOVED, fit.matrix
        if in_place >= limits.fewest_matches or self._is_partly_in_place(greys, still):
            return Finding.IN_LINE, unmoved
        darker, brighter = sorted(greys.mean(axis=(1, 2)))
        return Finding.RELIT if brighter > limits.relit * darker else Finding.UNMATCHED, unmoved

    def _is_partly_in_place(self, greys: np.ndarray, still: int) -> bool:
        """Some large tiles, some small ones, or most pixels are as they were."""
        limits = self._limits
        if still >= limits.still_tiles / 2:
            return True
        if still_tiles(greys[0], greys[1], FINE, limits.fine_peak) >= limits.still_tiles:
            return True
        darkest, brightest = np.percentile(greys, [1, 99])
        same = cv2.absdiff(greys[0], greys[1]) <= SAME_TONE * (brightest - darkest)
        return bool(same.mean() >= limits.alike_share)

    def _is_confirmed(self, fit: Fit, greys: np.ndarray, still_before: int) -> bool:
        """More tiles must match in place afterwards; by a wide margin, if few features speak for the fit."""
        if _overlap(fit.matrix) < self._limits.least_overlap:
            return False
        square = (greys.shape[1], greys.shape[1])
        moved = warp(greys[0], rescaled(fit.matrix, square, square), square)
        gain = still_tiles(moved, greys[1], COARSE, self._limits.clear_peak) - still_before
        return gain >= (1 if fit.inliers >= self._limits.many_matches else self._limits.still_tiles)


def shared_patches(matrix: np.ndarray, side: int, grid: int, limits: Aligning) -> np.ndarray:
    """A patch mask [N] that hides what only the after picture shows."""
    shared = shown_by_both(matrix, (side, side), (side, side)).astype(np.float32)
    shares = cv2.resize(shared, (grid, grid), interpolation=cv2.INTER_AREA)
    return np.append(1, shares >= limits.shared_patch).astype(np.float32)


def _overlap(matrix: np.ndarray) -> float:
    square = (200, 200)
    return float(shown_by_both(rescaled(matrix, square, square), square, square).mean())
