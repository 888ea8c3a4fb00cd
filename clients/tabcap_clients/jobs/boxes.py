"""Arithmetic on boxes x0, y0, x1, y1."""

import math
from collections.abc import Iterable, Sequence

from tabcap.results import Box, centre


def area(box: Box) -> int:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def longer_side(box: Box) -> int:
    return max(box[2] - box[0], box[3] - box[1], 1)


def distance(first: Box, second: Box) -> float:
    """Between the centres, in lengths of the larger box."""
    return math.dist(centre(first), centre(second)) / max(longer_side(first), longer_side(second))


def size_ratio(first: Box, second: Box) -> float:
    """The larger area over the smaller."""
    smaller, larger = sorted((area(first), area(second)))
    return larger / max(smaller, 1)


def share_inside(box: Box, other: Box) -> float:
    return _common(box, other) / max(area(box), 1)


def iou(first: Box, second: Box) -> float:
    """Intersection over union."""
    both = _common(first, second)
    return both / max(area(first) + area(second) - both, 1)


def padded(box: Box, share: float) -> Box:
    """Grown on every side by this share of its longer side."""
    margin = round(share * longer_side(box))
    return box[0] - margin, box[1] - margin, box[2] + margin, box[3] + margin


def shifted(box: Box, right: float, down: float) -> Box:
    right, down = round(right), round(down)
    return box[0] + right, box[1] + down, box[2] + right, box[3] + down


def span(boxes: Iterable[Sequence[int]]) -> Box:
    x0, y0, x1, y1 = zip(*boxes, strict=True)
    return min(x0), min(y0), max(x1), max(y1)


def _common(first: Box, second: Box) -> int:
    return area(
        (max(first[0], second[0]), max(first[1], second[1]), min(first[2], second[2]), min(first[3], second[3]))
    )
