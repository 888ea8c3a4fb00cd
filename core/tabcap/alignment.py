"""The before picture as the model saw it, once the service has brought a pair into line."""

import numpy as np
from PIL import Image

from tabcap.results import Alignment

Size = tuple[int, int]


def aligned_before(before: np.ndarray, after: np.ndarray, alignment: Alignment | None) -> np.ndarray:
    """The before picture in the after picture's frame. Both are at their full size, as `read_pair` gives them."""
    if alignment is None:
        return before
    return warp_onto(before, after, np.array(alignment.matrix))


def warp_onto(before: np.ndarray, after: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Where the before picture does not reach, it takes the after picture's pixels, so that nothing differs there."""
    size = (after.shape[1], after.shape[0])
    moved = _transformed(Image.fromarray(before), matrix, size, Image.Resampling.BICUBIC)
    return np.where(shown_by_both(matrix, (before.shape[1], before.shape[0]), size)[..., None], moved, after)


def shown_by_both(matrix: np.ndarray, before_size: Size, after_size: Size) -> np.ndarray:
    """For each pixel of the after picture, whether the before picture reaches it."""
    return _transformed(Image.new("L", before_size, 1), matrix, after_size, Image.Resampling.NEAREST) > 0


def _transformed(image: Image.Image, matrix: np.ndarray, size: Size, resampling: Image.Resampling) -> np.ndarray:
    backwards = np.linalg.inv(matrix)
    coefficients = (backwards / backwards[2, 2]).ravel()[:8].tolist()
    return np.asarray(image.transform(size, Image.Transform.PERSPECTIVE, coefficients, resampling))
