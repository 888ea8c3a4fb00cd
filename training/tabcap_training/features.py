"""What the image encoder gives for each image of a training set. A frozen backbone's output is computed once."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor

from tabcap.images import read_file, read_image, resize
from tabcap_training.models.network import Network


class Features:
    """Cached features are files named by the image's content, so a stopped run or a changed set loses no work."""

    def __init__(self, model: Network, cache: Path) -> None:
        self.model = model
        self.files: dict[str, Path] = {}
        digest = hashlib.sha256(model.spec.preprocessing.model_dump_json().encode())
        if model.frozen:
            for name, weight in model.image_encoder.state_dict().items():
                # Rounded, since derived weights differ in their last bits from one processor to another.
                digest.update(f"{name} {weight.double().abs().sum():.3e}".encode())
        self.folder = cache / digest.hexdigest()[:16]

    def prepare(self, paths: Iterable[str]) -> None:
        """Compute whatever the cache lacks, with progress shown."""
        if self.model.frozen:
            for path in track(sorted(set(paths)), "backbone features", console=Console(stderr=True)):
                self._file(path)

    def __call__(self, paths: Sequence[str]) -> Tensor:
        """[images, tokens, width] on the model's device; gradients flow unless the encoder is frozen."""
        if not self.model.frozen:
            return self._encode(paths)
        cached = np.stack([np.load(self._file(path)) for path in paths])
        return torch.from_numpy(cached).to(self.model.mean.device).float()

    def _encode(self, paths: Sequence[str]) -> Tensor:
        size = self.model.spec.preprocessing.size
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            pixels = np.stack(list(pool.map(lambda path: resize(read_image(path), size), paths)))
        return self.model.encode_image(torch.from_numpy(pixels).to(self.model.mean.device))

    def _file(self, path: str) -> Path:
        if path not in self.files:
            file = self.folder / f"{hashlib.sha256(read_file(path)).hexdigest()[:32]}.npy"
            if not file.exists():
                self.folder.mkdir(parents=True, exist_ok=True)
                draft = file.with_suffix(f".{os.getpid()}.partial")
                with torch.no_grad(), draft.open("wb") as stream:
                    np.save(stream, self._encode([path])[0].half().cpu().numpy())
                draft.replace(file)
            self.files[path] = file
        return self.files[path]
