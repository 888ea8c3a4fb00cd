"""Co-registration: how far one date's ground lies from another's, by phase correlation on a lattice of windows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Self

import cv2
import numpy as np

from tabcap import InputError
from tabcap.results import Box

LARGEST_SHIFT = 32  # pixels along either axis
AGREEMENT = 3  # pixels within which two windows tell of one shift; leaning roofs and trees differ by as much
SIDES = (256, 192, 128, 96, 64, 48, 32)  # even sizes that OpenCV need not pad, since odd ones bias it by half a pixel
MOST_WINDOWS = 16  # along each axis
TRUSTED, SURE, TRUSTED_FINE = 0.2, 0.45, 0.1
"""Heights of the correlation's peak. Unrelated windows reach 0.16 at half size, and 0.06 at full size."""

GreyReader = Callable[[Box], tuple[np.ndarray, np.ndarray]]
"""The reference date and the other one over a box, with NaN where they show nothing."""


@dataclass(frozen=True)
class Shift:
    """Where the ground of each pixel of the grid is found in a date: a plane, and what a lattice adds to it."""

    xs: np.ndarray
    ys: np.ndarray
    plane: np.ndarray
    """[3, 2]: x and y of the shift are (1, x, y) times this."""
    residuals: np.ndarray
    """[rows, columns, 2]"""

    def at(self, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
        """[len(ys), len(xs), 2]"""
        across, down = (
            np.column_stack([np.interp(places, nodes, unit) for unit in np.eye(len(nodes))])
            for places, nodes in ((xs, self.xs), (ys, self.ys))
        )
        local = np.stack([down @ self.residuals[..., axis] @ across.T for axis in (0, 1)], axis=-1)
        return local + self.plane[0] + xs[None, :, None] * self.plane[1] + ys[:, None, None] * self.plane[2]

    @cached_property
    def whole_pixels(self) -> tuple[int, int] | None:
        """The shift if it is one whole number of pixels everywhere, which needs no resampling."""
        x, y = whole = np.rint(self.typical).astype(int).tolist()
        return (x, y) if np.abs(self.at(self.xs, self.ys) - whole).max() < 0.01 else None

    def rounded(self, leeway: float) -> Self:
        """Whole pixels, if that is nowhere further off than `leeway`."""
        whole = np.rint(self.typical)
        if np.abs(self.at(self.xs, self.ys) - whole).max() > leeway:
            return self
        return replace(self, plane=np.vstack([whole, np.zeros((2, 2))]), residuals=np.zeros_like(self.residuals))

    @property
    def typical(self) -> np.ndarray:
        return np.median(self.at(self.xs, self.ys), axis=(0, 1))

    @property
    def largest(self) -> float:
        return float(np.linalg.norm(self.at(self.xs, self.ys), axis=-1).max())

    @property
    def is_too_large(self) -> bool:
        return bool(np.abs(self.typical).max() > LARGEST_SHIFT + AGREEMENT)


def measure_shift(read: GreyReader, width: int, height: int) -> Shift | None:
    """None if the dates have too little in common to tell."""
    side = next((side for side in SIDES if side <= min(width, height)), None)
    if side is None:
        return None
    lefts, tops = (
        np.linspace(0, length - side, min(MOST_WINDOWS, -(-2 * (length - side) // side) + 1)).astype(int).tolist()
        for length in (width, height)
    )
    found = np.zeros((len(tops), len(lefts), 3))
    for (row, y), (column, x) in product(enumerate(tops), enumerate(lefts)):
        with suppress(InputError):  # the tile that holds the damage reports it
            found[row, column] = _correlate(*read((x, y, x + side, y + side)))
    shifts, trusted = found[..., :2], _trusted(found[..., :2], found[..., 2])
    if not trusted.any():
        return None
    return _smooth(np.add(lefts, side / 2), np.add(tops, side / 2), shifts, trusted)


def _correlate(reference: np.ndarray, other: np.ndarray) -> tuple[float, float, float]:
    """The shift and the height of its peak. Half size finds it across seasons, and full size refines it."""
    if min(np.isfinite(reference).mean(), np.isfinite(other).mean()) < 0.3:
        return 0, 0, 0
    halves = (cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA) for grey in (reference, other))
    coarse, peak = _peak(*halves)
    if not peak >= TRUSTED:
        return 0, 0, 0
    whole = np.rint(2 * coarse).astype(int)
    # The window's taper hides what rolls around the edge.
    fine, fine_peak = _peak(reference, np.roll(other, -whole[::-1], axis=(0, 1)))
    x, y = whole + fine if fine_peak >= TRUSTED_FINE and np.abs(fine).max() <= 2 else 2 * coarse
    return x, y, peak


def _peak(reference: np.ndarray, other: np.ndarray) -> tuple[np.ndarray, float]:
    taper = np.sqrt(cv2.createHanningWindow(reference.shape[::-1], cv2.CV_32F))
    shift, peak = cv2.phaseCorrelate(_detail(reference), _detail(other), taper)
    return np.array(shift), peak


def _detail(grey: np.ndarray) -> np.ndarray:
    """Local contrast made equal everywhere, so that neither a new white roof nor the edge of a gap decides."""
    valid = np.isfinite(grey)
    if not valid.any():
        return np.zeros(grey.shape, np.float32)
    values, weights = np.where(valid, grey - grey[valid].mean(), 0).astype(np.float32), valid.astype(np.float32)
    detail = (values - _blur(values) / np.maximum(_blur(weights), 1e-3)) * weights
    return detail / (np.sqrt(_blur(detail**2).clip(0)) + 0.05 * values.std() + 1e-12)


def _blur(values: np.ndarray) -> np.ndarray:
    return cv2.blur(values, (13, 13))


def _trusted(shifts: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """A weak peak counts only if another window agrees with it, or if there is no other window."""
    candidates = shifts[peaks >= TRUSTED]
    agreeing = (np.abs(shifts[:, :, None] - candidates).max(axis=-1) <= AGREEMENT).sum(axis=-1)
    return (peaks >= SURE) | ((peaks >= TRUSTED) & (agreeing >= min(2, peaks.size)))


def _smooth(xs: np.ndarray, ys: np.ndarray, shifts: np.ndarray, trusted: np.ndarray) -> Shift:
    rows, columns = np.nonzero(trusted)
    values, plane = shifts[trusted], np.zeros((3, 2))
    plane[0] = np.median(values, axis=0)
    if np.percentile(np.abs(values - plane[0]).max(axis=1), 90) < 0.5:
        return Shift(xs, ys, plane, np.zeros(shifts.shape))

    places = np.column_stack([np.ones(len(rows)), xs[columns], ys[rows]])
    if trusted.mean() >= 0.5:  # with fewer, a slope would be carried far past what was measured
        centre, weights = places.mean(axis=0) * (0, 1, 1), np.ones((len(rows), 1))
        for _ in range(10):  # least absolute deviations, by reweighting
            plane = np.linalg.lstsq((places - centre) * weights, values * weights, rcond=None)[0]
            errors = np.linalg.norm((places - centre) @ plane - values, axis=1, keepdims=True)
            weights = np.maximum(errors, 0.1) ** -0.5
        plane[0] -= centre @ plane

    left_over, residuals = values - places @ plane, np.zeros(shifts.shape)
    for row, column in np.ndindex(trusted.shape):
        steps = np.maximum(np.abs(rows - row), np.abs(columns - column))
        reach = max(1, np.sort(steps)[:3][-1])
        residuals[row, column] = np.median(left_over[steps <= reach], axis=0)
    return Shift(xs, ys, plane, residuals)
