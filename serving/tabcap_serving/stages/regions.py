"""Turns a pair's attention into one override for each change, for the bottleneck's second pass."""

import numpy as np

from tabcap_serving.regions import split_regions
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.base import Stage
from tabcap_serving.tensors import Signature, Tensors, tensor


class Regions(Stage):
    @classmethod
    def signature(cls, model: ServedModel) -> Signature:
        assert model.spec.regions is not None
        limit, tokens = model.spec.regions.limit, model.spec.tokens
        inputs = {"maps": tensor("FP32", -1, tokens)}
        if appearance := model.graphs["pair_encoder"].outputs.get("appearance"):
            inputs["appearance"] = appearance
        return Signature(
            inputs=inputs,
            outputs={
                "region_maps": tensor("FP32", 2 * limit, tokens),
                "region_weights": tensor("FP32", 2 * limit),
                "region_scores": tensor("FP32", limit),
            },
        )

    def __call__(self, batch: Tensors) -> Tensors:
        appearances = batch.get("appearance", [None] * len(batch["maps"]))
        split = [split_regions(maps, looks, self.spec) for maps, looks in zip(batch["maps"], appearances, strict=True)]
        maps = np.stack([overrides.reshape(-1, self.spec.tokens) for overrides, _ in split])
        return {
            "region_maps": maps,
            "region_weights": np.ones(maps.shape[:2], np.float32),
            "region_scores": np.stack([scores for _, scores in split]),
        }
