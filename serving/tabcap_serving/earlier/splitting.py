"""Splitting a pair's attention into one region for each change."""

from dataclasses import dataclass

import cv2
import numpy as np

from tabcap.spec import ModelSpec
from tabcap_serving.earlier.instances import split_instances
from tabcap_serving.stages.boxes import box_share

# Among several changes, two look-alikes far apart are as likely to be two objects as one that moved.
CROWDED_MOVE_AREA = 0.2


@dataclass(frozen=True)
class _Blob:
    side: int
    weights: np.ndarray  # [grid, grid], zero outside the blob

    def appearance(self, features: np.ndarray) -> np.ndarray:
        mean = self.weights.ravel() @ features[self.side]
        return mean / max(float(np.linalg.norm(mean)), 1e-12)


_Region = tuple[_Blob, ...]  # one blob, or for a move one on each side


def split_regions(
    attention: np.ndarray, appearance: np.ndarray | None, centres: np.ndarray | None, spec: ModelSpec
) -> tuple[np.ndarray, np.ndarray]:
    """One pair's maps [2, N] → overrides [K, 2, N] and their scores [K], strongest first.

    K is `spec.regions.limit`. A side without a part rests on CLS; unused rows do on both sides, and score 0.
    `appearance` [2, patches, ·] tells a move from a departure and an arrival; without it, only overlap does.
    `centres` [2, patches, 2] separate objects that touch.
    """
    assert spec.regions is not None
    maps = attention[:, 1:].reshape(2, spec.grid, spec.grid)
    scores = spec.score(maps.sum(axis=(1, 2)))
    blobs = [_blobs(side, attention[side], centres, spec) if scores[side] >= spec.threshold else [] for side in (0, 1)]
    regions = _merge_down(_join_moves(blobs[0], blobs[1], appearance, spec), spec.regions.limit)

    overrides = np.zeros((spec.regions.limit, 2, spec.tokens), np.float32)
    overrides[..., 0] = 1
    strengths = np.zeros(spec.regions.limit, np.float32)
    for index, region in enumerate(regions):
        for blob in region:
            overrides[index, blob.side] = np.append(0, blob.weights / blob.weights.sum())
        # The score that the pair would have with only this region visible.
        alone = [blob.weights.sum() / (blob.weights.sum() + attention[blob.side, 0]) for blob in region]
        strengths[index] = max(float(spec.score(np.max(alone))), 1e-4)
    order = np.argsort(-strengths, kind="stable")
    return overrides[order], strengths[order]


def _blobs(side: int, attention: np.ndarray, centres: np.ndarray | None, spec: ModelSpec) -> list[_Blob]:
    """Patches are measured against CLS, which does not thin out as changes are added, unlike a share of the sum."""
    assert spec.regions is not None
    values = attention[1:].reshape(spec.grid, spec.grid)
    level = np.clip(spec.regions.odds * attention[0], spec.regions.floor * values.max(), values.max() / 2)
    count, labels = cv2.connectedComponents((values >= level).astype(np.uint8), connectivity=4)
    groups = sorted((np.where(labels == label, values, 0) for label in range(1, count)), key=np.sum, reverse=True)
    # The strongest stands for a map that is over the threshold; any other must be so by itself.
    kept = groups[:1] + [weights for weights in groups[1:] if weights.sum() > attention[0]]
    return [
        _Blob(side, piece)
        for weights in kept
        for piece in split_instances(weights, None if centres is None else centres[side])
    ]


def _merge_down(regions: list[_Region], limit: int) -> list[_Region]:
    """Past the limit, a weak region joins its nearest neighbour, so that no changed patch is lost.

    It is the weakest that has a neighbour with its event, if any has: an arrival and a departure would make a move.
    """
    regions = sorted(regions, key=lambda region: -max(blob.weights.sum() for blob in region))
    while len(regions) > limit:
        sides = [{blob.side for blob in region} for region in regions]
        weak = max((index for index, own in enumerate(sides) if sides.count(own) > 1), default=len(regions) - 1)
        weakest, own = regions.pop(weak), sides.pop(weak)
        alike = [index for index, other in enumerate(sides) if other == own] or range(len(regions))
        merged = {index: _union(regions[index] + weakest) for index in alike}
        nearest = min(merged, key=lambda index: box_share(np.sum([blob.weights for blob in merged[index]], axis=0)))
        regions[nearest] = merged[nearest]
    return regions


def _union(blobs: _Region) -> _Region:
    sides = sorted({blob.side for blob in blobs})
    return tuple(_Blob(side, np.sum([blob.weights for blob in blobs if blob.side == side], axis=0)) for side in sides)


def _join_moves(gone: list[_Blob], come: list[_Blob], appearance: np.ndarray | None, spec: ModelSpec) -> list[_Region]:
    """Match blobs across the two maps, the most alike first."""
    assert spec.regions is not None
    candidates = []
    for i, first in enumerate(gone):
        for j, second in enumerate(come):
            if appearance is None:
                likeness = float((first.weights * second.weights).any())
            else:
                likeness = float(first.appearance(appearance) @ second.appearance(appearance))
            area = box_share(first.weights + second.weights)
            plausible = (
                len(gone) == len(come) == 1 or area <= CROWDED_MOVE_AREA or (first.weights * second.weights).any()
            )
            if plausible and likeness >= spec.regions.same_object:
                candidates.append((likeness, i, j))
    partners: dict[int, int] = {}
    for _, i, j in sorted(candidates, reverse=True):
        if i not in partners and j not in partners.values():
            partners[i] = j
    regions = [(blob, come[partners[i]]) if i in partners else (blob,) for i, blob in enumerate(gone)]
    return [*regions, *((blob,) for j, blob in enumerate(come) if j not in partners.values())]
