"""Splitting one connected group of patches into the objects that it holds.

A group is its attention [grid, grid], zero outside it. `centres` [patches, 2], where the model gives them, say where
each patch puts the centre of its own object, as shares of the image.
"""

import numpy as np

from tabcap_serving.stages.boxes import box_share

NEAR = 0.6  # in patches: centres this close are the same; under 1, since an unchanged patch names itself
APART = 0.6  # two objects' centres lie a patch and this share of the group's breadth apart
LEAST, SHARE = 1.5, 0.3  # an object has this many times the strongest patch, and this share of the largest object
AGREED = 0.5  # a group is one object if its centres spread no more than this share of what its patches do
# Any other group is cut if its box is over HUGE and less than SOLID of it is filled, or over LARGE with half that.
LARGE, HUGE, SOLID = 0.25, 0.5, 0.9


def split_instances(group: np.ndarray, centres: np.ndarray | None) -> list[np.ndarray]:
    if centres is None:
        return _cut_sprawl(group)
    centres = centres * len(group)
    objects = _separate(group, centres)
    return [
        piece for weights in objects for piece in ([weights] if _is_one(weights, centres) else _cut_sprawl(weights))
    ]


def _separate(weights: np.ndarray, centres: np.ndarray) -> list[np.ndarray]:
    """Each centre that enough of the patches name, well away from the others, is an object."""
    patches = np.flatnonzero(weights)
    votes = weights.flat[patches] / weights.max()
    distances = np.linalg.norm(centres[patches, None] - centres[patches], axis=-1)
    support, apart = (distances < NEAR) @ votes, 1 + APART * np.sqrt(votes.sum())
    first, *others = np.argsort(-support, kind="stable")
    seeds = [first]
    for index in others:
        if support[index] >= max(LEAST, SHARE * support[first]) and distances[index, seeds].min() >= apart:
            seeds.append(index)
    owners = np.full(weights.shape, -1)
    owners.flat[patches] = distances[:, seeds].argmin(axis=1)
    return [weights * (owners == owner) for owner in range(len(seeds))]


def _is_one(weights: np.ndarray, centres: np.ndarray) -> bool:
    named, places = centres[np.flatnonzero(weights)], np.argwhere(weights)
    return bool(named.var(axis=0).sum() <= AGREED**2 * places.var(axis=0).sum())


def _cut_sprawl(weights: np.ndarray) -> list[np.ndarray]:
    """A street of new houses joins into one group whose box says nothing of where: cut it where it is thinnest."""
    area = box_share(weights)
    if area <= LARGE or np.count_nonzero(weights) / weights.size >= (SOLID if area > HUGE else SOLID / 2) * area:
        return [weights]
    axis = int(np.argmax(np.ptp(np.nonzero(weights), axis=1)))
    profile = weights.sum(axis=1 - axis)
    first, last = np.flatnonzero(profile)[[0, -1]]
    lines = np.arange(first + 1 + (last - first) // 4, last + 1 - (last - first) // 4)
    line = lines[np.argmin(profile[lines] + profile[lines - 1])]
    near = np.indices(weights.shape)[axis] < line
    return [*_cut_sprawl(weights * near), *_cut_sprawl(weights * ~near)]
