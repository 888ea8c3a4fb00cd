"""On land the masks say where something changed, and each date's footprints say which things those are."""

import cv2
import numpy as np

from tabcap.spec.rules import SplittingRules
from tabcap_serving.families.outliner.instances import each_instance, number_instances


def cut_by_footprints(
    instances: list[np.ndarray], logits: np.ndarray, footprints: np.ndarray, built: np.ndarray, rules: SplittingRules
) -> list[np.ndarray]:
    """The cells of each change: whole things that came or went, and what is left of the masks' own instances.

    `logits` are the masks', `footprints` [2, kinds + 1, side, side] those of both dates, and `built` the comparison's
    chance of one of their kinds. A built instance gives way to the things in it, unless they leave most of
    it unexplained, as they do where a pixel is too coarse to show a house.
    """
    covered = (footprints[:, :-1] > rules.footprint).any(axis=1)
    kept_whole, rest = np.zeros(built.shape, bool), []
    for cells in instances:
        if built[cells].mean() < 0.5:
            rest.append(cells)
        elif covered.any(axis=0)[cells].mean() < rules.explained:
            kept_whole |= cells
            rest.append(cells)
        else:
            rest += _thick_parts(cells & ~covered.any(axis=0), rules)

    chances, taken, things = (1 + np.tanh(logits / 2)) / 2, np.zeros(built.shape, bool), []
    for date in (1, 0):  # what was rebuilt is told of once, by its new outline
        for cells in _things(footprints[date], rules):
            stood = covered[1 - date][cells].mean()
            needed = rules.came + (rules.rebuilt - rules.came) * stood
            if chances[cells].mean() < needed or (kept_whole | taken)[cells].mean() > rules.hidden:
                continue
            # A new pond can look like a roof, and a house that a flood surrounds has not changed.
            if built[cells].mean() >= (rules.least_built if stood < 0.5 else 0.5):
                things.append(cells & ~taken)
                taken |= cells
    return things + _outside(rest, taken, rules)


def _things(footprints: np.ndarray, rules: SplittingRules) -> list[np.ndarray]:
    kinds, cores = footprints[:-1], footprints[-1]
    present = kinds.max(axis=0) > rules.footprint
    return each_instance(number_instances(present, cores < rules.core, kinds.argmax(axis=0), rules.smallest))


def _thick_parts(cells: np.ndarray, rules: SplittingRules) -> list[np.ndarray]:
    """What is too wide to be a gap between houses, such as a street or the rest of a large roof."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (rules.widest_gap + 1,) * 2)
    thick = cv2.morphologyEx(cells.astype(np.uint8), cv2.MORPH_OPEN, disc, borderValue=(0,))
    return each_instance(cv2.connectedComponents(thick, connectivity=4)[1])


def _outside(instances: list[np.ndarray], things: np.ndarray, rules: SplittingRules) -> list[np.ndarray]:
    """Each instance without the things. One that is little more than their rim is dropped."""
    near = cv2.dilate(things.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0
    return [cells & ~things for cells in instances if 1 - near[cells].mean() >= rules.hidden]
