"""8-bit weights and activations in the encoder's transformer blocks, for ONNX Runtime on the CPU.

A few channels and a few tokens of a ViT are far larger than the rest, and would take all 8 bits. So a layer's input is
centred and evened out (SmoothQuant, arXiv:2211.10438) and rotated (QuaRot, arXiv:2404.00456), its weights undo both,
and where no layer norm has made the tokens alike, each token has its own scale.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from tabcap.bundled import example_pairs
from tabcap.images import read_image, resize
from tabcap_export.blocks import FusedBlock
from tabcap_export.operators import Int8Product, RowInt8Product
from tabcap_training.models.network import Network

ROTATED_TOGETHER = 32  # channels; more would cost time and hardly lower the error


class Int8Linear(nn.Module):
    """The input of a call has one scale, so a call must hold one image."""

    def __init__(self, linear: nn.Linear, mean_input: Tensor) -> None:
        super().__init__()
        weight = linear.weight.T
        # Without VNNI, x86 adds each two neighbouring products in 16 bits, and saturates if their weights pass 128.
        neighbours = weight[:-1:2] + weight[1::2]
        scales = torch.cat([weight, neighbours]).abs().amax(0).clamp_min(1e-12) / 127
        levels = (weight / scales).round()
        self.levels, self.scales = nn.Buffer(levels.to(torch.int8).contiguous()), nn.Buffer(scales)
        self.bias = nn.Buffer(linear.bias - mean_input @ (levels * scales - weight))  # cancels the mean rounding error
        self.in_features, self.out_features = weight.shape

    def forward(self, x: Tensor) -> Tensor:
        return Int8Product.apply(x, self.levels, self.scales, self.bias, self.out_features)


class TokenInt8Linear(Int8Linear):
    """Each token has its own scale, which costs two more passes over the output."""

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, self.in_features)
        steps = torch.maximum(rows.amax(1), -rows.amin(1)).clamp_min(1e-12) / 127
        y = RowInt8Product.apply(rows, steps, self.levels, self.scales, self.out_features)
        return y.reshape(-1, int(x.shape[1]), self.out_features) + self.bias


class _Rotation(nn.Module):
    """A Hadamard matrix for each group of `size` channels: it spreads a large value over the whole group."""

    def __init__(self, size: int) -> None:
        super().__init__()
        matrix = torch.ones(1, 1)
        while len(matrix) < size:
            matrix = torch.kron(matrix, torch.tensor([[1, 1], [1, -1]]) / math.sqrt(2))
        self.matrix, self.size = nn.Buffer(matrix), size

    def forward(self, x: Tensor) -> Tensor:
        return (x.reshape(-1, self.size) @ self.matrix).reshape(-1, *map(int, x.shape[1:]))


@dataclass(frozen=True)
class _Channels:
    """What a layer's input was like in calibration."""

    mean: Tensor
    deviation: Tensor


@torch.no_grad()
def quantise_encoder(model: Network) -> None:
    if blocks := [module for module in model.modules() if isinstance(module, FusedBlock)]:
        inputs = _calibrate(model, [layer for b in blocks for layer in (b.query, b.out, b.up, b.down)])
        for block in blocks:
            _quantise_block(block, inputs)


def _quantise_block(block: FusedBlock, inputs: dict[nn.Module, _Channels]) -> None:
    _even_out(block.attention_norm, [block.query, block.key, block.value], inputs[block.query])
    _even_out(block.value, [block.out], inputs[block.out])  # attention only averages the values
    _even_out(block.mlp_norm, [block.up], inputs[block.up])

    rotation = _Rotation(math.gcd(ROTATED_TOGETHER, block.width // block.heads))
    # No group straddles two heads, so the values can come rotated at no cost.
    block.value.weight.copy_(rotation(block.value.weight.T).T)
    block.value.bias.copy_(rotation(block.value.bias))
    for layer in (block.query, block.key, block.value, block.out, block.up, block.down):
        layer.weight.copy_(rotation(layer.weight))

    centred = torch.zeros(block.width)
    replacements = {
        **{name: nn.Sequential(block.get_submodule(name), rotation) for name in ("attention_norm", "mlp_norm")},
        **{name: Int8Linear(getattr(block, name), centred) for name in ("query", "key", "value", "up")},
        "out": TokenInt8Linear(block.out, centred),
        "down": nn.Sequential(rotation, TokenInt8Linear(block.down, rotation(inputs[block.down].mean))),
    }
    for name, module in replacements.items():
        block.set_submodule(name, module)


def _even_out(source: nn.LayerNorm | nn.Linear, readers: list[nn.Linear], channels: _Channels) -> None:
    """Centre and rescale what `source` gives, and make its readers undo that."""
    # A channel that was quiet in calibration need not stay so, and is not amplified without limit.
    deviation = channels.deviation.clamp_min(channels.deviation.quantile(0.1) + 1e-4)
    scales = (deviation / torch.cat([layer.weight for layer in readers]).norm(dim=0).clamp_min(1e-4)).sqrt()
    for layer in readers:
        layer.bias = nn.Parameter(layer(channels.mean))
        layer.weight *= scales
    source.weight /= scales[:, None] if isinstance(source, nn.Linear) else scales
    source.bias.copy_((source.bias - channels.mean) / scales)


def _calibrate(model: Network, layers: list[nn.Linear]) -> dict[nn.Module, _Channels]:
    inputs = {}

    def note(layer: nn.Module, arguments: tuple[Tensor]) -> None:
        tokens = arguments[0].flatten(0, -2)
        inputs[layer] = _Channels(tokens.mean(0), tokens.std(0))

    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    model.encode_pair(*model.encode_image(_views(model.spec.preprocessing.size)).chunk(2))
    for hook in hooks:
        hook.remove()
    return inputs


def _views(size: int) -> Tensor:
    """The example photographs, cropped and turned at random. Generated images calibrate worse."""
    random, views = np.random.default_rng(0), []
    for image in (read_image(path) for pair in example_pairs().values() for path in pair):
        side = int(min(image.shape[:2]) * random.uniform(0.4, 1))
        top, left = (random.integers(length - side) for length in image.shape[:2])
        views.append(np.rot90(resize(image[top : top + side, left : left + side], size), random.integers(4)))
    return torch.from_numpy(np.stack(views))
