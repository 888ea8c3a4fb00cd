"""ONNX Runtime's own operators, as functions that PyTorch can both run and export.

TensorRT does not parse them, so its graphs are exported from the model as it is.
"""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.onnx import is_in_onnx_export
from torch.onnx.ops import symbolic

from tabcap_training.models.blocks import merge_heads, split_heads


def fused_attention(query: Tensor, key: Tensor, value: Tensor, heads: int, causal: bool) -> Tensor:
    """Flash attention on the CPU and on CUDA: the scores are never written out, nor the heads transposed."""
    if is_in_onnx_export():
        return _operator("MultiHeadAttention", query, key, value, num_heads=heads, unidirectional=int(causal))
    query, key, value = (split_heads(x, heads) for x in (query, key, value))
    return merge_heads(F.scaled_dot_product_attention(query, key, value, is_causal=causal))


def reshape_tokens(x: Tensor, *shape: int) -> Tensor:
    """[batch, tokens, ...] → [batch, tokens, *shape], with no shape worked out at run time. TensorRT takes it too."""
    if is_in_onnx_export():
        sizes = torch.tensor([0, 0, -1, *shape[1:]])  # 0 keeps an axis
        return symbolic("Reshape", (x, sizes), dtype=x.dtype, shape=(*x.shape[:2], *shape))
    return x.reshape(*x.shape[:2], *shape)


def int8_product(x: Tensor, weight: Tensor, scales: Tensor, bias: Tensor) -> Tensor:
    """int8 weights [in, out] with a scale per column. The input is quantised at run time, with one scale per call."""
    if is_in_onnx_export():
        zero = torch.tensor(0, dtype=torch.int8)
        return _operator("DynamicQuantizeMatMul", x, weight, scales, zero, bias, width=len(scales))
    return x @ (weight * scales) + bias


def row_int8_product(x: Tensor, steps: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    """The same weights. Each row of the input [rows, in] is quantised in its own `steps` [rows]."""
    if is_in_onnx_export():
        middle = torch.tensor(128, dtype=torch.uint8)  # x86's fast kernels multiply unsigned by signed bytes
        inputs = x, steps, middle.expand(steps.shape)
        levels = symbolic("QuantizeLinear", inputs, {"axis": 0}, dtype=torch.uint8, shape=x.shape)
        return _operator("MatMulIntegerToFloat", levels, weight, steps[:, None], scales, middle, width=len(scales))
    return x @ (weight * scales)


def block_product(x: Tensor, packed: Tensor, scales: Tensor, bits: int) -> Tensor:
    """Weights packed by `pack_blocks`. The input is quantised row by row, so the rows of a batch stay independent."""
    if is_in_onnx_export():
        width, blocks = scales.shape
        sizes = {"N": width, "K": x.shape[-1], "bits": bits, "block_size": x.shape[-1] // blocks}
        return _operator("MatMulNBits", x, packed, scales, width=width, accuracy_level=4, **sizes)
    levels = packed if bits == 8 else torch.stack([packed % 16, packed // 16], dim=-1).flatten(2)
    return x @ ((levels.float() - 2 ** (bits - 1)) * scales[..., None]).flatten(1).T


def pack_blocks(weight: Tensor, bits: int, block: int) -> tuple[Tensor, Tensor]:
    """[out, in] → bytes [out, in / block, block × bits / 8], and a scale for each block."""
    middle = 2 ** (bits - 1)
    blocks = weight.detach().unflatten(1, (-1, block))
    scales = blocks.abs().amax(-1).clamp_min(1e-12) / (middle - 1)
    levels = ((blocks / scales[..., None]).round() + middle).to(torch.uint8)
    return levels if bits == 8 else levels[..., 0::2] + 16 * levels[..., 1::2], scales


def _operator(name: str, x: Tensor, *others: Tensor, width: int | None = None, **attributes: int) -> Tensor:
    """Its result has the shape of `x`, but for the `width` of the last axis. Integers come out as float32."""
    dtype = x.dtype if x.is_floating_point() else torch.float32
    shape = (*x.shape[:-1], width or x.shape[-1])
    return symbolic(f"com.microsoft::{name}", (x, *others), dict(attributes), dtype=dtype, shape=shape, version=1)
