"""What the image encoder gives for each image of a training set. A frozen encoder's output is computed once."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn

from tabcap.files import replacing
from tabcap.images import read_file, read_image, resize
from tabcap_training.models.network import Network

STEPS_PER_OCTAVE = 8
READERS = 8  # threads
TOGETHER = 16  # images in one pass of a frozen encoder


class Features:
    """Cached features are files named by the image's content, so a stopped run or a changed set loses no work."""

    def __init__(self, model: Network, cache: Path) -> None:
        self.model = model
        self.frozen = model.frozen or not any(weight.requires_grad for weight in model.image_encoder.parameters())
        self.files: dict[str, Path] = {}
        self.fetching: dict[str, Future[np.ndarray]] = {}
        self.readers = ThreadPoolExecutor(READERS)
        digest = hashlib.sha256(model.spec.preprocessing.model_dump_json().encode())
        if self.frozen:
            for name, weight in model.image_encoder.state_dict().items():
                # Rounded, since derived weights differ in their last bits from one processor to another.
                digest.update(f"{name} {weight.double().abs().sum():.3e}".encode())
        if model.cached_bits == 8:
            digest.update(b"8 bits")
        self.folder = cache / digest.hexdigest()[:16]

    def prepare(self, paths: Iterable[str]) -> None:
        """Compute whatever the cache lacks, with progress shown."""
        if self.frozen:
            wanted = sorted(set(paths))
            for start in track(range(0, len(wanted), TOGETHER), "backbone features", console=Console(stderr=True)):
                self._store(wanted[start : start + TOGETHER])

    def prefetch(self, paths: Iterable[str]) -> None:
        """Start to read these in the background, and forget any others that were read ahead."""
        self.fetching = {path: self._fetch(path) for path in dict.fromkeys(paths)}

    def __call__(self, paths: Sequence[str]) -> Tensor:
        """[images, tokens, width] on the model's device; gradients flow unless the encoder is frozen."""
        fetches = {path: self._fetch(path) for path in dict.fromkeys(paths)}
        values = self._tensor([fetches[path].result() for path in paths])
        if not self.frozen:
            return self.model.encode_image(values)
        return _unpack(values) if values.dtype == torch.int8 else values.float()

    def cached(self, digest: str, compute: Callable[[], Tensor]) -> Path:
        """The array file with this digest, which is written first if it is not there."""
        if not (file := self._named(digest)).exists():
            _save(compute(), file)
        return file

    def _fetch(self, path: str) -> Future[np.ndarray]:
        if path in self.fetching:
            return self.fetching[path]
        if not self.frozen:
            return self.readers.submit(self._pixels, path)
        self._store([path])
        return self.readers.submit(np.load, self.files[path])

    def _pixels(self, path: str) -> np.ndarray:
        return resize(read_image(path), self.model.spec.preprocessing.size)

    def _tensor(self, arrays: Iterable[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.stack(list(arrays))).to(self.model.mean.device)

    def _named(self, digest: str) -> Path:
        return self.folder / f"{digest[:32]}.npy"

    def _store(self, paths: Sequence[str]) -> None:
        new = {p: self._named(hashlib.sha256(read_file(p)).hexdigest()) for p in paths if p not in self.files}
        if missing := [path for path, file in new.items() if not file.exists()]:
            for path, features in zip(missing, self._compute(missing), strict=True):
                _save(features, new[path])
        self.files |= new

    @torch.no_grad()
    def _compute(self, paths: Sequence[str]) -> Iterable[Tensor]:
        images = self.model.normalise(self._tensor(self.readers.map(self._pixels, paths)))
        if self.model.cached_bits == 16:
            return self.model.image_encoder(images).half()
        return [_pack(self._rough(image[None])[0]) for image in images]

    @cached_property
    def _rough(self) -> Callable[[Tensor], Tensor]:
        return in_low_precision(self.model.image_encoder)


def _save(values: Tensor, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with replacing(file, durable=False) as draft, draft.open("wb") as stream:
        np.save(stream, values.cpu().numpy())


def has_bfloat16(device: torch.device) -> bool:
    """Where it is only emulated, it is slower than float32."""
    return torch.cuda.is_bf16_supported() if device.type == "cuda" else torch.cpu._is_avx512_bf16_supported()


def in_low_precision(frozen: nn.Module) -> Callable[[Tensor], Tensor]:
    """A copy that runs in bfloat16 where that is native, and so twice as fast, for outputs that need no more."""
    if not has_bfloat16(next(frozen.parameters()).device):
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
