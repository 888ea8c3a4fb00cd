"""The first stages of a ResNet, frozen, from weights in timm's layout or in that of `transformers`."""

import re

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from tabcap.errors import SetupError
from tabcap.spec import Backbone
from tabcap_training.models import hub

_TO_TIMM = (
    (r"^resnet\.", ""),
    (r"^embedder\.embedder\.convolution", "conv1"),
    (r"^embedder\.embedder\.normalization", "bn1"),
    (r"^encoder\.stages\.(\d)\.layers", lambda match: f"layer{int(match[1]) + 1}"),
    (r"layer\.(\d)\.convolution", lambda match: f"conv{int(match[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda match: f"bn{int(match[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
)


class Residual(nn.Module):
    """A basic block (two convolutions) or a bottleneck (three). The first 3×3 one has the stride, as in v1.5."""

    def __init__(self, weights: dict[str, Tensor], name: str, stride: int) -> None:
        super().__init__()
        depth = 3 if f"{name}.conv3.weight" in weights else 2
        self.convolutions = nn.ModuleList(
            _folded(weights, f"{name}.conv{index}", f"{name}.bn{index}", stride if index == depth - 1 else 1)
            for index in range(1, depth + 1)
        )
        self.shortcut: nn.Module = nn.Identity()
        if f"{name}.downsample.0.weight" in weights:
            self.shortcut = _folded(weights, f"{name}.downsample.0", f"{name}.downsample.1", stride)

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for index, convolution in enumerate(self.convolutions):
            y = convolution(F.relu(y) if index else y)
        return F.relu(y + self.shortcut(x))


class ResNet(nn.Module):
    """`backbone.blocks` counts stages. Their depths and widths are read from the weights."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        weights = load_file(hub.fetch_weights(backbone.source, backbone.sha256))
        weights = {_timm_name(key): value.float() for key, value in weights.items()}
        try:
            self.stem = _folded(weights, "conv1", "bn1", stride=2)
            self.blocks = nn.Sequential(
                *(
                    Residual(weights, f"layer{stage}.{index}", stride=2 if stage > 1 and index == 0 else 1)
                    for stage in range(1, backbone.blocks + 1)
                    for index in range(_depth(weights, stage))
                )
            )
            self.requires_grad_(False)
            self.width = self(torch.zeros(1, 3, 32, 32)).shape[-1]
        except (KeyError, RuntimeError) as error:
            raise SetupError(
                f'the backbone "{backbone.source}" is not a plain ResNet with {backbone.blocks} stages ({error}); '
                "give one such as microsoft/resnet-101 or timm/resnet18.a1_in1k"
            ) from error

    def forward(self, images: Tensor) -> Tensor:
        """[batch, positions, width], rows first."""
        return self.blocks(F.max_pool2d(F.relu(self.stem(images)), 3, 2, 1)).flatten(2).transpose(1, 2)


def _depth(weights: dict[str, Tensor], stage: int) -> int:
    """At least one, so that a stage that is absent fails by its first missing key."""
    return max(1, sum(key.startswith(f"layer{stage}.") and key.endswith(".conv1.weight") for key in weights))


def _timm_name(key: str) -> str:
    for pattern, replacement in _TO_TIMM:
        key = re.sub(pattern, replacement, key)
    return key


def _folded(weights: dict[str, Tensor], convolution: str, norm: str, stride: int) -> nn.Conv2d:
    """A convolution with its batch norm folded in, so that training mode cannot disturb the statistics."""
    kernel = weights[f"{convolution}.weight"]
    outputs, inputs, side, _ = kernel.shape
    scale = weights[f"{norm}.weight"] * (weights[f"{norm}.running_var"] + 1e-5).rsqrt()
    folded = nn.Conv2d(inputs, outputs, side, stride, side // 2, device="meta")
    folded.weight = nn.Parameter(kernel * scale.view(-1, 1, 1, 1))
    folded.bias = nn.Parameter(weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale)
    return folded
