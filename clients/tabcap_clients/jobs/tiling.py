"""Looking at a large picture through overlapping tiles: placing them, and joining what they saw."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from tabcap import Change
from tabcap.results import Box
from tabcap.wording import label
from tabcap_clients.jobs import boxes

OVERLAP = 0.25
FILL = 127
"""Both images get this grey where they must not count. A patch mask alone would leave the pixels in view of the
encoder, and the neighbouring patches would report them."""
HIDDEN_PATCH = 0.9  # the share of filled pixels from which a patch is also masked
SAME_CHANGE = 0.4  # the share of the smaller of two sightings that they have in common
NESTED = 0.7  # the share of a change inside another from which it is a part of that one
BOXES = ("box", "before_box", "after_box")

Match = tuple[float, int, int]
"""How well two sightings agree, and their indices."""


@dataclass(frozen=True)
class Sighting:
    """A change as one tile saw it, in the pixels of the whole picture."""

    window: Box
    change: Change


def tile_starts(length: int, tile: int, overlap: float = OVERLAP) -> list[int]:
    """As few tiles as cover `length` with at least this overlap, spread evenly from edge to edge."""
    steps = math.ceil(max(0, length - tile) / (tile * (1 - overlap)) - 1e-9)
    return np.rint(np.linspace(0, max(0, length - tile), steps + 1)).astype(int).tolist()


def visible_patches(hidden: np.ndarray, grid: int) -> np.ndarray:
    """Which patches of a tile still show something, given its hidden pixels."""
    rows, columns = (np.linspace(0, length, grid + 1).astype(int) for length in hidden.shape)
    sums = np.add.reduceat(np.add.reduceat(hidden, rows[:-1], 0, np.int64), columns[:-1], 1)
    return sums / np.outer(np.diff(rows), np.diff(columns)).clip(1) < HIDDEN_PATCH


def placed(change: Change, size: tuple[int, int], window: Box) -> Change:
    """From a picture of this size, which showed `window`, to the whole. It gains a `label` that names no place."""
    corner = np.array(window[:2])
    scale = (window[2:] - corner) / size

    def moved(points: object) -> np.ndarray:
        return corner + scale * np.reshape(np.array(points, float), (-1, 2))

    fields: dict[str, object] = {"label": label(change)}
    for name in BOXES:
        if box := getattr(change, name):
            fields[name] = tuple(np.rint(moved(box)).astype(int).ravel().tolist())
    if change.outline:
        fields["outline"] = [
            [list(map(tuple, moved(ring).round(2).tolist())) for ring in polygon] for polygon in change.outline
        ]
    if change.area:
        fields["area"] = round(change.area * float(scale.prod()), 1)
    return change.model_copy(update=fields)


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


class Groups:
    """Sightings by their indices. Each starts in a group of its own, and a group ends up as one change."""

    def __init__(self, sightings: Sequence[Sighting]) -> None:
        self._sightings = sightings
        self.of = [[index] for index in range(len(sightings))]

    def __iter__(self) -> Iterator[list[int]]:
        return (group for index, group in enumerate(self.of) if group[0] == index)

    def told_apart(self, first: list[int], second: list[int]) -> list[int]:
        """The sightings of those tiles that saw the two groups as two changes."""
        windows = {self._sightings[at].window for at in first} & {self._sightings[at].window for at in second}
        return [at for at in first + second if self._sightings[at].window in windows]

    def join(self, matches: Iterable[Match], anyway: Callable[[list[int], list[int]], bool] | None = None) -> None:
        """Best match first. What one tile tells apart stays apart, or a street of houses would become one change."""
        for _, one, other in sorted(matches, reverse=True):
            smaller, larger = sorted((self.of[one], self.of[other]), key=len)
            if smaller is larger:
                continue
            if not self.told_apart(smaller, larger) or (anyway and anyway(smaller, larger)):
                larger += smaller
                for index in smaller:
                    self.of[index] = larger


def group_sightings(sightings: Sequence[Sighting]) -> list[list[int]]:
    """By their boxes, in one group for each change. A group starts with its fullest view."""

    def is_nested(*groups: list[int]) -> bool:
        smaller, larger = sorted((boxes.span(sightings[at].change.box for at in one) for one in groups), key=boxes.area)
        return boxes.share_inside(smaller, larger) >= NESTED

    def fullness(index: int) -> tuple[int, float, int]:
        return boxes.area(sightings[index].change.box), sightings[index].change.score, -index

    groups, matches = Groups(sightings), list(_box_matches(sightings))
    groups.join(matches)
    groups.join(matches, anyway=is_nested)
    return [sorted(group, key=fullness, reverse=True) for group in groups]


def merge_changes(changes: Sequence[Change]) -> Change:
    """One change with the first one's words, the highest score, and boxes around all the parts."""
    parts = {name: [box for change in changes if (box := getattr(change, name))] for name in BOXES}
    fields: dict[str, object] = {name: boxes.span(found) for name, found in parts.items() if found}
    if boxes.iou(boxes.span(parts["box"]), changes[0].box) < NESTED:  # no tile saw it whole
        fields |= {"outline": None, "area": None}
    return changes[0].model_copy(update=fields | {"score": max(change.score for change in changes)})


def _box_matches(sightings: Sequence[Sighting]) -> Iterator[Match]:
    """They are compared only on the ground that both tiles see, since each may see a different end of one thing."""
    for (first, one), (second, other) in combinations(enumerate(sightings), 2):
        shared = _common(one.window, other.window)
        if one.window != other.window and boxes.area(shared):
            smaller, larger = sorted((_common(_loose_box(each), shared) for each in (one, other)), key=boxes.area)
            if boxes.share_inside(smaller, larger) >= SAME_CHANGE:
                yield boxes.iou(smaller, larger), first, second


def _loose_box(sighting: Sighting) -> Box:
    """Boxes follow each tile's own patches, so two views of one thing can be half a patch apart."""
    slack = round(boxes.longer_side(sighting.window) / 32)
    x0, y0, x1, y1 = sighting.change.box
    return x0 - slack, y0 - slack, x1 + slack, y1 + slack


def _common(first: Box, second: Box) -> Box:
    return max(first[0], second[0]), max(first[1], second[1]), min(first[2], second[2]), min(first[3], second[3])
