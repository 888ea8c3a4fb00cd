"""Whether two grey pictures line up, and if not, the homography that brings them together.

A matrix here works on shares of a picture's width and height, so that it holds at any resolution.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from tabcap.alignment import Aligning, Size

TILE = 48  # pixels a side
COARSE, FINE = 3, 9  # tiles along a picture's side
WHITENING = 0.75  # at 1, as in plain phase correlation, a dark picture's noise would count as much as its edges
FEATURE_SIDE = 256  # pixels of the longer side in which features are found; 384 took twice as long for no gain
MOST_FEATURES = 1000
_WINDOW = np.outer(np.hanning(TILE), np.hanning(TILE)).astype(np.float32)
_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float64)


def still_tiles(before: np.ndarray, after: np.ndarray, count: int, clear_peak: float) -> int:
    """How many of `count` × `count` tiles match best where they lie, to within a pixel."""
    cross = _edge_spectra(before, count) * _edge_spectra(after, count).conj()
    correlation = np.fft.irfft2(cross / (np.abs(cross) ** WHITENING + 1e-6))
    in_place = np.roll(correlation, (1, 1), axis=(1, 2))[:, :3, :3].max(axis=(1, 2))
    is_best = in_place >= correlation.max(axis=(1, 2))
    is_clear = in_place > clear_peak * correlation.std(axis=(1, 2))
    return int(np.count_nonzero(is_best & is_clear))


def _edge_spectra(grey: np.ndarray, count: int) -> np.ndarray:
    """Edges, without their sign, stay much the same when the light changes."""
    side = count * TILE
    halved = cv2.pyrDown(grey) if len(grey) >= 2 * side else grey  # which is quicker than shrinking it at once
    small = cv2.resize(halved, (side, side), interpolation=cv2.INTER_AREA)
    smooth = cv2.GaussianBlur(small.astype(np.float32), (0, 0), 0.7)
    edges = np.sqrt(cv2.magnitude(cv2.Sobel(smooth, -1, 1, 0), cv2.Sobel(smooth, -1, 0, 1)))
    tiles = edges.reshape(count, TILE, count, TILE).swapaxes(1, 2).reshape(-1, TILE, TILE)
    return np.fft.rfft2((tiles - tiles.mean(axis=(1, 2), keepdims=True)) * _WINDOW)


@dataclass(frozen=True)
class Features:
    points: np.ndarray  # [features, 2], as shares of the picture
    descriptors: np.ndarray  # [features, 128], each of length 1


def find_features(grey: np.ndarray, size: Size) -> Features:
    """`size` is the original's. A picture that was squeezed to a square gets its proportions back first."""
    width, height = (max(1, round(FEATURE_SIDE * side / max(size))) for side in size)
    picture = cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)
    picture = cv2.createCLAHE(clipLimit=3, tileGridSize=(4, 4)).apply(picture)
    sift = cv2.SIFT.create(MOST_FEATURES, contrastThreshold=0.015)
    found, histograms = sift.detectAndCompute(picture, None)  # type: ignore[call-overload]  # the stubs want a mask
    if not found:
        return Features(np.zeros((0, 2)), np.zeros((0, 128), np.float32))
    points = (np.array([feature.pt for feature in found]) + 0.5) / (width, height)
    return Features(points, np.sqrt(histograms / np.maximum(histograms.sum(axis=1, keepdims=True), 1)))


def match(before: Features, after: Features, limits: Aligning) -> tuple[np.ndarray, np.ndarray]:
    """The points, in each picture, of the features that are each other's nearest, with no close runner-up."""
    distances = np.sqrt(np.maximum(2 - 2 * before.descriptors @ after.descriptors.T, 0))
    nearest = distances.argmin(axis=1)
    best, runner_up = np.partition(distances, 1, axis=1)[:, :2].T
    is_mutual = distances.argmin(axis=0)[nearest] == np.arange(len(nearest))
    kept = is_mutual & (best < limits.distinct * runner_up)
    return before.points[kept], after.points[nearest[kept]]


@dataclass(frozen=True)
class Fit:
    matrix: np.ndarray
    inliers: int


def fit_homography(before: np.ndarray, after: np.ndarray, limits: Aligning) -> Fit | None:
    """None unless enough of the matched points, from all over the picture, agree on a view that a camera could take."""
    if len(before) < limits.fewest_matches:
        return None
    tolerance = limits.tolerance * FEATURE_SIDE  # MAGSAC expects pixels
    in_pixels, agreeing = cv2.findHomography(before * FEATURE_SIDE, after * FEATURE_SIDE, cv2.USAC_MAGSAC, tolerance)
    if in_pixels is None:
        return None
    inliers = agreeing.ravel() > 0
    matrix = rescaled(in_pixels, (1 / FEATURE_SIDE,) * 2, (1 / FEATURE_SIDE,) * 2)
    spread = max(_hull_area(before[inliers]), _hull_area(after[inliers]))
    if inliers.sum() < limits.fewest_matches or spread < limits.least_spread or not _is_plausible(matrix, limits):
        return None
    return Fit(matrix, int(inliers.sum()))


def rescaled(matrix: np.ndarray, before: tuple[float, float], after: tuple[float, float]) -> np.ndarray:
    """The same homography, for pictures whose widths and heights are larger by these factors."""
    return np.diag([*after, 1]) @ matrix @ np.diag([1 / before[0], 1 / before[1], 1])


def _hull_area(points: np.ndarray) -> float:
    return cv2.contourArea(cv2.convexHull(points.astype(np.float32))) if len(points) else 0


def _is_plausible(matrix: np.ndarray, limits: Aligning) -> bool:
    """It does not mirror or fold the picture, or change its scale beyond reason at any corner."""
    depths = _CORNERS @ matrix[2, :2] + matrix[2, 2]
    areas = np.linalg.det(matrix) / depths**3
    return bool(areas.min() >= limits.most_zoom**-2 and areas.max() <= limits.most_zoom**2)
