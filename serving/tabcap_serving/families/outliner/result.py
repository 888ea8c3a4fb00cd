"""Each named region as a change, with its outline in the after image's pixels."""

import math

import numpy as np
from contourpy import FillType, contour_generator

from tabcap.results import Box, Change, Outline
from tabcap.tensors import TensorRow, TensorSpec, tensor
from tabcap_serving.families.outliner.naming import NAMES
from tabcap_serving.families.outliner.regions import region_tensors
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.boxes import patch_box
from tabcap_serving.stages.result import DECIMALS, BottleneckResult

LEVEL = 0.51  # just over a half, so that the outlines of neighbours do not even touch


class OutlinedResult(BottleneckResult):
    @classmethod
    def more_inputs(cls, model: ServedModel) -> dict[str, TensorSpec]:
        regions = region_tensors(model.spec)
        sentences = tensor("BYTES", *regions["region_scores"].shape)
        return regions | {"region_names": tensor("BYTES", 1), "region_sentences": sentences}

    def score(self, row: TensorRow) -> float:
        """Under the threshold if all that drew the attention is nothing."""
        score, names = super().score(row), NAMES.validate_json(row["region_names"][0])
        if names and all(one.is_nothing for one in names):
            return self.spec.threshold * (1 - min(one.nothing for one in names))
        return score

    def changes(self, row: TensorRow, size: tuple[int, int], score: float) -> list[Change]:
        changes = []
        for index, names in enumerate(NAMES.validate_json(row["region_names"][0])):
            if names.is_nothing:
                continue
            before, after = row["region_cells"] == index + 1
            outline, area = trace(before | after, size)
            box: Box | None = patch_box(before | after, size)
            assert box is not None
            changes.append(
                Change(
                    caption=row["region_sentences"][index].decode(),
                    box=box,
                    score=round(float(row["region_scores"][index]), DECIMALS),
                    before_box=patch_box(before, size),
                    after_box=patch_box(after, size),
                    outline=outline,
                    area=area,
                    **names.model_dump(exclude={"nothing"}),
                )
            )
        return changes


def trace(cells: np.ndarray, size: tuple[int, int]) -> tuple[Outline, float]:
    """The outline of the true cells of a grid over an image of this width and height, and the area inside it."""
    scale = np.array(size) / cells.shape[::-1]
    decimals = max(0, math.ceil(-math.log10(0.01 * scale.min())))
    x0, y0, x1, y1 = patch_box(cells, (cells.shape[1], cells.shape[0])) or (0, 0, 1, 1)
    contours = contour_generator(z=np.pad(cells[y0:y1, x0:x1], 1).astype(float), fill_type=FillType.OuterOffset)
    outline, area = [], 0.0
    for points, offsets in zip(*contours.filled(LEVEL, 2), strict=True):
        rings = [
            ((_corners(ring) + np.array([x0, y0]) - 0.5) * scale).round(decimals)
            for ring in np.split(points, offsets[1:-1])
        ]
        area += abs(sum(float(ring[:-1, 0] @ ring[1:, 1] - ring[1:, 0] @ ring[:-1, 1]) for ring in rings)) / 2
        outline.append([[(x, y) for x, y in ring.tolist()] for ring in rings])
    return outline, round(area, 1)


def _corners(ring: np.ndarray) -> np.ndarray:
    """A closed ring without the points at which it runs straight on."""
    leaving = np.diff(ring, axis=0)
    arriving = np.roll(leaving, 1, axis=0)
    corners = ring[:-1][np.abs(arriving[:, 0] * leaving[:, 1] - arriving[:, 1] * leaving[:, 0]) > 1e-9]
    return np.concatenate([corners, corners[:1]])
