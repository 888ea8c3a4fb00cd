"""The tiles of a grid, and the row that each gets for each interval."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from tabcap import Change
from tabcap.categories import CLOUD
from tabcap.results import Box
from tabcap_clients.jobs.land.grid import centres
from tabcap_clients.jobs.rows import Row, heat


class TileChange(Change):
    """A change as one tile saw it, in the pixels of the grid."""

    label: str = ""
    id: str | None = None
    """Of the polygon that it became part of."""

    def clouded_side(self) -> int | None:
        """0 or 1 if it is no change at all, but a cloud on that date."""
        if self.before_object == CLOUD:
            return 0
        return 1 if CLOUD in (self.after_object, self.object) else None


class TileRow(Row):
    CSV_COLUMNS = ("window", "no_data", "cloud", "from_date", "to_date")
    CHANGE_LISTS = ("changes", "also_seen", "set_aside")

    window: Box
    interval: int = 0
    from_date: str | None = None
    to_date: str | None = None
    no_data: float | None = None
    cloud: float | None = None
    """With `no_data`, the share of the tile that was not seen."""
    changes: Sequence[TileChange] = []
    also_seen: Sequence[TileChange] = []
    """Parts of changes that are listed under another tile."""
    set_aside: Sequence[TileChange] = []
    """Clouds, and what the filters or the neighbouring tiles ruled out. Kept, so that other filters need no model."""

    def whole(self) -> Self:
        row = super().whole()
        changes = sorted([*row.changes, *row.also_seen, *row.set_aside], key=lambda change: (-change.score, change.box))
        return row.model_copy(update={"changes": changes, "also_seen": [], "set_aside": []}) if changes else row


@dataclass(frozen=True)
class Tiles:
    xs: list[int]
    ys: list[int]
    side: int

    def within(self, box: Box, interval: int) -> Iterator[tuple[str, Box]]:
        """The id and the window of each tile that reaches into `box`, rows first."""
        rows = range(bisect_right(self.ys, box[1] - self.side), bisect_left(self.ys, box[3]))
        columns = range(bisect_right(self.xs, box[0] - self.side), bisect_left(self.xs, box[2]))
        suffix = f"-{interval + 1}" if interval else ""
        for row, column in product(rows, columns):
            x, y = self.xs[column], self.ys[row]
            yield f"tile-r{row + 1}-c{column + 1}{suffix}", (x, y, x + self.side, y + self.side)


def attention_over(rows: Iterable[TileRow], box: Box, shape: tuple[int, int]) -> np.ndarray:
    """[2, *shape]: the tiles' before and after maps on one grid. Where tiles overlap, the larger value stands."""
    canvas, places = np.zeros((2, *shape), np.float32), centres(box, shape)
    for row in rows:
        if row.attention:
            maps = np.array([heat(row.attention.before), heat(row.attention.after)])
            spans = [slice(*np.searchsorted(places[axis], row.window[axis::2])) for axis in (0, 1)]
            across, down = (
                ((places[axis][spans[axis]] - row.window[axis]) * len(maps[0]) / np.ptp(row.window[axis::2])).astype(
                    int
                )
                for axis in (0, 1)
            )
            part = canvas[:, spans[1], spans[0]]
            np.maximum(part, maps[:, down][:, :, across], out=part)
    return canvas
