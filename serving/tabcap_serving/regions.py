"""Splitting a pair's attention into one region for each change."""

from dataclasses import dataclass

import cv2
import numpy as np

from tabcap.results import Box
from tabcap.spec import ModelSpec
from tabcap_serving.parting import box_area, part

# Among several changes, two look-alikes far apart are as likely to be two objects as one that moved.
CROWDED_MOVE_AREA = 0.2


@dataclass(frozen=True)
class _Blob:
    side: int
    weights: np.ndarray  # [grid, grid], zero outside the blob

    def appearance(self, features: np.ndarray) -> np.ndarray:
        mean = self.weights.ravel() @ features[self.side]
        return mean / max(float(np.linalg.norm(mean)), 1e-12)


def split_regions(
    attention: np.ndarray, appearance: np.ndarray | None, centres: np.ndarray | None, spec: ModelSpec
) -> tuple[np.ndarray, np.ndarray]:
    """One pair's maps [2, N] → overrides [K, 2, N] and their scores [K], strongest first.

    K is `spec.regions.limit`. A side without a part rests on CLS; unused rows do on both sides, and score 0.
    `appearance` [2, patches, ·] tells a move from a departure and an arrival; without it, only overlap does.
    `centres` [2, patches, 2] part objects that touch.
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


def strongest_region(attention: np.ndarray, grid: int) -> np.ndarray:
    """For checkpoints without regions: the patches [2, grid, grid] around the strongest one of maps [2, N]."""
    maps = attention[:, 1:].reshape(2, grid, grid)
    side, row, column = np.unravel_index(maps.argmax(), maps.shape)
    _, labels = cv2.connectedComponents((maps[side] >= maps.max() / 2).astype(np.uint8))
    region = np.zeros(maps.shape, bool)
    region[side] = labels == labels[row, column]
    return region


def patch_box(patches: np.ndarray, size: tuple[int, int]) -> Box | None:
    """The box, in an image of this width and height, around the true cells of a grid."""
    rows, columns = np.nonzero(patches)
    if not len(rows):
        return None
    x, y = size[0] / patches.shape[1], size[1] / patches.shape[0]
    x0, y0 = min(round(columns.min() * x), size[0] - 1), min(round(rows.min() * y), size[1] - 1)
    return x0, y0, max(x0 + 1, round((columns.max() + 1) * x)), max(y0 + 1, round((rows.max() + 1) * y))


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
        _Blob(side, piece) for weights in kept for piece in part(weights, None if centres is None else centres[side])
    ]


def _merge_down(regions: list[tuple[_Blob, ...]], limit: int) -> list[tuple[_Blob, ...]]:
    """Past the limit, the weakest region joins its nearest neighbour on the same side, so that no change is lost."""
    regions = sorted(regions, key=lambda region: -max(blob.weights.sum() for blob in region))
    while len(regions) > limit:
        weakest = regions.pop()
        sides = [blob.side for blob in weakest]
        merged = {
            index: tuple(_Blob(a.side, a.weights + b.weights) for a, b in zip(region, weakest, strict=True))
            for index, region in enumerate(regions)
            if [blob.side for blob in region] == sides
        }
        if merged:
            nearest = min(merged, key=lambda index: box_area(np.sum([blob.weights for blob in merged[index]], axis=0)))
            regions[nearest] = merged[nearest]
    return regions


def _join_moves(
    gone: list[_Blob], come: list[_Blob], appearance: np.ndarray | None, spec: ModelSpec
) -> list[tuple[_Blob, ...]]:
    """Match blobs across the two maps, the most alike first."""
    assert spec.regions is not None
    candidates = []
    for i, first in enumerate(gone):
        for j, second in enumerate(come):
            if appearance is None:
                likeness = float((first.weights * second.weights).any())
            else:
                likeness = float(first.appearance(appearance) @ second.appearance(appearance))
            area = box_area(first.weights + second.weights)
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
