"""Turns a pair's attention into one override for each change, for the bottleneck's second pass."""

import numpy as np

from tabcap_serving.regions import split_regions
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.base import Stage
from tabcap_serving.tensors import Signature, Tensors, tensor

HINTS = ("appearance", "centres")  # only the compact model gives them


class Regions(Stage):
    @classmethod
    def signature(cls, model: ServedModel) -> Signature:
        assert model.spec.regions is not None
        limit, tokens = model.spec.regions.limit, model.spec.tokens
        encoded = model.graphs["pair_encoder"].outputs
        return Signature(
            inputs={"maps": tensor("FP32", -1, tokens)} | {name: encoded[name] for name in HINTS if name in encoded},
            outputs={
                "region_maps": tensor("FP32", 2 * limit, tokens),
                "region_weights": tensor("FP32", 2 * limit),
                "region_scores": tensor("FP32", limit),
            },
        )

    def __call__(self, batch: Tensors) -> Tensors:
        looks, centres = (batch.get(name, [None] * len(batch["maps"])) for name in HINTS)
        split = [split_regions(maps, looks[row], centres[row], self.spec) for row, maps in enumerate(batch["maps"])]
        maps = np.stack([overrides.reshape(-1, self.spec.tokens) for overrides, _ in split])
        return {
            "region_maps": maps,
            "region_weights": np.ones(maps.shape[:2], np.float32),
            "region_scores": np.stack([scores for _, scores in split]),
        }
