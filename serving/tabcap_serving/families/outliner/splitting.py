"""One region for each change. The masks draw the instances, and the attention decides which of them are told of."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from tabcap.spec import ModelSpec, OutlinerSpec, Regions
from tabcap.spec.rules import SplittingRules
from tabcap_serving.families.outliner.instances import on_cells, on_patches
from tabcap_serving.stages.boxes import box_share, strongest_region


def sizes_of(spec: ModelSpec) -> OutlinerSpec:
    assert isinstance(spec.architecture, OutlinerSpec)
    return spec.architecture


@dataclass(frozen=True)
class Region:
    cells: np.ndarray  # [2, side, side], of the before and the after image
    score: float = 0
    mass: float = 0  # of the attention; it ranks regions whose scores are alike
    forced: bool = False

    @property
    def either(self) -> np.ndarray:
        return self.cells[0] | self.cells[1]

    def joined(self, other: "Region") -> "Region":
        return Region(
            self.cells | other.cells, max(self.score, other.score), self.mass + other.mass, self.forced or other.forced
        )


def attended_regions(
    instances: list[Region], logits: np.ndarray, maps: np.ndarray, forced: np.ndarray, land: bool, spec: ModelSpec
) -> list[Region]:
    """Those that the maps [2, N] let through. `logits` [2, side, side] draw a change that no instance accounts for."""
    rules = sizes_of(spec).splitting
    covers = np.array([[on_patches(cells, spec.grid) for cells in one.cells] for one in instances]).reshape(
        -1, 2, spec.grid**2
    )
    masses = (covers / np.maximum(covers.sum(axis=0), 1e-9) * maps[:, 1:]).sum(axis=-1)
    # The score that the pair would have with only this instance visible.
    scores = spec.score(masses / np.maximum(masses + maps[:, 0], 1e-30)) * ~forced
    whole = spec.score(maps[:, 1:].sum(axis=1))
    open_sides = np.flatnonzero(whole >= spec.threshold)
    chosen: dict[int, Region] = {
        index: replace(instances[index], score=float(scores[index].max()), mass=float(masses[index].sum()))
        for index in np.flatnonzero((scores >= spec.threshold).any(axis=1)).tolist()
    }
    painted: list[Region] = []
    for side in open_sides[forced[open_sides]]:
        for patches in _painted_groups(maps[side, 1:], spec.grid, rules):
            found = Region(
                _cells_of(patches, side, land, logits.shape[-1]),
                float(whole[side]),
                float(maps[side, 1:][patches].sum()),
                True,
            )
            claimed = _claimed(covers.max(axis=1), patches, rules)
            chosen |= {
                index: replace(found, cells=instances[index].cells, mass=float(masses[index].sum()))
                for index in claimed
            }
            if not claimed:
                touching = [one for one in painted if (one.either & found.either).any()]
                painted = [one for one in painted if not (one.either & found.either).any()]
                for one in touching:
                    found = found.joined(one)
                painted.append(found)
    if chosen or painted or not len(open_sides):
        return [*chosen.values(), *painted]

    # The pair has changed as a whole, though no instance has by itself.
    if len(instances) and masses.max() >= rules.leading * maps[:, 1:].sum(axis=1).max():
        cells = instances[masses.max(axis=1).argmax()].cells
    else:
        peak = strongest_region(maps, spec.grid).reshape(2, -1)
        side = int(peak[1].any())
        cells = _cells_of(peak[side], side, land, logits.shape[-1])
        cells &= logits[side] >= np.median(logits[side][cells[side]])
    return [Region(cells, float(whole.max()), 1)]


def join_moves(regions: list[Region], appearance: np.ndarray, spec: ModelSpec) -> list[Region]:
    """A departure and an arrival are one change if they look alike, or stand in one place; the most alike first."""
    gone, come = ([one for one in regions if not one.cells[1 - side].any()] for side in (0, 1))
    looks = [
        [on_patches(one.either, spec.grid) @ appearance[side] for one in ones] for side, ones in enumerate((gone, come))
    ]
    rules, candidates = sizes_of(spec).splitting, []
    for i, first in enumerate(gone):
        for j, second in enumerate(come):
            likeness = looks[0][i] @ looks[1][j] / max(np.linalg.norm(looks[0][i]) * np.linalg.norm(looks[1][j]), 1e-12)
            both = first.either | second.either
            near = len(gone) == len(come) == 1 or box_share(both) <= rules.crowded_move
            overlap = np.count_nonzero(first.either & second.either) / np.count_nonzero(both)
            if overlap >= rules.replaced or ((near or overlap) and likeness >= (spec.regions or Regions()).same_object):
                candidates.append((likeness + overlap, i, j))
    partners: dict[int, int] = {}
    for _, i, j in sorted(candidates, reverse=True):
        if i not in partners and j not in partners.values():
            partners[i] = j
    return [
        *(one for one in regions if one.cells[0].any() and one.cells[1].any()),
        *(one.joined(come[partners[i]]) if i in partners else one for i, one in enumerate(gone)),
        *(one for j, one in enumerate(come) if j not in partners.values()),
    ]


def ranked(regions: list[Region], limit: int, rules: SplittingRules) -> list[Region]:
    """Strongest first, and none overlapping another: the later image lies on top.

    Past the limit, the weakest join their nearest.
    """
    regions = sorted(regions, key=lambda one: (-one.forced, -round(one.score, 2), -one.mass))
    if not regions:
        return []
    owners = np.full(regions[0].either.shape, -1)
    for side in (0, 1):
        for index, one in reversed(list(enumerate(regions))):
            owners[one.cells[side]] = index
    visible = [
        replace(one, cells=one.cells & (owners == index))
        for index, one in enumerate(regions)
        if np.count_nonzero(owners == index) >= rules.hidden * np.count_nonzero(one.either)
    ]
    kept = visible[:limit]
    centres = np.array([np.argwhere(one.either).mean(axis=0) for one in kept]) if visible[limit:] else None
    for extra in visible[limit:]:
        unlike = [(one.cells.any(axis=(1, 2)) != extra.cells.any(axis=(1, 2))).any() for one in kept]
        nearest = np.lexsort([np.linalg.norm(centres - np.argwhere(extra.either).mean(axis=0), axis=1), unlike])[0]
        kept[nearest] = kept[nearest].joined(extra)
    return kept


def _painted_groups(values: np.ndarray, grid: int, rules: SplittingRules) -> list[np.ndarray]:
    count, labels = cv2.connectedComponents(
        (values >= rules.painted * values.max()).reshape(grid, grid).astype(np.uint8)
    )
    return [labels.ravel() == label for label in range(1, count)]


def _claimed(covers: np.ndarray, patches: np.ndarray, rules: SplittingRules) -> list[int]:
    """The instances that painted patches mean: those mostly within them, or that they point into.

    None, if those fill so little of the patches that the caller must mean something else.
    """
    inside = covers[:, patches].sum(axis=1)
    meant = (inside >= rules.enclosed * covers.sum(axis=1)) | (inside >= rules.pointed_at * patches.sum())
    traced = covers[meant][:, patches].any(axis=0).all()  # however small, no other patch was painted
    filled = inside[meant].sum() >= rules.least_filled * patches.sum()
    return np.flatnonzero(meant).tolist() if traced or filled else []


def _cells_of(patches: np.ndarray, side: int, land: bool, cells: int) -> np.ndarray:
    return on_cells(patches, cells) & np.array([land or side == 0, land or side == 1])[:, None, None]
