"""The first blocks of a DINOv2 in the Hugging Face layout, frozen."""

import json

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from tabcap.errors import SetupError
from tabcap.spec import Backbone
from tabcap_training.models import hub
from tabcap_training.models.blocks import Block


class Dinov2(nn.Module):
    def __init__(self, backbone: Backbone, patch: int, grid: int, taps: tuple[int, ...] = ()) -> None:
        """`taps` are the blocks, from 1, whose outputs are given; by default the last."""
        super().__init__()
        self.taps = taps or (backbone.blocks,)
        if max(self.taps) != backbone.blocks:
            raise SetupError(f"the last of the taps must be the backbone's last block, {backbone.blocks}")
        config = json.loads(hub.fetch(backbone.source, "config.json").read_bytes())
        if config.get("model_type") != "dinov2" or config.get("use_swiglu_ffn"):
            raise SetupError(f'the backbone "{backbone.source}" is not a small, base or large DINOv2')
        if config["patch_size"] != patch or config["num_hidden_layers"] < backbone.blocks:
            raise SetupError(
                f'the backbone "{backbone.source}" has patch size {config["patch_size"]} and '
                f"{config['num_hidden_layers']} blocks, but the model asks for {patch} and {backbone.blocks}"
            )
        self.width = width = config["hidden_size"]
        self.patches = nn.Conv2d(3, width, patch, patch)
        self.cls = nn.Parameter(torch.empty(1, 1, width))
        self.positions = nn.Parameter(torch.empty(1, grid * grid, width))
        heads, eps = config["num_attention_heads"], config["layer_norm_eps"]
        self.blocks = nn.Sequential(*(Block(width, heads, F.gelu, eps) for _ in range(backbone.blocks)))
        self.load_state_dict(_convert(load_file(hub.fetch_weights(backbone.source, backbone.sha256)), backbone, grid))
        self.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        """Layer-normed patch features [batch, patches, taps × width]; the backbone's CLS token is left behind."""
        patches = self.patches(images).flatten(2).transpose(1, 2) + self.positions
        tokens, tapped = torch.cat([self.cls.expand(patches.shape[0], -1, -1), patches], dim=1), []
        for number, block in enumerate(self.blocks, 1):
            tokens = block(tokens)
            if number in self.taps:
                tapped.append(F.layer_norm(tokens[:, 1:], (self.width,)))
        return torch.cat(tapped, dim=-1)


def _convert(source: dict[str, Tensor], backbone: Backbone, grid: int) -> dict[str, Tensor]:
    positions = source["embeddings.position_embeddings"]
    side = round((positions.shape[1] - 1) ** 0.5)
    square = positions[:, 1:].transpose(1, 2).unflatten(2, (side, side))
    weights = {
        "cls": source["embeddings.cls_token"] + positions[:, :1],
        "positions": F.interpolate(square, (grid, grid), mode="bicubic").flatten(2).transpose(1, 2),
    }
    for kind in ("weight", "bias"):
        weights[f"patches.{kind}"] = source[f"embeddings.patch_embeddings.projection.{kind}"]
        for index in range(backbone.blocks):
            theirs, ours = f"encoder.layer.{index}", f"blocks.{index}"
            qkv = [source[f"{theirs}.attention.attention.{part}.{kind}"] for part in ("query", "key", "value")]
            weights[f"{ours}.qkv.{kind}"] = torch.cat(qkv)
            for name, original in (("attention_norm", "norm1"), ("mlp_norm", "norm2"), ("mlp.up", "mlp.fc1")):
                weights[f"{ours}.{name}.{kind}"] = source[f"{theirs}.{original}.{kind}"]
            # Each layer scale is folded into the matrix before it, which leaves a plain block.
            for number, (name, original) in enumerate((("out", "attention.output.dense"), ("mlp.down", "mlp.fc2")), 1):
                scale = source[f"{theirs}.layer_scale{number}.lambda1"]
                scale = scale[:, None] if kind == "weight" else scale
                weights[f"{ours}.{name}.{kind}"] = source[f"{theirs}.{original}.{kind}"] * scale
    return weights
