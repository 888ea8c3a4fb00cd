"""8-bit weights and activations for ONNX Runtime on the CPU."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from tabcap_export.operators import BlockProduct, DynamicInt8Product, pack_blocks
from tabcap_training.models.blocks import Block
from tabcap_training.models.network import Network

BLOCK = 128
CALIBRATION_PAIRS = 2


class BlockLinear(nn.Module):
    """For the decoder, whose batches mix pairs and whose time goes into reading weights."""

    def __init__(self, weight: Tensor, bias: Tensor | None, bits: int = 8) -> None:
        super().__init__()
        packed, scales = pack_blocks(weight, bits, BLOCK)
        self.packed, self.scales, self.bias = nn.Buffer(packed), nn.Buffer(scales), bias
        self.bits = bits
        self.out_features, self.in_features = weight.shape

    def forward(self, x: Tensor) -> Tensor:
        y = BlockProduct.apply(x, self.packed, self.scales, self.bits, BLOCK, (self.out_features, self.in_features))
        return y if self.bias is None else y + self.bias


class DynamicLinear(nn.Module):
    """For the encoder: three times as fast as `BlockLinear`, but a call has one scale, so it gets one image."""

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
        return DynamicInt8Product.apply(x, self.levels, self.scales, self.bias, self.out_features)


class _Scale(nn.Module):
    def __init__(self, factors: Tensor) -> None:
        super().__init__()
        self.factors = nn.Buffer(factors)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factors


@torch.no_grad()
def quantise_encoder(model: Network) -> None:
    """Replace the matrices of the transformer blocks, where the time goes."""
    blocks = [module for module in model.modules() if isinstance(module, Block)]
    inputs = _calibrate(model, [layer for block in blocks for layer in block.modules() if isinstance(layer, nn.Linear)])
    for block in blocks:
        _quantise_block(block, inputs)


@torch.no_grad()
def quantise_decoder(graph: nn.Module) -> None:
    """Narrow layers gain nothing, and stay in float32."""
    for name, layer in list(graph.named_modules()):
        if isinstance(layer, nn.Linear) and layer.in_features % (2 * BLOCK) == 0:
            graph.set_submodule(name, BlockLinear(layer.weight, layer.bias))


def _quantise_block(block: Block, inputs: dict[nn.Module, tuple[Tensor, Tensor]]) -> None:
    """A few channels of a ViT are far larger than the rest, and would take all 8 bits.

    So each layer's input is centred and evened out, and its weights undo that (SmoothQuant, arXiv:2211.10438).
    The layer before does this for free, except after the activation.
    """
    width = block.out.in_features
    values = block.qkv.weight[2 * width :], block.qkv.bias[2 * width :]  # attention only averages them
    for layer, (gain, bias) in (
        (block.out, values),
        (block.qkv, (block.attention_norm.weight, block.attention_norm.bias)),
        (block.mlp.up, (block.mlp_norm.weight, block.mlp_norm.bias)),
    ):
        mean, reach = inputs[layer]
        scales = _balance(layer, reach)
        layer.bias.add_(layer.weight @ mean)
        layer.weight *= scales
        gain /= scales if gain.ndim == 1 else scales[:, None]
        bias.copy_((bias - mean) / scales)
    block.qkv, block.out, block.mlp.up = (  # type: ignore[assignment]
        DynamicLinear(layer, torch.zeros(width)) for layer in (block.qkv, block.out, block.mlp.up)
    )
    down = block.mlp.down
    mean, reach = inputs[down]
    scales = _balance(down, reach + mean.abs())
    down.weight *= scales
    block.mlp.down = nn.Sequential(_Scale(1 / scales), DynamicLinear(down, mean / scales))  # type: ignore[assignment]


def _balance(layer: nn.Linear, reach: Tensor) -> Tensor:
    # A channel that was quiet in calibration need not stay so, and is not amplified beyond the typical one.
    return (reach.clamp_min(reach.median() + 1e-4) / layer.weight.norm(dim=0).clamp_min(1e-4)).sqrt()


def _calibrate(model: Network, layers: list[nn.Linear]) -> dict[nn.Module, tuple[Tensor, Tensor]]:
    """Each layer's mean input, and how far each channel strays from it."""
    inputs = {}

    def note(layer: nn.Module, arguments: tuple[Tensor]) -> None:
        tokens = arguments[0].flatten(0, -2)
        inputs[layer] = tokens.mean(0), (tokens - tokens.mean(0)).abs().amax(0)

    hooks = [layer.register_forward_pre_hook(note) for layer in layers]
    random = np.random.default_rng(0)
    images = np.stack([_dead_leaves(model.spec.preprocessing.size, random) for _ in range(2 * CALIBRATION_PAIRS)])
    model.encode_pair(*model.encode_image(torch.from_numpy(images)).chunk(2))
    for hook in hooks:
        hook.remove()
    return inputs


def _dead_leaves(size: int, random: np.random.Generator) -> np.ndarray:
    """Overlapping discs, which have a photograph's statistics. Calibrating on them keeps the verifying pairs unseen."""
    image = np.zeros((size, size, 3), np.uint8)
    for radius in np.sort(size / 112 / random.uniform(3e-4, 1, 1500) ** 0.5)[::-1]:
        colour = random.uniform(20, 235) + random.normal(0, 20, 3)
        cv2.circle(image, random.integers(0, size, 2).tolist(), int(radius), colour.tolist(), -1, cv2.LINE_AA)
    return image
