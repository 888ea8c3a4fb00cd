"""The network of the `compact` family, kept so that its stored checkpoints load and export. It is not trained."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabcap.spec import CompactSpec, ModelSpec
from tabcap_training.models.blocks import Mlp
from tabcap_training.models.bottleneck import Bottleneck
from tabcap_training.models.dinov2 import Dinov2
from tabcap_training.models.language import LanguageModel
from tabcap_training.models.network import TabNetwork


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


class Grouping(nn.Module):
    """Each patch attends to the patches of its own object, to learn what the whole is and where its centre lies."""

    cells: Tensor
    distances: Tensor

    def __init__(self, width: int, grid: int) -> None:
        super().__init__()
        self.grid, self.sizes = grid, (width // 3, width // 3, width // 3, 2, 1)
        self.norm = nn.LayerNorm(width)
        self.split = nn.Linear(width, sum(self.sizes))
        self.out = nn.Linear(width // 3, width)
        cells = torch.cartesian_prod(torch.arange(grid), torch.arange(grid)).flip(1).float()
        self.register_buffer("cells", cells + 0.5, persistent=False)
        self.register_buffer("distances", torch.cdist(cells, cells), persistent=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The new tokens, their centres, and each centre's mean gap to those of its group."""
        query, key, value, offset, reach = self.split(self.norm(x)).split(self.sizes, dim=-1)
        scores = (query * self.sizes[0] ** -0.5) @ key.transpose(1, 2) - F.softplus(reach) * self.distances
        position = (self.cells + offset.tanh() / 2) / self.grid
        weights = scores.softmax(-1)
        pooled = weights @ torch.cat([value, position], dim=-1)
        centres = pooled[..., -2:]
        gaps = [(weights * (axis.unsqueeze(1) - axis.unsqueeze(2)).abs()).sum(-1) for axis in centres.unbind(-1)]
        return x + self.out(pooled[..., :-2]), centres, torch.stack(gaps, dim=-1)


class CentreEncoding(nn.Module):
    """Write each patch's object centre into its token, in terms that survive the bottleneck's averaging.

    The mean of a wave fades unless all patches name one centre, which tells one object from several. The mean of the
    ninths says where they are; gated by what a patch shows, it says so for each kind of change. Look-alikes side by
    side are half grouped, which draws their centres together but leaves a gap.
    """

    thirds: Tensor

    def __init__(self, width: int, kinds: int = 8) -> None:
        super().__init__()
        self.kinds = nn.Linear(width, kinds)
        self.out = nn.Linear(14 + 9 * (1 + kinds), width, bias=False)
        self.spread = nn.Parameter(torch.zeros(6, width))
        self.register_buffer("thirds", torch.tensor([-2 / 3, 0, 2 / 3]), persistent=False)

    def forward(self, x: Tensor, centres: Tensor, gaps: Tensor) -> Tensor:
        centred = centres * 2 - 1
        phases = torch.cat([centred, 2 * centred, 3 * centred], dim=-1) * torch.pi
        columns, rows = (-20 * (centred.unsqueeze(-1) - self.thirds) ** 2).softmax(-1).unbind(-2)
        ninths = 2 * _outer(rows, columns)
        terms = [centred, phases.sin(), phases.cos(), ninths, _outer(2 * self.kinds(x).sigmoid(), ninths)]
        spread = torch.cat([4 * centred**2 - 1, (40 * gaps).tanh() * 3 - 1, (15 * gaps).tanh() * 3 - 0.5], dim=-1)
        return x + self.out(2 * torch.cat(terms, dim=-1)) + spread @ self.spread


def _outer(first: Tensor, second: Tensor) -> Tensor:
    return (first.unsqueeze(-1) * second.unsqueeze(-2)).flatten(-2)


class AlignedComparison(nn.Module):
    far: Tensor

    def __init__(self, spec: CompactSpec, features: int, grid: int) -> None:
        super().__init__()
        self.tenth = 1 + grid**2 // 10
        self.project = nn.Linear(features, spec.width)
        self.compare = nn.Linear(3 * spec.width, spec.width)
        self.distances = nn.Linear(4, spec.width, bias=False)
        self.blocks = nn.Sequential(*(LocalBlock(spec.width, grid) for _ in range(spec.blocks)))
        self.grouping = Grouping(spec.width, grid)
        self.last = nn.Sequential(LocalBlock(spec.width, grid), nn.LayerNorm(spec.width))
        self.placing = CentreEncoding(spec.width)
        self.cls = nn.Parameter(torch.randn(spec.width))
        self.appearance = nn.Linear(spec.width, spec.appearance_width)
        cells = torch.cartesian_prod(torch.arange(grid), torch.arange(grid)).float()
        self.register_buffer("far", 2.0 * (torch.cdist(cells, cells, p=torch.inf) > 1), persistent=False)

    def forward(self, before: Tensor, after: Tensor) -> dict[str, Tensor]:
        """`tokens` [batch, 2, N, width], `appearance` and `centres` [batch, 2, patches, ·], `similarity` [batch, 1]."""
        cosines = before @ after.transpose(1, 2) / self.project.in_features  # the features are layer-normed
        in_place = (before * after).mean(-1)
        nearby = cosines - self.far
        # A patch that matches a neighbour was only shifted; one that matches a patch that changed too may have moved.
        matches = [
            torch.stack([in_place, nearby.amax(axis), cosines.amax(axis), (cosines - stayed).amax(axis) + 1], dim=-1)
            for axis, stayed in ((2, in_place.unsqueeze(1)), (1, in_place.unsqueeze(2)))
        ]

        first, second = self.project(before), self.project(after)
        own, difference = torch.stack([first, second], dim=1), torch.stack([first - second, second - first], dim=1)
        x = self.compare(torch.cat([own, difference, difference.abs()], dim=-1))
        x = x + self.distances(4 * (1 - torch.stack(matches, dim=1)))
        x, centres, gaps = self.grouping(self.blocks(x.flatten(0, 1)))
        patches = self.placing(self.last(x), centres, gaps).reshape(own.shape)
        return {
            "tokens": torch.cat([self.cls.expand(own.shape[0], 2, 1, -1), patches], dim=2),
            "appearance": self.appearance(own),
            "centres": centres.reshape(-1, 2, *centres.shape[1:]),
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
        Bottleneck(sizes.width, sizes.language.width, cls_bias=5.0),
        LanguageModel(sizes.language, ordered=True),
        frozen=True,
    )
