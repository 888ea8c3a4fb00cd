"""Outputs of the authors' TAB4IDC (anguyen8/TAB, revision c61f272) in float32, and the rule for its random weights."""

import json
import zlib
from pathlib import Path

import numpy as np
import torch

FOLDER = Path(__file__).parent / "training" / "oracle"
COPIES = {
    "decoder.embeddings.word_embeddings.weight": "clip.token_embedding.weight",
    "decoder.classifier.cls.predictions.decoder.weight": "clip.token_embedding.weight",
    "decoder.embeddings.position_embeddings.weight": "clip.positional_embedding",
}
TEXT_TOWER = ("clip.transformer.", "clip.ln_final.", "clip.text_projection", "clip.logit_scale")


def noise(seed, name, shape):
    return np.random.default_rng([seed, zlib.crc32(name.encode())]).standard_normal(shape, dtype=np.float32)


class Oracle:
    def __init__(self, size):
        self.size = size
        self.facts = json.loads((FOLDER / f"{size}.json").read_bytes())
        self.arrays = np.load(FOLDER / f"{size}.npz")
        self.cases = self.facts["cases"]
        self.entries = self.arrays["attn_before"].shape[1]

    def weights(self):
        """A checkpoint in the authors' format, less the text tower."""
        shapes = json.loads((FOLDER / "shapes.json").read_bytes())
        drawn = [key for key in shapes if key not in COPIES and not key.startswith(TEXT_TOWER)]
        weights = {key: self._draw(key, shapes[key][self.size]) for key in drawn}
        weights["decoder.classifier.cls.predictions.bias"][49407] = 16
        return weights | {copy: weights[original] for copy, original in COPIES.items()}

    def images(self, case):
        """Before and after [2, 3, 224, 224], already normalised."""
        before, other = (
            noise(self.facts["seed"], f"{side}{case['pair']}", (3, 224, 224)) for side in ("before", "after")
        )
        after = other if case["kind"] == "other" else before.copy()
        if case["kind"] == "box":
            after[:, 40:136, 88:216] = other[:, 40:136, 88:216]
        return torch.from_numpy(np.stack([before, after]))

    def dense(self, sparse):
        values = torch.zeros(self.entries)
        for index, value in (sparse or {}).items():
            values[int(index)] = value
        return values

    def _draw(self, key, shape):
        seed = self.facts["seed"]
        if key in ("clip.token_embedding.weight", "clip.positional_embedding"):
            mean, scale = 0, 1 / 32
        elif key == "decoder.classifier.cls.predictions.transform.LayerNorm.weight":
            mean, scale = 8, 1
        elif key.endswith("embedding"):
            mean, scale = 0, 1 / 2
        elif key.endswith("bias"):
            mean, scale = 0, 1 / 16
        elif len(shape) == 1:
            mean, scale = 1, 1 / 8
        elif key == "clip.visual.transformer.resblocks.11.attn.in_proj_weight":
            mean, scale, seed = 0, 1 / 8, self.facts["bottleneck_seed"]
        elif key.endswith(("in_proj_weight", "query.weight", "key.weight")):
            mean, scale = 0, 3 / 64
        elif key.endswith(("conv1.weight", "c_proj.weight", "output.dense.weight")):
            mean, scale = 0, 1 / 64
        else:
            mean, scale = 0, 1 / 32
        return torch.from_numpy(np.float32(mean) + np.float32(scale) * noise(seed, key, shape)).half()
