"""What the tiles of an interval add up to: what could be seen, and each change once."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import shapely

from tabcap import InputError
from tabcap.categories import OTHER
from tabcap.results import Box
from tabcap_clients.jobs.answers import Answers
from tabcap_clients.jobs.boxes import longer_side
from tabcap_clients.jobs.land.detect.covers import BURN, Naming
from tabcap_clients.jobs.land.detect.squaring import squared_apart
from tabcap_clients.jobs.land.detect.tracing import Outlined, Polygon, trace_changes
from tabcap_clients.jobs.land.grid import clip, shape_of, slices, widened
from tabcap_clients.jobs.land.prepare.clouds import is_roof
from tabcap_clients.jobs.land.prepare.stack import Stack
from tabcap_clients.jobs.land.scene import CLOUDED, NO_DATA, OUTSIDE, SEEN, Interval, Visibility
from tabcap_clients.jobs.land.shapes import burn, coarse_outline, geometry_of, polygons_of, shape_of_mask
from tabcap_clients.jobs.land.tiles import TileChange, TileRow, Tiles, clouded_side

JUDGED_SIDE = 768  # pixels to which the surroundings of what the model calls a cloud are shrunk
LEAST_CLOUD = 16  # pixels of the overview; less is a crumb that a gap or a product's mask has cut off
TAKEN_FOR_CLOUD = TileChange(
    caption="the ground looks different",
    box=(0, 0, 0, 0),
    score=0.5,
    event="changed",
    category=OTHER,
    doubt="taken for cloud, its shadow, or snow",
)


@dataclass(frozen=True)
class _Answered:
    """What is kept in memory of a tile's row."""

    window: Box
    no_data: float
    cloud: float
    was_compared: bool


