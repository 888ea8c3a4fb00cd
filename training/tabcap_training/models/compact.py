"""The compact model: a frozen backbone and an aligned comparison before the paper's bottleneck and decoder.

Fixed cameras and registered rasters are aligned, so patches are compared in place, where the paper's joint blocks
must first learn which patches correspond. The two images are treated alike up to the language model, so swapping
them swaps the maps exactly.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabcap.spec import CompactSpec, ModelSpec
from tabcap_training.models.blocks import Mlp
from tabcap_training.models.bottleneck import Bottleneck
from tabcap_training.models.dinov2 import Dinov2
from tabcap_training.models.language import LanguageModel
from tabcap_training.models.network import TabNetwork

CLS_BIAS = 5.0  # about ln(patches): an untrained map starts half on CLS


class LocalBlock(nn.Module):
    def __init__(self, width: int, grid: int) -> None:
        super().__init__()
        self.grid = grid
        self.mix = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.norm = nn.LayerNorm(width)
        self.mlp = Mlp(width, 2 * width, F.relu)

    def forward(self, x: Tensor) -> Tensor:
        square = x.reshape(-1, self.grid, self.grid, self.mix.in_channels).permute(0, 3, 1, 2)
        x = x + self.mix(square).permute(0, 2, 3, 1).flatten(1, 2)
        return x + self.mlp(self.norm(x))


class AlignedComparison(nn.Module):
    far: Tensor
    coordinates: Tensor

    def __init__(self, spec: CompactSpec, features: int, grid: int) -> None:
        super().__init__()
        self.tenth = 1 + grid**2 // 10
        self.project = nn.Linear(features, spec.width)
        self.compare = nn.Linear(3 * spec.width, spec.width)
        self.distances = nn.Linear(3, spec.width, bias=False)
        self.blocks = nn.Sequential(*(LocalBlock(spec.width, grid) for _ in range(spec.blocks)))
        self.norm = nn.LayerNorm(spec.width)
        self.cls = nn.Parameter(torch.randn(spec.width))
        self.place = nn.Linear(8, spec.width, bias=False)
        self.appearance = nn.Linear(spec.width, spec.appearance_width)

        cells = torch.cartesian_prod(torch.arange(grid), torch.arange(grid)).float()
        self.register_buffer("far", 2.0 * (torch.cdist(cells, cells, p=torch.inf) > 1), persistent=False)
        # The bottleneck averages these, so the first terms give a region's centre and the others its spread.
        centred = (cells + 0.5) / grid * 2 - 1
        waves = [centred * 2, centred**2 * 2 - 0.7, (centred * 2 * torch.pi).sin(), (centred * 2 * torch.pi).cos()]
        self.register_buffer("coordinates", torch.cat(waves, dim=1), persistent=False)

    def forward(self, before: Tensor, after: Tensor) -> dict[str, Tensor]:
        """`tokens` [batch, 2, N, width], `appearance` [batch, 2, patches, ·] and `similarity` [batch, 1]."""
        cosines = before @ after.transpose(1, 2) / self.project.in_features  # the features are layer-normed
        in_place = (before * after).mean(-1)
        nearby = cosines - self.far
        # A patch that matches a neighbour was only shifted; one that matches a distant patch may have moved.
        matches = [torch.stack([in_place, nearby.amax(axis), cosines.amax(axis)], dim=-1) for axis in (2, 1)]

        first, second = self.project(before), self.project(after)
        own, difference = torch.stack([first, second], dim=1), torch.stack([first - second, second - first], dim=1)
        x = self.compare(torch.cat([own, difference, difference.abs()], dim=-1))
        x = x + self.distances(4 * (1 - torch.stack(matches, dim=1)))
        patches = self.norm(self.blocks(x.flatten(0, 1))).reshape(own.shape) + self.place(self.coordinates)
        return {
            "tokens": torch.cat([self.cls.expand(own.shape[0], 2, 1, -1), patches], dim=2),
            "appearance": self.appearance(own),
            # Two views of one place keep some patches alike however much has changed; unrelated pictures keep none.
            "similarity": in_place.topk(self.tenth).values[:, -1:],
        }


def build(spec: ModelSpec) -> TabNetwork:
    sizes = spec.architecture
    assert isinstance(sizes, CompactSpec)
    backbone = Dinov2(sizes.backbone, sizes.patch, spec.grid)
    return TabNetwork(
        spec,
        backbone,
        AlignedComparison(sizes, backbone.width, spec.grid),
        Bottleneck(sizes.width, sizes.language.width, CLS_BIAS),
        LanguageModel(sizes.language, ordered=True),
        frozen=True,
    )
