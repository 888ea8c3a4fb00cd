"""From what overlapping tiles saw to one polygon for each change: match the sightings, blend them, trace once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from tabcap.results import Box
from tabcap_clients.jobs.land.grid import Grid, centres, clip, shape_of, slices
from tabcap_clients.jobs.land.scene import CLOUDED, SEEN, Visibility
from tabcap_clients.jobs.land.shapes import burn, polygons_of, trace
from tabcap_clients.jobs.land.tiles import TileChange
from tabcap_clients.jobs.tiling import SAME_CHANGE, Groups, Match, Sighting

SAME_SHAPE = 0.5  # the intersection over union from which sightings of unlike kinds are one change
LEAST_SUPPORT = 0.3  # of the weight of all the tiles that had a change in view
SLIVER = 1.5  # pixels; half the width of what is left over where two tiles drew one edge differently
SMOOTHING = 1.0  # pixels


@dataclass(frozen=True)
class Outlined(Sighting):
    change: TileChange
    tile: str
    place: int
    """Among its tile's changes."""
    geometry: shapely.MultiPolygon
    is_shared: bool = False
    """It is a part of a sighting that belongs to another polygon."""

    @property
    def kind(self) -> tuple[str | None, ...]:
        return self.change.category, self.change.event, self.change.doubt


@dataclass(frozen=True)
class Polygon:
    change: TileChange
    geometry: shapely.MultiPolygon
    sightings: Sequence[Outlined] = ()
    """The first had the best view among the majority, and its words stand for all."""


def trace_changes(
    sightings: Sequence[Outlined], windows: Sequence[Box], grid: Grid, visibility: Visibility, smooth: bool
) -> list[Polygon]:
    """No two of the polygons overlap. `windows` are those of all the tiles that answered."""
    tiles = shapely.STRtree([shapely.box(*window) for window in windows])
    groups = [_ranked(group) for group in _group(sightings, grid)]
    groups = [group for group in groups if _support(group, windows, tiles) >= LEAST_SUPPORT]
    groups.sort(key=lambda group: -max(one.change.score for one in group))
    bounds = [shapely.total_bounds([one.geometry for one in group]) for group in groups]
    places = shapely.STRtree([shapely.box(*box) for box in bounds])

    pieces, clouded = defaultdict[int, list[shapely.Polygon]](list), np.zeros(len(groups) + 1)
    for block in grid.blocks():
        if not (near := np.sort(places.query(shapely.box(*block)))).size:
            continue
        labels, claims = np.zeros(shape_of(block), np.int32), np.zeros(shape_of(block), np.float32)
        for index in near:
            part = clip(bounds[index], block)
            votes, where = _blend(groups[index], part), slices(part, block)
            wins = votes > claims[where]
            labels[where][wins], claims[where][wins] = index + 1, votes[wins]
        states = visibility.of(block)
        clouded += np.bincount(labels[states == CLOUDED], minlength=len(clouded))
        for polygon, label in trace(np.where(states == SEEN, labels, 0), block):
            pieces[label].append(polygon)

    whole = {label: polygons_of(parts) for label, parts in sorted(pieces.items())}
    # What lies mostly under a cloud is the cloud's own fringe.
    whole = {label: geometry for label, geometry in whole.items() if geometry.area > clouded[label]}
    geometries = _as_coverage([_without_slivers(one) if smooth else one for one in whole.values()])
    if smooth and len(geometries):
        geometries = shapely.coverage_simplify(geometries, SMOOTHING)
    return [_polygon(groups[label - 1], geometry) for label, geometry in zip(whole, geometries, strict=True)]


def _polygon(group: list[Outlined], geometry: shapely.MultiPolygon) -> Polygon:
    score = max(one.change.score for one in group)
    return Polygon(group[0].change.model_copy(update={"score": score}), geometry, group)


def _group(sightings: Sequence[Outlined], grid: Grid) -> list[list[Outlined]]:
    groups, matches = Groups(sightings), list(_matches(sightings))
    alike = [match for match in matches if _alike(sightings[match[1]], sightings[match[2]])]

    def are_pieces(first: list[int], second: list[int]) -> bool:
        """Whether it was a tile's edge that parted them, as it does the arms of a bay."""
        return all(_is_cut(sightings[at], grid) for at in groups.told_apart(first, second))

    groups.join(alike)
    groups.join(alike, anyway=are_pieces)
    groups.join(matches)  # unlike ones come last, or one tile that misnames a district would join everything in it
    return _parted(sightings, groups, alike, grid)