class IntervalTracer:
    """Reads the interval's rows once, and keeps only their outlines."""

    def __init__(self, stack: Stack, tiles: Tiles, answers: Answers[TileRow], interval: int) -> None:
        self._stack, self._tiles, self._interval = stack, tiles, interval
        self._answered: dict[str, _Answered] = {}
        self._sightings: list[Outlined] = []
        clouds: list[list[shapely.Geometry]] = [[], []]
        for row in (answers.get(id) for id, _ in tiles.within(stack.grid.box, interval)):
            if row is None or row.status == "error":
                continue
            self._answered[row.id] = _Answered(row.window, row.no_data or 0, row.cloud or 0, row.score is not None)
            for place, change in enumerate(row.changes):
                geometry, side = geometry_of(change), clouded_side(change)
                if geometry.is_empty:
                    continue
                if side is not None and self._is_roof(geometry, side):
                    change = _as_building(change, side)
                elif side is not None and not stack.inputs.clouds:
                    change = Naming().given_to(change)
                elif side is not None:
                    clouds[side].append(geometry)
                    continue
                light = change.model_copy(update={"outline": None, "embedding": None})
                self._sightings.append(Outlined(row.window, light, row.id, place, geometry))
        self._named_clouds = self._covered_by(clouds[0], 0) | self._covered_by(clouds[1], 1)
        self._burns = polygons_of(one.geometry for one in self._sightings if one.change.after_object == BURN)
        self._visibility = Visibility.from_states(stack.grid, self._states)

    def polygons(self) -> list[Polygon]:
        windows = [tile.window for tile in self._answered.values() if tile.was_compared]
        smooth = self._stack.selection.method == "model"
        found = trace_changes(self._sightings, windows, self._stack.grid, self._visibility, smooth)
        is_building = [smooth and one.change.category == "building" for one in found]
        geometries = squared_apart([one.geometry for one in found], is_building, self._stack.area)
        return [replace(one, geometry=geometry) for one, geometry in zip(found, geometries, strict=True)]

    def clouds(self) -> list[Polygon]:
        """What was taken for cloud without a product's mask. It may be a change after all."""
        stack, overview = self._stack, self._stack.overview
        mask = (self._named_clouds | overview.found_clouds[self._interval]) & overview.shared[self._interval]
        mask &= ~overview.masked_clouds[self._interval]
        parts = (polygons_of([(part & stack.area) - self._burns]) for part in shape_of_mask(mask, stack.grid).geoms)
        return [Polygon(TAKEN_FOR_CLOUD, part) for part in parts if part.area >= LEAST_CLOUD * overview.step**2]

    def described(self) -> Interval:
        stack, at = self._stack, self._interval
        return Interval(
            from_date=stack.labels[at],
            to_date=stack.labels[at + 1],
            shift=stack.shifts[at],
            visibility=self._visibility,
            masked_clouds=coarse_outline(shape_of_mask(stack.overview.masked_clouds[at], stack.grid), stack.grid),
            tile_clouds=self._tile_clouds(),
        )

    def _is_roof(self, geometry: shapely.Geometry, side: int) -> bool:
        box = clip(geometry.bounds, self._stack.grid.box)
        box = clip(widened(box, longer_side(box) // 2 + 8), self._stack.grid.box)
        step = max(1, longer_side(box) / JUDGED_SIDE)
        rows, columns = (math.ceil(length / step) for length in shape_of(box))
        with suppress(InputError):
            seen = self._stack.read(self._interval, box, (rows, columns))
            return is_roof(burn([(geometry, 1)], box, (rows, columns)) > 0, seen.after if side else seen.before)
        return False

    def _covered_by(self, clouds: Sequence[shapely.Geometry], side: int) -> np.ndarray:
        overview = self._stack.overview
        mask = burn(((cloud, 1) for cloud in clouds), self._stack.grid.box, overview.shape) > 0
        return overview.covered_by(mask, self._interval, side)

    def _tile_clouds(self) -> dict[str, float]:
        overview, shares = self._stack.overview, {}
        if not self._named_clouds.any():
            return {}
        clouds = self._named_clouds | overview.masked_clouds[self._interval] | overview.found_clouds[self._interval]
        for id, tile in self._answered.items():
            share = overview.enlarged(clouds, clip(tile.window, self._stack.grid.box), (64, 64)).mean()
            if share > tile.cloud:
                shares[id] = round(min(float(share), 1 - tile.no_data), 4)
        return shares

    def _states(self, block: Box) -> np.ndarray:
        stack, states = self._stack, np.full(shape_of(block), NO_DATA, np.uint8)
        tiles = [self._answered[id] for id, _ in self._tiles.within(block, self._interval) if id in self._answered]
        for tile in tiles:
            states[slices(clip(tile.window, block), block)] = SEEN
        # Tile by tile, since a damaged part of the file that no answered tile holds must not hide the rest.
        for part in (clip(tile.window, block) for tile in tiles if tile.no_data or tile.cloud):
            with suppress(InputError):
                seen = stack.read(self._interval, part, shape_of(part))
                states[slices(part, block)] = seen.missing * NO_DATA + seen.clouded * CLOUDED
        if self._named_clouds.any():
            states[stack.overview.enlarged(self._named_clouds, block, shape_of(block)) & (states == SEEN)] = CLOUDED
        if (states == CLOUDED).any():  # a burn shows through what is taken for a cloud's shadow
            states[burn([(shapely.clip_by_rect(self._burns, *block), 1)], block) > 0] = SEEN
        if not stack.area.covers(shapely.box(*block)):
            states[burn([(shapely.clip_by_rect(stack.area, *block), 1)], block) == 0] = OUTSIDE
        return states


def _as_building(cloud: TileChange, side: int) -> TileChange:
    """From a change that the model named after a cloud on this date."""
    fields = {"category": "building", "object": "building", "object_score": None}
    if side:
        return cloud.model_copy(update=fields | {"event": "appeared", "after_object": "building"})
    return cloud.model_copy(update=fields | {"event": "disappeared", "before_object": "building"})
