"""Accuracy and areas from a stratified random sample, after Olofsson et al. (2014), whose equations are cited.

A stratum lies within one class of the map, and a class may be several strata (Stehman, 2014).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import betaincinv

Z = 1.96
TAIL = 0.025  # on each side of a 95% interval


@dataclass(frozen=True)
class Estimates:
    """Shares of the whole area, by class. What the sample cannot tell is NaN."""

    matrix: np.ndarray
    """The map's classes in rows, and the true ones in columns."""
    shares: np.ndarray
    share_errors: np.ndarray
    lows: np.ndarray
    highs: np.ndarray
    overall: float
    overall_error: float
    users: np.ndarray
    user_errors: np.ndarray
    producers: np.ndarray
    producer_errors: np.ndarray


def estimate(counts: np.ndarray, sizes: np.ndarray, mapped: np.ndarray) -> Estimates:
    """From the `counts` [strata, true classes], and each stratum's size and class. Each needs two points or more."""
    weights, points = (sizes / sizes.sum())[:, None], counts.sum(axis=1, keepdims=True)
    found = counts / points
    cells = weights * found  # eq. 4
    variances = weights**2 * found * (1 - found) / (points - 1)  # the terms of eq. 10
    is_mapped = np.eye(counts.shape[1])[mapped]
    matrix, matrix_variances = is_mapped.T @ cells, is_mapped.T @ variances
    shares, mapped_shares, right = matrix.sum(axis=0), matrix.sum(axis=1), matrix.diagonal()
    right_variances = matrix_variances.diagonal()
    missed_variances = matrix_variances.sum(axis=0) - right_variances
    below, above = _margins(counts, weights)
    with np.errstate(invalid="ignore"):
        producers = right / shares  # eq. 3
        producer_variances = ((1 - producers) ** 2 * right_variances + producers**2 * missed_variances) / shares**2
        return Estimates(
            matrix=matrix,
            shares=shares,
            share_errors=np.sqrt(variances.sum(axis=0)),
            lows=np.maximum(shares - below, 0),
            highs=np.minimum(shares + above, 1),
            overall=right.sum(),  # eq. 1
            overall_error=np.sqrt(right_variances.sum()),  # eq. 5
            users=right / mapped_shares,  # eq. 2
            user_errors=np.sqrt(right_variances) / mapped_shares,  # eq. 6
            producers=producers,
            producer_errors=np.sqrt(producer_variances),  # eq. 7
        )


def _margins(counts: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far each class's interval reaches below and above its share.

    The paper's 1.96 standard errors take a stratum in which the sample met none of a class to hold none for certain,
    and missed changes are rare in the largest stratum. So each stratum gets its exact binomial interval, and their
    margins are added in squares.
    """
    points = counts.sum(axis=1, keepdims=True)
    found, others = counts / points, points - counts
    lows = np.where(counts > 0, betaincinv(np.maximum(counts, 1), others + 1, TAIL), 0)
    highs = np.where(others > 0, betaincinv(counts + 1, np.maximum(others, 1), 1 - TAIL), 1)
    return np.linalg.norm(weights * (found - lows), axis=0), np.linalg.norm(weights * (highs - found), axis=0)
