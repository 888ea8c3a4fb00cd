"""Images for an encoder that is being trained, whose features cannot be cached."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tabcap.images import read_image, resize
from tabcap_training.features import Features
from tabcap_training.models.network import Network

KEPT_BYTES = 2**30


class KeptPixels(Features):
    """Decodes on several threads, and keeps the first gigabyte of resized images: all of a small set."""

    def __init__(self, model: Network, cache: Path) -> None:
        super().__init__(model, cache)
        self.kept: dict[str, np.ndarray] = {}

    def __call__(self, paths: Sequence[str]) -> Tensor:
        if self.model.frozen:
            return super().__call__(paths)
        size, missing = self.model.spec.preprocessing.size, list(set(paths) - self.kept.keys())
        with ThreadPoolExecutor(8) as pool:
            fresh = dict(zip(missing, pool.map(lambda path: resize(read_image(path), size), missing), strict=True))
        if len(self.kept) * size * size * 3 < KEPT_BYTES:
            self.kept |= fresh
        pixels = np.stack([fresh[path] if path in fresh else self.kept[path] for path in paths])
        return self.model.encode_image(torch.from_numpy(pixels).to(self.model.mean.device))
