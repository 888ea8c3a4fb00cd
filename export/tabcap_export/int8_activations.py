"""8-bit weights and activations in transformer blocks, for ONNX Runtime on the CPU.

A few channels and a few tokens of a ViT are far larger than the rest, and would take all 8 bits. So a layer's input is
centred and evened out (SmoothQuant, arXiv:2211.10438) and rotated (QuaRot, arXiv:2404.00456), its weights undo both,
and where no layer norm has made the tokens alike, each token has its own scale.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tabcap_export.blocks import FusedBlock, linear
from tabcap_export.graphs import Graph
from tabcap_export.operators import int8_product, row_int8_product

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
        return int8_product(x, self.levels, self.scales, self.bias)


class TokenInt8Linear(Int8Linear):
    """Each token has its own scale, which costs two more passes over the output."""

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, self.in_features)
        steps = torch.maximum(rows.amax(1), -rows.amin(1)).clamp_min(1e-12) / 127
        y = row_int8_product(rows, steps, self.levels, self.scales)
        return y.reshape(-1, x.shape[1], self.out_features) + self.bias


class _Rotation(nn.Module):
    """A Hadamard matrix for each group of `size` channels: it spreads a large value over the whole group."""

    def __init__(self, size: int) -> None:
        super().__init__()
        matrix = torch.ones(1, 1)
        while len(matrix) < size:
            matrix = torch.kron(matrix, torch.tensor([[1, 1], [1, -1]]) / math.sqrt(2))
        self.matrix, self.size = nn.Buffer(matrix), size

    def forward(self, x: Tensor) -> Tensor:
        return (x.reshape(-1, self.size) @ self.matrix).reshape(-1, *x.shape[1:])


@dataclass(frozen=True)
class _Channels:
    """What a layer's input was like in calibration."""

    mean: Tensor
    deviation: Tensor


@torch.no_grad()
def quantise_activations(graphs: Sequence[Graph]) -> None:
    """The blocks that these graphs run. All are calibrated before any is changed, since one graph may feed another."""
    inputs: dict[nn.Module, _Channels] = {}
    blocks = [block for graph in graphs for block in _calibrate(graph, inputs)]
    for block in dict.fromkeys(blocks):
        (_quantise_pre_norm if block.norm_first else _quantise_post_norm)(block, inputs)


def _quantise_post_norm(block: FusedBlock, inputs: dict[nn.Module, _Channels]) -> None:
    """Its norms also feed the residual sums, so they cannot even out a layer's input: each is only rotated."""
    layers = {name: layer for name, layer in block.named_children() if isinstance(layer, nn.Linear)}
    for name, layer in layers.items():
        rotation = _Rotation(math.gcd(ROTATED_TOGETHER, layer.in_features))
        bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias
        rotated = TokenInt8Linear(linear(rotation(layer.weight), bias), rotation(inputs[layer].mean))
        block.set_submodule(name, nn.Sequential(rotation, rotated))


def _quantise_pre_norm(block: FusedBlock, inputs: dict[nn.Module, _Channels]) -> None:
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
    normed = {"query": block.query, "key": block.key, "value": block.value, "up": block.up}
    replacements = {
        **{name: nn.Sequential(block.get_submodule(name), rotation) for name in ("attention_norm", "mlp_norm")},
        **{name: Int8Linear(layer, centred) for name, layer in normed.items()},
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


def _calibrate(graph: Graph, inputs: dict[nn.Module, _Channels]) -> list[FusedBlock]:
    """The blocks that the graph runs. What their layers were given is added to `inputs`."""
    blocks = [module for module in graph.module.modules() if isinstance(module, FusedBlock)]
    if not blocks:
        return []
    assert graph.calibration is not None, "a graph with 8-bit activations needs inputs to be calibrated on"

    def note(layer: nn.Module, arguments: tuple[Tensor]) -> None:
        tokens = arguments[0].flatten(0, -2)
        inputs[layer] = _Channels(tokens.mean(0), tokens.std(0))

    layers = [layer for block in blocks for layer in block.children() if isinstance(layer, nn.Linear)]
    graph.watch(graph.calibration(), layers, note)
    return [block for block in blocks if block.query in inputs]
