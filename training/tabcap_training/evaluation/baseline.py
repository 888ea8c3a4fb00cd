"""A pixel difference, as the yardstick that a model must beat at telling changed from unchanged."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np

from tabcap.images import read_pair, resize
from tabcap_training.evaluation.cases import Case

_BLURS, _PERCENTILES = (1, 2, 4), (50, 90, 99, 99.8)


def differences(case: Case) -> np.ndarray:
    """Percentiles of the blurred difference of the two images, each scaled to zero mean and unit spread."""
    images = [resize(pixels, 112).astype(np.float32) for pixels in read_pair(case.pair.before, case.pair.after)]
    before, after = ((image - image.mean((0, 1))) / (image.std((0, 1)) + 1) for image in images)
    blurred = (np.abs(cv2.GaussianBlur(before - after, (0, 0), blur)).mean(axis=2) for blur in _BLURS)
    return np.concatenate([np.percentile(image, _PERCENTILES) for image in blurred])


def best_balanced_accuracy(values: Sequence[np.ndarray], changed: Sequence[bool]) -> float | None:
    """With blur, percentile and threshold tuned on these very pairs, which favours the pixel difference."""
    table, truth = np.array(values), np.array(changed)
    if truth.all() or not truth.any():
        return None
    cuts = itertools.chain.from_iterable((column > cut for cut in np.unique(column)) for column in table.T)
    return max(float(said[truth].mean() + (~said[~truth]).mean()) / 2 for said in cuts)
