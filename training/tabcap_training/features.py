"""What the image encoder gives for each image of a training set. A frozen backbone's output is computed once."""

import copy
import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn

from tabcap.images import read_file, read_image, resize
from tabcap_training.models.network import Network

STEPS_PER_OCTAVE = 8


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
        if model.cached_bits == 8:
            digest.update(b"8 bits")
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
        stored = torch.from_numpy(cached).to(self.model.mean.device)
        return _unpack(stored) if stored.dtype == torch.int8 else stored.float()

    def cached(self, digest: str, compute: Callable[[], Tensor]) -> Path:
        """The array file with this digest, which is written first if it is not there."""
        file = self.folder / f"{digest[:32]}.npy"
        if not file.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            draft = file.with_suffix(f".{os.getpid()}.partial")
            with draft.open("wb") as stream:
                np.save(stream, compute().cpu().numpy())
            draft.replace(file)
        return file

    def _encode(self, paths: Sequence[str]) -> Tensor:
        return self.model.encode_image(self._pixels(paths))

    def _pixels(self, paths: Sequence[str]) -> Tensor:
        size = self.model.spec.preprocessing.size
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            pixels = np.stack(list(pool.map(lambda path: resize(read_image(path), size), paths)))
        return torch.from_numpy(pixels).to(self.model.mean.device)

    def _file(self, path: str) -> Path:
        if path not in self.files:
            self.files[path] = self.cached(hashlib.sha256(read_file(path)).hexdigest(), lambda: self._stored(path))
        return self.files[path]

    @torch.no_grad()
    def _stored(self, path: str) -> Tensor:
        if self.model.cached_bits == 16:
            return self._encode([path])[0].half()
        return _pack(self._rough(self.model.normalise(self._pixels([path])))[0])

    @cached_property
    def _rough(self) -> Callable[[Tensor], Tensor]:
        return in_low_precision(self.model.image_encoder)


def in_low_precision(frozen: nn.Module) -> Callable[[Tensor], Tensor]:
    """A copy that runs in bfloat16 where that is native, and so twice as fast, for outputs that need no more."""
    device = next(frozen.parameters()).device
    if not (torch.cuda.is_bf16_supported() if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()):
        return frozen
    rough = copy.deepcopy(frozen).bfloat16()
    return lambda x: rough(x.bfloat16() if x.is_floating_point() else x).float()


def _pack(features: Tensor) -> Tensor:
    """[tokens, width] → bytes, with one more row: the logarithm of each channel's step."""
    steps = (STEPS_PER_OCTAVE * (features.abs().amax(0, keepdim=True) / 127).log2()).ceil().clamp(-128, 127)
    return torch.cat([(features / (steps / STEPS_PER_OCTAVE).exp2()).round(), steps]).to(torch.int8)


def _unpack(packed: Tensor) -> Tensor:
    """Straight into the precision that the step computes in: converting them again would be a tenth of its time."""
    device = packed.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
    return packed[:, :-1].to(dtype).mul_((packed[:, -1:] / STEPS_PER_OCTAVE).exp2().to(dtype))
