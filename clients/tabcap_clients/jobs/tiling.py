"""Looking at a large scene through overlapping tiles, and reporting once what several tiles saw."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tabcap import Captioner, Edit
from tabcap.results import Box
from tabcap_clients.jobs.rows import Record, to_record, without_place

OVERLAP = 0.25
FILL = 127
"""Both images get this grey where they must not count. A patch mask alone would leave the pixels in view of the
encoder, and the neighbouring patches would report them."""
HIDDEN_PATCH = 0.9  # the share of filled pixels from which a patch is also masked
SAME_CHANGE = 0.4  # the share of the smaller box that two sightings have in common
NESTED = 0.7  # the share of a change inside another from which it is a part of that one
BOXES = ("box", "before_box", "after_box")


@dataclass(frozen=True)
class Sighting:
    """A change as one tile saw it, in the scene's pixels."""

    window: Box
    change: Record


def tile_starts(length: int, tile: int, overlap: float = OVERLAP) -> list[int]:
    """As few tiles as cover `length` with at least this overlap, spread evenly from edge to edge."""
    steps = math.ceil(max(0, length - tile) / (tile * (1 - overlap)) - 1e-9)
    return np.rint(np.linspace(0, max(0, length - tile), steps + 1)).astype(int).tolist()


def visible_patches(hidden: np.ndarray, grid: int) -> np.ndarray:
    """Which patches of a tile still show something, given its hidden pixels."""
    rows, columns = (np.linspace(0, length, grid + 1).astype(int) for length in hidden.shape)
    sums = np.add.reduceat(np.add.reduceat(hidden, rows[:-1], 0, np.int64), columns[:-1], 1)
    return sums / np.outer(np.diff(rows), np.diff(columns)).clip(1) < HIDDEN_PATCH


def caption_tile(
    captioner: Captioner, before: np.ndarray, after: np.ndarray, window: Box, visible: np.ndarray | None
) -> Record:
    """Caption pixels that show `window` of a scene, at any scale. The boxes come back in the scene's pixels."""
    edit = None if visible is None or visible.all() else Edit(visible=visible.tolist())
    record = to_record(captioner.caption(before, after, edit=edit))
    origin, extent = np.tile(window[:2], 2), np.subtract(window[2:], window[:2])
    scale = np.tile(extent / record["size"], 2)
    for change in record["changes"]:
        change["label"] = without_place(change["caption"])
        for name in set(BOXES) & set(change):
            change[name] = np.rint(origin + scale * change[name]).astype(int).tolist()
    return record | {"size": extent.tolist()}


def group_sightings(sightings: Sequence[Sighting]) -> list[list[int]]:
    """Indices of the sightings, in one group for each change. A group starts with its fullest view."""
    boxes = np.array([sighting.change["box"] for sighting in sightings], np.float64)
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
        return float(_area(boxes[index])), sightings[index].change["score"], -index

    return [sorted(group, key=fullness, reverse=True) for index, group in enumerate(groups) if group[0] == index]


def _matches(sightings: Sequence[Sighting]) -> Iterator[tuple[float, int, int]]:
    """Sightings of two tiles that may be one change, with how well they agree.

    They are compared only on the ground that both tiles see, since each may see a different end of one thing.
    """
    order = sorted(range(len(sightings)), key=lambda index: sightings[index].window[1])
    windows = np.array([sightings[index].window for index in order], np.float64).reshape(-1, 4)
    boxes = np.array([sightings[index].change["box"] for index in order], np.float64).reshape(-1, 4)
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


def merge_changes(changes: Sequence[Record]) -> Record:
    """One change with the first one's words, the highest score, and boxes around all the parts."""
    boxes = {name: [change[name] for change in changes if name in change] for name in BOXES}
    spans = {name: span(parts) for name, parts in boxes.items() if parts}
    return changes[0] | spans | {"score": max(change["score"] for change in changes)}


def span(boxes: Iterable[Sequence[int]]) -> list[int]:
    x0, y0, x1, y1 = zip(*boxes, strict=True)
    return [min(x0), min(y0), max(x1), max(y1)]


def overlap_of(first: Sequence[float], second: Sequence[float]) -> float:
    """Intersection over union."""
    boxes = np.array([first, second], np.float64)
    both = _area(_common(*boxes))
    return float(both / max(_area(boxes).sum() - both, 1e-9))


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
