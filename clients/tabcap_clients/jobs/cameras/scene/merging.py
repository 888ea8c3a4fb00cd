"""Reporting once what several overlapping tiles saw."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tabcap import Change
from tabcap.results import Box
from tabcap_clients.jobs.boxes import iou, span

SAME_CHANGE = 0.4  # the share of the smaller box that two sightings have in common
NESTED = 0.7  # the share of a change inside another from which it is a part of that one
BOXES = ("box", "before_box", "after_box")


@dataclass(frozen=True)
class Sighting:
    """A change as one tile saw it, in the frame's pixels."""

    window: Box
    change: Change


def group_sightings(sightings: Sequence[Sighting]) -> list[list[int]]:
    """Indices of the sightings, in one group for each change. A group starts with its fullest view."""
    boxes = np.array([sighting.change.box for sighting in sightings], np.float64)
    groups = [[index] for index in range(len(sightings))]

    def apart(first: list[int], second: list[int]) -> bool:
        # What one tile tells apart stays apart, or a street of new houses would be chained into one change.
        return {sightings[index].window for index in first}.isdisjoint(sightings[index].window for index in second)

    def nested(first: list[int], second: list[int]) -> bool:
        spans = np.array([span(boxes[first]), span(boxes[second])])
        return bool(_area(_common(*spans)) >= NESTED * _area(spans).min())

    matches = sorted(_matches(sightings), reverse=True)
    for may_join in (apart, nested):
        for _, first, second in matches:
            if groups[first] is not groups[second] and may_join(groups[first], groups[second]):
                joined = groups[first] + groups[second]
                for index in joined:
                    groups[index] = joined

    def fullness(index: int) -> tuple[float, float, int]:
        return float(_area(boxes[index])), sightings[index].change.score, -index

    return [sorted(group, key=fullness, reverse=True) for index, group in enumerate(groups) if group[0] == index]


def _matches(sightings: Sequence[Sighting]) -> Iterator[tuple[float, int, int]]:
    """Sightings of two tiles that may be one change, with how well they agree.

    They are compared only on the ground that both tiles see, since each may see a different end of one thing.
    """
    order = sorted(range(len(sightings)), key=lambda index: sightings[index].window[1])
    windows = np.array([sightings[index].window for index in order], np.float64).reshape(-1, 4)
    boxes = np.array([sightings[index].change.box for index in order], np.float64).reshape(-1, 4)
    # Boxes follow each tile's own patches, so two views of one thing can be half a patch apart.
    slack = (windows[:, 2:] - windows[:, :2]) / 32
    boxes += np.hstack([-slack, slack])
    for first, end in enumerate(np.searchsorted(windows[:, 1], windows[:, 3])):
        later = windows[first + 1 : end]
        near = (later[:, 0] < windows[first, 2]) & (later[:, 2] > windows[first, 0])
        others = first + 1 + np.flatnonzero(near & (later != windows[first]).any(axis=1))
        shared = _common(windows[first], windows[others])
        mine, theirs = _common(boxes[first], shared), _common(boxes[others], shared)
        both, areas = _area(_common(mine, theirs)), np.array([_area(mine), _area(theirs)])
        for at in np.flatnonzero((both > 0) & (both >= SAME_CHANGE * areas.min(axis=0))):
            yield float(both[at] / (areas[:, at].sum() - both[at])), order[first], order[others[at]]


def merge_changes(changes: Sequence[Change]) -> Change:
    """One change with the first one's words, the highest score, and boxes around all the parts."""
    parts = {name: [box for change in changes if (box := getattr(change, name))] for name in BOXES}
    fields: dict[str, object] = {name: span(boxes) for name, boxes in parts.items() if boxes}
    if iou(span(parts["box"]), changes[0].box) < NESTED:  # no tile saw it whole
        fields |= {"outline": None, "area": None}
    return changes[0].model_copy(update=fields | {"score": max(change.score for change in changes)})


def mosaic(maps: Iterable[tuple[Box, np.ndarray]], area: Box, shape: tuple[int, int]) -> np.ndarray:
    """Tiles' patch grids sampled on one grid over `area`. Where tiles overlap, the larger value stands."""
    canvas = np.zeros(shape, np.float32)
    ys = area[1] + (np.arange(shape[0]) + 0.5) * (area[3] - area[1]) / shape[0]
    xs = area[0] + (np.arange(shape[1]) + 0.5) * (area[2] - area[0]) / shape[1]
    for (x0, y0, x1, y1), values in maps:
        rows, columns = slice(*np.searchsorted(ys, [y0, y1])), slice(*np.searchsorted(xs, [x0, x1]))
        patch_rows = ((ys[rows] - y0) * len(values) / (y1 - y0)).astype(int)
        patch_columns = ((xs[columns] - x0) * values.shape[1] / (x1 - x0)).astype(int)
        np.maximum(canvas[rows, columns], values[patch_rows][:, patch_columns], out=canvas[rows, columns])
    return canvas


def _common(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    corners = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    return np.concatenate(corners, axis=-1)


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(axis=-1)
