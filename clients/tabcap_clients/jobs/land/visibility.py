"""What could be seen of each pixel in an interval."""

import base64
import zlib
from collections.abc import Callable
from typing import Self

import numpy as np
from pydantic import BaseModel

from tabcap.results import Box
from tabcap_clients.jobs.land.grid import Grid, shape_of

SEEN, NO_DATA, CLOUDED, OUTSIDE = range(4)


class Visibility(BaseModel):
    blocks: dict[str, str]
    """The states of each of the grid's blocks, compressed. Most take about a kilobyte."""
    pixels: int
    """Inside the area of interest."""
    no_data_share: float
    cloud_share: float

    @classmethod
    def from_states(cls, grid: Grid, states_of: Callable[[Box], np.ndarray]) -> Self:
        blocks, counts = {}, np.zeros(OUTSIDE, np.int64)
        for block in grid.blocks():
            states = states_of(block).astype(np.uint8)
            counts += [np.count_nonzero(states == state) for state in range(OUTSIDE)]
            blocks[str(block)] = base64.b64encode(zlib.compress(states.tobytes())).decode()
        shares = counts / max(1, counts.sum())
        return cls(blocks=blocks, pixels=counts.sum(), no_data_share=shares[NO_DATA], cloud_share=shares[CLOUDED])

    def of(self, block: Box) -> np.ndarray:
        states = zlib.decompress(base64.b64decode(self.blocks[str(block)]))
        return np.frombuffer(states, np.uint8).reshape(shape_of(block))
