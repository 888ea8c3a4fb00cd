"""What could be seen of each pixel in an interval, once every tile is in."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
import shapely

from tabcap import InputError
from tabcap.results import Box
from tabcap_clients.jobs.land.grid import Grid, clip, shape_of, slices
from tabcap_clients.jobs.land.shapes import burn
from tabcap_clients.jobs.land.stack import Stack
from tabcap_clients.jobs.land.tiles import Tiles

BLOCK = 1024
SEEN, NO_DATA, CLOUDED, OUTSIDE = range(4)


@dataclass(frozen=True)
class Coverage:
    """What a tile's row says of it."""

    answered: bool
    has_gaps: bool


def blocks(grid: Grid) -> Iterator[Box]:
    for y, x in product(range(0, grid.height, BLOCK), range(0, grid.width, BLOCK)):
        yield clip((x, y, x + BLOCK, y + BLOCK), grid.box)


class Visibility:
    """Each block is worked out once and kept compressed, which is a few bytes for most."""

    def __init__(
        self,
        stack: Stack,
        tiles: Tiles,
        interval: int,
        coverage: dict[str, Coverage],
        clouds: Sequence[Sequence[shapely.Geometry]],
    ) -> None:
        """`clouds` are those that the model saw on the earlier and on the later date."""
        self._stack, self._tiles, self._interval, self._coverage = stack, tiles, interval, coverage
        self.named_clouds = np.zeros_like(stack.overview_valid[0])
        for side, geometries in enumerate(clouds):
            mask = burn(((geometry, 1) for geometry in geometries), stack.grid.box, self.named_clouds.shape) > 0
            self.named_clouds |= stack.covered_by(mask, interval + side, interval + 1 - side)
        self._blocks, counts = {}, np.zeros(4, np.int64)
        for block in blocks(stack.grid):
            states = self._work_out(block)
            counts += [np.count_nonzero(states == state) for state in range(4)]
            self._blocks[block] = zlib.compress(states.tobytes(), 1)
        self.pixels = int(counts[:OUTSIDE].sum())
        self.no_data_share, self.cloud_share = (
            float(counts[state] / max(1, self.pixels)) for state in (NO_DATA, CLOUDED)
        )

    def of(self, block: Box) -> np.ndarray:
        return np.frombuffer(zlib.decompress(self._blocks[block]), np.uint8).reshape(shape_of(block))

    def _work_out(self, block: Box) -> np.ndarray:
        stack, shape = self._stack, shape_of(block)
        states = np.full(shape, NO_DATA, np.uint8)
        tiles = [(self._coverage.get(id), window) for id, window in self._tiles.within(block, self._interval)]
        answered = [(coverage, clip(window, block)) for coverage, window in tiles if coverage and coverage.answered]
        for _, part in answered:
            states[slices(part, block)] = SEEN
        # Tile by tile, since a damaged part of the file that no answered tile holds must not hide the rest.
        for coverage, part in answered:
            if coverage.has_gaps:
                with suppress(InputError):
                    seen = stack.read(self._interval, part, shape_of(part))
                    states[slices(part, block)] = seen.missing * NO_DATA + seen.clouded * CLOUDED
        if self.named_clouds.any():
            states[stack.enlarged(self.named_clouds, block, shape) & (states == SEEN)] = CLOUDED
        if not stack.area.covers(shapely.box(*block)):
            states[burn([(stack.area & shapely.box(*block), 1)], block) == 0] = OUTSIDE
        return states