def _parted(sightings: Sequence[Outlined], groups: Groups, alike: Sequence[Match], grid: Grid) -> list[list[Outlined]]:
    """Where one tile drew two buildings as one, and another saw each whole, each gets its part of that outline."""
    own, gained = list(sightings), defaultdict[int, list[Outlined]](list)
    for _, *pair in alike:
        for both, single in (pair, pair[::-1]):
            home, other = groups.of[both], groups.of[single]
            neighbour = sightings[single]
            is_swallowed = home is not other and all(sightings[at].tile != own[both].tile for at in other)
            if is_swallowed and neighbour.change.category == "building" and not _is_cut(neighbour, grid):
                reach = neighbour.geometry.buffer(SLIVER, join_style="mitre")
                rest, part = (
                    polygons_of([one]) for one in (own[both].geometry - reach, own[both].geometry & neighbour.geometry)
                )
                if not (rest.is_empty or part.is_empty):
                    gained[other[0]].append(replace(own[both], geometry=part, is_shared=True))
                    own[both] = replace(own[both], geometry=rest)
    return [[own[at] for at in group] + gained[group[0]] for group in groups]


def _matches(sightings: Sequence[Outlined]) -> Iterator[Match]:
    """Outlineds of two tiles that may be one change, with how well they agree on the ground that both tiles see."""
    geometries = np.array([one.geometry for one in sightings], object)
    for first, second in shapely.STRtree(geometries).query(geometries, "intersects").T.tolist():
        one, other = sightings[first], sightings[second]
        if first < second and one.tile != other.tile:
            shared = shapely.box(*clip(one.window, other.window))
            both, areas = (one.geometry & other.geometry).area, [(each.geometry & shared).area for each in (one, other)]
            overlap = both / max(sum(areas) - both, 1e-9)
            if overlap >= SAME_SHAPE or (_alike(one, other) and both > SAME_CHANGE * min(areas)):
                yield overlap, first, second


def _alike(first: Outlined, second: Outlined) -> bool:
    return first.kind == second.kind


def _is_cut(sighting: Outlined, grid: Grid) -> bool:
    window = np.array(sighting.window)
    gaps, is_inner = np.abs(sighting.geometry.bounds - window), window != np.array(grid.box)
    return bool((is_inner & (gaps <= np.ptp(window[::2]) / 64)).any())


def _weights(window: Box, xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """How far inside a tile each place lies: the model is surest where it sees all around."""
    x0, y0, x1, y1 = window
    return np.minimum(xs - x0, x1 - xs).clip(0) * np.minimum(ys - y0, y1 - ys).clip(0) / (x1 - x0) ** 2


def _ranked(group: Sequence[Outlined]) -> list[Outlined]:
    """The tiles vote on the kind of change, each with as much as it saw of it."""
    votes = defaultdict[object, float](float)
    for one in group:
        votes[one.kind] += _view(one)
    return sorted(
        group, key=lambda one: (not one.is_shared, votes[one.kind], _view(one), one.change.score), reverse=True
    )


def _view(sighting: Outlined) -> float:
    centre = sighting.geometry.centroid
    weight = _weights(sighting.window, np.array(centre.x), np.array(centre.y))
    return float(sighting.geometry.area * np.sqrt(weight))


def _support(group: Sequence[Outlined], windows: Sequence[Box], tiles: shapely.STRtree) -> float:
    """Low for what one tile saw at its very edge, and another had in plain view and did not see."""
    agreeing, shares = {one.window for one in group}, []
    for one in group:
        centre = one.geometry.centroid
        weights = {
            windows[at]: float(_weights(windows[at], np.array(centre.x), np.array(centre.y)))
            for at in tiles.query(centre)
        }
        shares.append(sum(weights[window] for window in agreeing & weights.keys()) / max(sum(weights.values()), 1e-9))
    return max(shares)


def _blend(group: Sequence[Outlined], part: Box) -> np.ndarray:
    """The weight of the tiles that have a pixel in this change; 0 if most of those that saw the change do not."""
    votes, total = np.zeros((2, *shape_of(part)), np.float32)
    by_window = defaultdict[Box, list[tuple[shapely.Geometry, int]]](list)
    for one in group:
        by_window[one.window].append((one.geometry, 1))
    for window, shapes in by_window.items():
        if all(shape_of(shown := clip(window, part))):
            xs, ys = centres(shown, shape_of(shown))
            weights = _weights(window, xs[None], ys[:, None]).astype(np.float32)
            votes[slices(shown, part)] += weights * burn(shapes, shown)
            total[slices(shown, part)] += weights
    return votes * (votes >= total / 2)


def _without_slivers(geometry: shapely.MultiPolygon) -> shapely.MultiPolygon:
    parts = shapely.get_parts(geometry)
    if len(parts) > 1:
        is_solid = ~shapely.is_empty(shapely.buffer(parts, -SLIVER, join_style="mitre"))
        parts = parts[is_solid] if is_solid.any() else parts
    return shapely.MultiPolygon(list(parts))


def _as_coverage(geometries: Sequence[shapely.MultiPolygon]) -> np.ndarray:
    """Neighbours get each other's corners, so that a shared edge stays shared when it is smoothed or reprojected."""
    found = np.array(geometries, object)
    noded = found.copy()
    for first, second in shapely.STRtree(found).query(found, "intersects").T.tolist():
        if first != second:
            noded[first] = shapely.snap(noded[first], found[second], 1e-6)
    return noded
