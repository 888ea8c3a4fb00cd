"""A pair's labels as an outliner learns them: instances on the masks' grid, each with its category on either date."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from tabcap.categories import Viewpoint
from tabcap.spec import Category
from tabcap_training.data.pairs import LabelledChange, Pair

FINE = 4  # shares and borders are measured on a grid this much finer than the masks'
UNKNOWN = -1
_FROM_ABOVE = {"land", "aerial", "overhead", "changes", "covers", "settlements", "towns", "yards"}


def view_of(pair: Pair) -> Viewpoint:
    return "land" if pair.domain in _FROM_ABOVE else "cameras"


def names_of(change: LabelledChange, view: Viewpoint) -> tuple[str, str]:
    """What the change is on each date; empty where it is absent or not known."""
    if change.before_object or change.after_object:
        return change.before_object, change.after_object
    noun = change.object or ("object" if view == "cameras" or change.event != "changed" else "")
    return noun if change.before else "", noun if change.after else ""


@dataclass(frozen=True)
class Instances:
    numbers: np.ndarray  # [2, side, side]: which change covers most of each cell, from 1
    levels: np.ndarray  # [2, side, side, 2], to 255: how much of a cell has changed, and lies between two instances
    categories: np.ndarray  # [changes + 1, 2], by number
    land: bool

    @classmethod
    def of(cls, pair: Pair, side: int, categories: Sequence[Category]) -> Self:
        """On land a change lies on both dates, even if it is labelled on one."""
        view = view_of(pair)
        painted = np.zeros((2, *pair.size[::-1]), np.uint16)
        for number, change in enumerate(pair.changes, 1):
            for date, (own, other) in enumerate(((change.before, change.after), (change.after, change.before))):
                if part := own or (other if view == "land" else None):
                    x0, y0, x1, y1 = (max(0, edge) for edge in part.box)
                    painted[date, y0:y1, x0:x1][part.pixels(pair.size)[y0:y1, x0:x1] > 0] = number
        names = [("", ""), *(names_of(change, view) for change in pair.changes)]
        known = {kind.name: index for index, kind in enumerate(categories) if kind.view == view}
        indices = [[known.get(name, UNKNOWN) for name in both] for both in names]
        numbers, levels = zip(*(_on_cells(date, side) for date in painted), strict=True)
        return cls(np.stack(numbers), np.stack(levels), np.array(indices), view == "land")

    @property
    def shares(self) -> np.ndarray:
        return self.levels[..., 0].astype(np.float32) / 255

    def by_size(self) -> np.ndarray:
        """The numbers of the changes that show on the grid, the largest first."""
        areas = np.bincount(self.numbers.ravel(), self.levels[..., 0].ravel(), len(self.categories))[1:]
        return 1 + np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)]

    def covers(self, numbers: np.ndarray, grid: int) -> np.ndarray:
        """The share of each patch that each of these changes covers: [changes, 2, grid, grid]."""
        return on_patches((self.numbers == numbers[:, None, None, None]) * self.shares, grid)


def on_patches(cells: np.ndarray, grid: int) -> np.ndarray:
    averaging = np.eye(grid, dtype=np.float32).repeat(cells.shape[-1] // grid, axis=1) * grid / cells.shape[-1]
    return averaging @ cells @ averaging.T


def _on_cells(painted: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    if not painted.any():
        return np.zeros((side, side), np.uint16), np.zeros((side, side, 2), np.uint8)
    fine = cv2.resize(painted, (FINE * side,) * 2, interpolation=cv2.INTER_NEAREST_EXACT)
    reach = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * FINE + 1,) * 2)
    highest, lowest = cv2.dilate(fine, reach), cv2.erode(fine - 1, reach) + 1  # 0 wraps round, and so is never lowest
    marked = np.dstack([fine > 0, highest != lowest]).astype(np.uint8) * 255
    middles, anywhere = (
        fine[FINE // 2 :: FINE, FINE // 2 :: FINE],
        fine.reshape(side, FINE, side, FINE).max(axis=(1, 3)),
    )
    return np.where(middles, middles, anywhere), cv2.resize(marked, (side, side), interpolation=cv2.INTER_AREA)
