"""The tiles of a grid, and the row that each gets for each interval."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from pydantic import Field

from tabcap import Change
from tabcap.categories import CLOUD
from tabcap.results import Box
from tabcap.wording import NO_CHANGE, label, place_in
from tabcap_clients.jobs.land.grid import Grid
from tabcap_clients.jobs.rows import Row, heat
from tabcap_clients.jobs.tiling import mosaic, tile_starts


class TileChange(Change):
    """A change as one tile saw it, in the pixels of the grid."""

    label: str = ""
    id: str | None = None
    """Of the polygon that it became part of."""
    doubt: str | None = Field(default=None, exclude_if=lambda value: value is None)
    """Why it may be no change worth telling."""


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
    """Clouds, and what the filters, the verdicts or the neighbouring tiles ruled out."""

    @property
    def frame(self) -> Box:
        return self.window

    def whole(self) -> Self:
        row = super().whole()
        changes = sorted([*row.changes, *row.also_seen, *row.set_aside], key=lambda change: (-change.score, change.box))
        return row.model_copy(update={"changes": changes, "also_seen": [], "set_aside": []}) if changes else row


@dataclass(frozen=True)
class Tiles:
    xs: list[int]
    ys: list[int]
    side: int

    @classmethod
    def on(cls, grid: Grid, side: int, overlap: float) -> Self:
        return cls(tile_starts(grid.width, side, overlap), tile_starts(grid.height, side, overlap), side)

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
    maps = [(row.window, row.attention) for row in rows if row.attention]
    before = mosaic(((window, heat(attention.before)) for window, attention in maps), box, shape)
    after = mosaic(((window, heat(attention.after)) for window, attention in maps), box, shape)
    return np.array([before, after])


def clouded_side(change: Change) -> int | None:
    """0 or 1 if the model says that it is a cloud on that date."""
    if change.before_object == CLOUD:
        return 0
    return 1 if CLOUD in (change.after_object, change.object) else None


def worded(change: Change, grid: Grid) -> TileChange:
    """With a label, and a caption that gives its place in the scene. A model without nouns has only its own words."""
    fields = {"label": change.caption} | dict(change)
    if change.event and change.object:
        fields |= {"label": label(change), "caption": f"{label(change)} {place_in(grid.box, change.box)}"}
    elif change.caption == NO_CHANGE:  # a decoder can deny the very change that its attention found
        fields |= dict.fromkeys(("label", "caption"), "something has changed")
    return TileChange.model_construct(None, **fields)
