"""The last stage. All of the ensemble's outputs come from it, since Triton can deadlock on a subset otherwise."""

import math
from abc import abstractmethod

import numpy as np

from tabcap.results import Attention, Change, ModelRef, Notice, Result
from tabcap.tensors import Signature, TensorRow, Tensors, TensorSpec, each_row, tensor, texts
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.aligning import Finding, Lineup
from tabcap_serving.stages.base import Stage
from tabcap_serving.stages.boxes import patch_box, strongest_region

ASPECT_TOLERANCE = 0.03
DECIMALS = 6


class ResultStage(Stage):
    """What every family's result shares. A subclass says how a row gives its score and its changes."""

    @classmethod
    def signature(cls, model: ServedModel) -> Signature:
        inputs = {
            "sentence": tensor("BYTES", 1),
            "confidence": tensor("FP32", 1),
            "maps": tensor("FP32", -1, model.spec.tokens),
            "sizes": tensor("INT64", 2, 2),
        }
        if similarity := model.graphs["pair_encoder"].outputs.get("similarity"):
            inputs["similarity"] = similarity
        if model.aligning:
            inputs |= {"lineup": tensor("BYTES", 1), "on_land": tensor("INT64", 1)}
        return Signature(
            inputs=inputs | cls.more_inputs(model),
            outputs={
                "caption": tensor("BYTES", 1),
                "attention": tensor("FP32", 2, model.spec.tokens),
                "score": tensor("FP32", 1),
                "result": tensor("BYTES", 1),
            },
        )

    @classmethod
    def more_inputs(cls, model: ServedModel) -> dict[str, TensorSpec]:
        return {}

    @abstractmethod
    def score(self, row: TensorRow) -> float: ...

    @abstractmethod
    def changes(self, row: TensorRow, size: tuple[int, int], score: float) -> list[Change]:
        """Strongest first; asked only of a pair that has changed."""

    def __call__(self, batch: Tensors) -> Tensors:
        results = [self._result(row) for row in each_row(batch)]
        return {
            "caption": batch["sentence"],
            "attention": batch["maps"],
            "score": np.array([[result.score] for result in results], np.float32),
            "result": texts([result.model_dump_json() for result in results], 1),
        }

    def _result(self, row: TensorRow) -> Result:
        score = round(self.score(row), DECIMALS)
        changed = score >= self.spec.threshold
        width, height = row["sizes"][1].tolist()
        grids = row["maps"][:, 1:].reshape(2, self.spec.grid, self.spec.grid)
        before, after = grids.astype(np.float64).round(DECIMALS).tolist()
        lineup = Lineup.model_validate_json(row["lineup"][0]) if "lineup" in row else Lineup()
        return Result(
            changed=changed,
            score=score,
            caption=row["sentence"][0].decode(),
            confidence=round(float(row["confidence"][0]), DECIMALS),
            changes=self.changes(row, (width, height), score) if changed else [],
            attention=Attention(before=before, after=after),
            size=(width, height),
            alignment=lineup.alignment,
            warnings=self._warnings(row, lineup.finding),
            model=ModelRef(name=self.spec.name, version=self.model.version),
        )

    def _warnings(self, row: TensorRow, finding: Finding) -> list[Notice]:
        warnings = []
        least = self.spec.min_similarity
        if least is not None and "similarity" in row and row["similarity"][0] < least:
            message = "the images may show different scenes, or be unlike the training data; do not rely on the caption"
            warnings.append(Notice(code="unfamiliar_pair", message=message))
        if self._is_out_of_line(row, finding):
            message = "the views differ and could not be aligned, so changes may be missed or invented"
            warnings.append(Notice(code="not_aligned", message=message))
        (w0, h0), (w1, h1) = row["sizes"].tolist()
        if finding is not Finding.MOVED and not math.isclose(w0 / h0, w1 / h1, rel_tol=ASPECT_TOLERANCE):
            message = f"the images differ in shape ({w0}×{h0} and {w1}×{h1}), so they may not line up; crop them alike"
            warnings.append(Notice(code="aspect_mismatch", message=message))
        return warnings

    def _is_out_of_line(self, row: TensorRow, finding: Finding) -> bool:
        if self.model.aligning is None or finding in (Finding.IN_LINE, Finding.MOVED):
            return False
        need_not_match = finding is Finding.RELIT or row["on_land"][0]
        return not need_not_match or bool(row["similarity"][0] < self.model.aligning.unrelated)


class BottleneckResult(ResultStage):
    """The score is the attention that lies on patches, and the one change is where most of it lies."""

    def score(self, row: TensorRow) -> float:
        return float(self.spec.score(row["maps"][:, 1:].sum(axis=1).max()))

    def changes(self, row: TensorRow, size: tuple[int, int], score: float) -> list[Change]:
        return [patch_change(row["sentence"][0].decode(), strongest_region(row["maps"], self.spec.grid), size, score)]


def patch_change(caption: str, patches: np.ndarray, size: tuple[int, int], score: float) -> Change:
    """The change whose region is `patches` [2, grid, grid]."""
    box = patch_box(patches.any(axis=0), size)
    assert box is not None
    return Change(
        caption=caption,
        box=box,
        score=round(score, DECIMALS),
        before_box=patch_box(patches[0], size),
        after_box=patch_box(patches[1], size),
    )
