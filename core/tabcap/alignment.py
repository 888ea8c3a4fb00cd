"""The limits within which the service brings a pair into line, and the before picture as the model then saw it."""

import numpy as np
from PIL import Image

from tabcap.documents import Strict
from tabcap.results import Alignment

Size = tuple[int, int]


class Aligning(Strict):
    """Export stores these in each version. They were chosen on the training cameras; lengths are shares of a side."""

    clear_peak: float = 4.5
    """A tile matches in place if its correlation there is this many standard deviations high."""
    fine_peak: float = 7
    """The same for the 81 small tiles that are tried before a pair gets a warning."""
    still_tiles: int = 4
    """With this many of nine tiles matching in place, the pair is in line, and no features are looked for."""
    distinct: float = 0.85
    """A feature's match must be nearer than this share of the distance to the runner-up."""
    tolerance: float = 0.008
    """How far a match may lie from where it should."""
    fewest_matches: int = 8
    many_matches: int = 25
    outvoting: float = 3
    """The matches that agree on a move must outnumber those that stayed in place this many times."""
    least_spread: float = 0.1
    """The share of a picture that they must span."""
    most_zoom: float = 3
    least_overlap: float = 0.2
    shared_patch: float = 0.5
    """A patch is hidden if both pictures show less than this share of it."""
    alike_share: float = 0.7
    """With this share of the pixels alike, a pair that could not be matched gets no warning."""
    relit: float = 1.8
    """Nor does land, or a pair whose brightness differs this many times: neither need share a feature …"""
    unrelated: float = 0.55
    """… unless the model finds the two scenes less alike than this."""


def aligned_before(before: np.ndarray, after: np.ndarray, alignment: Alignment | None) -> np.ndarray:
    """The before picture in the after picture's frame. Both are at their full size, as `read_pair` gives them."""
    if alignment is None:
        return before
    return warp_onto(before, after, np.array(alignment.matrix))


def warp_onto(before: np.ndarray, after: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Where the before picture does not reach, it takes the after picture's pixels, so that nothing differs there."""
    size = (after.shape[1], after.shape[0])
    shared = shown_by_both(matrix, (before.shape[1], before.shape[0]), size)
    return np.where(shared[..., None], warp(before, matrix, size), after)


def shown_by_both(matrix: np.ndarray, before_size: Size, after_size: Size) -> np.ndarray:
    """For each pixel of the after picture, whether the before picture reaches it."""
    return warp(np.ones(before_size[::-1], np.uint8), matrix, after_size, Image.Resampling.NEAREST) > 0


def warp(
    pixels: np.ndarray, matrix: np.ndarray, size: Size, resampling: Image.Resampling = Image.Resampling.BICUBIC
) -> np.ndarray:
    backwards = np.linalg.inv(matrix)
    coefficients = (backwards / backwards[2, 2]).ravel()[:8].tolist()
    return np.asarray(Image.fromarray(pixels).transform(size, Image.Transform.PERSPECTIVE, coefficients, resampling))
