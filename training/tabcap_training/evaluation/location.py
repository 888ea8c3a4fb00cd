"""Grading where an answer puts the changes: its boxes, its outlines and its attention."""

import numpy as np
from pycocotools import mask as rle

from tabcap import Result
from tabcap.results import Change
from tabcap_training.data.geometry import cover
from tabcap_training.evaluation.cases import Case

SMALLEST_BLOB, LARGEST_BOX = 0.005, 0.6  # shares of the image
LEAST_IOU = 0.5


def grade_location(case: Case, result: Result) -> dict[str, list[bool]]:
    shares = np.array([change.box for change in result.changes], float).reshape(-1, 4) / (result.size * 2)
    boxes = shares * (case.pair.size * 2)
    small = boxes[_areas(shares) <= LARGEST_BOX]
    parts = case.parts()
    centres = [np.mean(np.nonzero(part), axis=1) + 0.5 for part in parts if part.mean() > SMALLEST_BLOB]
    grades = {
        "box_recall": [any(x0 <= x < x1 and y0 <= y < y1 for x0, y0, x1, y1 in small) for y, x in centres],
        "box_precision": [
            any(part[y0:y1, x0:x1].any() for part in parts) for x0, y0, x1, y1 in small.round().astype(int)
        ],
    }
    if parts:
        grades["box_iou"] = [bool((_overlaps(boxes, np.array(case.boxes(), float)) > LEAST_IOU).any())]
    if parts and result.attention:
        maps = _maps(result)
        strongest = maps.max(axis=0).argmax()
        grades["strongest_patch_on_change"] = [bool(_changed_patches(case, maps.shape[-1]).flat[strongest])]
    return grades


def points_right(case: Case, result: Result, threshold: float) -> bool:
    """PG+: some patch above the threshold lies on the change, or none is above it when nothing changed."""
    above = _maps(result) > threshold
    return bool((above & _changed_patches(case, above.shape[-1])).any() if case.pair.changed else not above.any())


def pixel_counts(case: Case, result: Result) -> np.ndarray:
    """The pixels that are both outlined and labelled, those outlined, and those labelled."""
    labelled = case.mask()
    outlined = np.zeros_like(labelled)
    for change in result.changes:
        outlined |= _pixels(change, result.size, case.pair.size)
    return np.array([(outlined & labelled).sum(), outlined.sum(), labelled.sum()])


def _pixels(change: Change, own_size: tuple[int, int], size: tuple[int, int]) -> np.ndarray:
    """Those whose centre is in its outline, or its box if it has none. OpenCV would add all that an edge touches."""
    x0, y0, x1, y1 = change.box
    inside = np.zeros(size[::-1], bool)
    for polygon in change.outline or [[[(x0, y0), (x1, y0), (x1, y1), (x0, y1)]]]:
        rings = [(np.array(ring) * size / own_size).ravel().tolist() for ring in polygon]
        inside |= rle.decode(rle.frPyObjects(rings, *size[::-1])).sum(axis=2) % 2 == 1
    return inside


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1)


def _overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first = first[:, None]
    shared = _areas(np.dstack([np.maximum(first[..., :2], second[:, :2]), np.minimum(first[..., 2:], second[:, 2:])]))
    return shared / (_areas(first) + _areas(second) - shared)


def _maps(result: Result) -> np.ndarray:
    assert result.attention is not None
    return np.array([result.attention.before, result.attention.after])


def _changed_patches(case: Case, grid: int) -> np.ndarray:
    return np.any([cover(change, case.pair.size, grid) for change in case.pair.changes], axis=(0, 1))
