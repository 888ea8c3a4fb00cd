"""TAB4IDC as published (arXiv:2412.18675): CLIP's blocks, split into per-image, joint and bottleneck."""

import torch
from torch import Tensor, nn

from tabcap.spec import ModelSpec, Tab4idcSpec
from tabcap_training.models.blocks import Block
from tabcap_training.models.bottleneck import Bottleneck
from tabcap_training.models.language import LanguageModel
from tabcap_training.models.network import TabNetwork


def _embedding(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.randn(shape) * shape[-1] ** -0.5)


class ImageEncoder(nn.Module):
    def __init__(self, spec: Tab4idcSpec, tokens: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, spec.width, spec.patch, spec.patch, bias=False)
        self.cls = _embedding(spec.width)
        self.positions = _embedding(tokens, spec.width)
        self.norm = nn.LayerNorm(spec.width)
        self.blocks = nn.Sequential(*(Block(spec.width, spec.heads) for _ in range(spec.image_blocks)))

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patches(images).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.cls.expand(patches.shape[0], 1, -1), patches], dim=1)
        return self.blocks(self.norm(tokens + self.positions))


class JointEncoder(nn.Module):
    def __init__(self, spec: Tab4idcSpec, tokens: int) -> None:
        super().__init__()
        self.before = _embedding(spec.width)
        self.after = _embedding(spec.width)
        self.positions = _embedding(2 * tokens, spec.width)
        self.norm = nn.LayerNorm(spec.width)
        self.blocks = nn.Sequential(*(Block(spec.width, spec.heads) for _ in range(spec.joint_blocks)))
        self.shape = (tokens, spec.width)

    def forward(self, before: Tensor, after: Tensor) -> dict[str, Tensor]:
        joined = torch.cat([before + self.before, after + self.after], dim=1)
        return {"tokens": self.blocks(self.norm(joined + self.positions)).reshape(-1, 2, *self.shape)}


def build(spec: ModelSpec) -> TabNetwork:
    sizes = spec.architecture
    assert isinstance(sizes, Tab4idcSpec)
    return TabNetwork(
        spec,
        ImageEncoder(sizes, spec.tokens),
        JointEncoder(sizes, spec.tokens),
        Bottleneck(sizes.width, sizes.language.width),
        LanguageModel(sizes.language),
        frozen=False,
    )
