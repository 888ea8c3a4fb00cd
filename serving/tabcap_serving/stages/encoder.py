"""The encoder's two graphs, and the bottleneck. An image or a pair that was seen lately is not encoded again."""

from pathlib import Path

import numpy as np

from tabcap.tensors import Signature, Tensors, chunks, join, row_count
from tabcap_serving.options import Options
from tabcap_serving.repository import ServedModel
from tabcap_serving.stages.base import GraphStage, Stage
from tabcap_serving.stages.cache import Cache, content_key


class Encoder(Stage):
    graphs = ("image_encoder", "pair_encoder")

    def __init__(self, folder: Path, model: ServedModel, options: Options) -> None:
        super().__init__(folder, model, options)
        self.caches |= {"image": Cache(options.cache_mb * 4 / 8), "pair": Cache(options.cache_mb * 3 / 8)}
        self._cpu_pairs = max(2, options.cores)
        """Enough to keep each core busy. A whole batch's features, with their copies, would take over 100 MB more."""

    @classmethod
    def signature(cls, model: ServedModel) -> Signature:
        pixels = model.graphs["image_encoder"].inputs["pixels"]
        return Signature(
            inputs={"before_image": pixels, "after_image": pixels}, outputs=model.graphs["pair_encoder"].outputs
        )

    def __call__(self, batch: Tensors) -> Tensors:
        together = self._cpu_pairs if self.sessions["image_encoder"].device == "cpu" else row_count(batch)
        return join([self._encode(part) for part in chunks(batch, together)])

    def _encode(self, batch: Tensors) -> Tensors:
        pairs = list(zip(batch["before_image"], batch["after_image"], strict=True))
        keys = [(content_key(before), content_key(after)) for before, after in pairs]

        def encode_pairs(new: list[int]) -> Tensors:
            images = [image for row in new for image in pairs[row]]
            features = self.caches["image"].fetch(
                [key for row in new for key in keys[row]],
                lambda unseen: self.sessions["image_encoder"].run({"pixels": np.stack([images[i] for i in unseen])}),
            )["features"]
            return self.sessions["pair_encoder"].run(
                {"before_features": features[0::2], "after_features": features[1::2]}
            )

        return self.caches["pair"].fetch([before + after for before, after in keys], encode_pairs)


class ImageEncoder(GraphStage):
    graphs = ("image_encoder",)


class PairEncoder(GraphStage):
    graphs = ("pair_encoder",)


class Bottleneck(GraphStage):
    """The pair's tokens and any edits in; the maps used, and the vectors read through them, out."""

    graphs = ("bottleneck",)
