"""The outliner's encoder: frozen features of each image, compared in place, and masks drawn from the comparison.

The two images are treated alike, so swapping them swaps the maps and the masks exactly.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabcap.spec import OutlinerSpec
from tabcap_training.models.blocks import Mlp
from tabcap_training.models.dinov2 import Dinov2
from tabcap_training.models.footprints import CELLS, FootprintHead

DETAIL = 16  # channels at the masks' resolution
LOOKS = 96  # channels of the backbone by which changes of land are compared; no training moves them


class PatchFeatures(Dinov2):
    """Each patch's features from several depths, followed by its own colours at the masks' and footprints' sizes."""

    shrink: Tensor

    def __init__(self, spec: OutlinerSpec, grid: int) -> None:
        super().__init__(spec.backbone, spec.patch, grid, spec.taps)
        kernels = [_shrinking(spec.patch, cells) for cells in (spec.cells, *([CELLS] if spec.footprints else []))]
        # The cache of features is named by the persistent weights, and must tell the two layouts apart.
        self.register_buffer("shrink", torch.cat(kernels), persistent=bool(spec.footprints))

    def forward(self, images: Tensor) -> Tensor:
        colours = F.conv2d(images, self.shrink, stride=self.patches.stride).flatten(2).transpose(1, 2)
        return torch.cat([super().forward(images), colours], dim=-1)


def _shrinking(patch: int, cells: int) -> Tensor:
    """The kernel that gives the mean colour of each of a patch's cells."""
    shares = torch.eye(cells).repeat_interleave(patch, 1).view(cells, patch, -1).sum(-1) / patch
    return torch.einsum("yi,xj,cd->yxcdij", shares, shares, torch.eye(3)).flatten(0, 2)


class ContextBlock(nn.Module):
    """Mixes each patch with its neighbours, with the whole image, and with the same patch of the other image."""

    def __init__(self, width: int, grid: int) -> None:
        super().__init__()
        self.grid, self.width = grid, width
        self.mix = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.whole = nn.Linear(width, width)
        self.other = nn.Parameter(torch.zeros(width))
        self.norm = nn.LayerNorm(width)
        self.mlp = Mlp(width, 2 * width, F.relu)

    def forward(self, x: Tensor) -> Tensor:
        """[batch, 2, patches, width]."""
        square = x.reshape(-1, self.grid, self.grid, self.width).permute(0, 3, 1, 2)
        x = x + self.mix(square).permute(0, 2, 3, 1).reshape(x.shape) + self.other * swapped(x)
        return x + self.mlp(self.norm(x + self.whole(x.mean(2, keepdim=True))))


def swapped(x: Tensor) -> Tensor:
    """With the two images on axis 1 exchanged."""
    return torch.cat([x[:, 1:], x[:, :1]], dim=1)


class MaskHead(nn.Module):
    """Spreads each token over its patch's cells, and lets the two images' own colours move the edges."""

    def __init__(self, spec: OutlinerSpec, grid: int) -> None:
        super().__init__()
        self.grid, self.cells = grid, spec.cells
        self.spread = nn.Linear(spec.width, spec.cells**2 * DETAIL)
        self.colours = nn.Conv2d(8, DETAIL, 3, padding=1)
        self.refine = nn.Conv2d(DETAIL, DETAIL, 3, padding=1)
        self.out = nn.Linear(DETAIL, 2)

    def forward(self, tokens: Tensor, colours: Tensor) -> Tensor:
        """Logits [batch, 2, side, side, 2]: the cell has changed; it lies between two instances."""
        cells = colours.reshape(-1, 2, self.grid**2 * self.cells**2, 3)
        centred = cells - cells.mean(2, keepdim=True)
        own = centred / ((centred * centred).mean((2, 3), keepdim=True) + 0.02).sqrt()
        difference = own - swapped(own)
        sizes = [x.abs().mean(-1, keepdim=True) for x in (difference, cells - swapped(cells))]
        seen = self.colours(self._image(torch.cat([own, difference, *sizes], dim=-1), 8))
        x = F.relu(self._image(self.spread(tokens), DETAIL) + seen)
        x = x + F.relu(self.refine(x))
        side = self.grid * self.cells
        return self.out(x.permute(0, 2, 3, 1)).reshape(-1, 2, side, side, 2)

    def _image(self, x: Tensor, channels: int) -> Tensor:
        """Cells listed patch by patch → [batch × 2, channels, side, side]."""
        rows = x.reshape(-1, self.grid, self.cells, self.cells * channels).transpose(1, 2)
        return rows.reshape(-1, self.grid * self.cells, self.grid * self.cells, channels).permute(0, 3, 1, 2)


class OutliningComparison(nn.Module):
    far: Tensor

    def __init__(self, spec: OutlinerSpec, features: int, grid: int) -> None:
        super().__init__()
        self.sizes, self.tenth = [features] * len(spec.taps) + [3 * spec.cells**2], 1 + grid**2 // 10
        self.dropout = nn.Dropout(spec.dropout)
        self.project = nn.Linear(sum(self.sizes), spec.width)
        self.compare = nn.Linear(4 * spec.width, spec.width)
        self.distances = nn.Linear(len(spec.taps) + 3, spec.width, bias=False)
        self.blocks = nn.Sequential(*(ContextBlock(spec.width, grid) for _ in range(spec.blocks)))
        self.norm = nn.LayerNorm(spec.width)
        self.masks = MaskHead(spec, grid)
        self.footprints = FootprintHead(spec, features * len(spec.taps), grid) if spec.footprints else None
        self.kinds = nn.Linear(spec.width, len(spec.categories))
        self.land = nn.Linear(spec.width, 1)
        self.cls = nn.Parameter(torch.randn(spec.width))
        self.appearance = nn.Linear(spec.width, spec.appearance_width)
        cells = torch.cartesian_prod(torch.arange(grid), torch.arange(grid)).float()
        self.register_buffer("far", 2.0 * (torch.cdist(cells, cells, p=torch.inf) > 1), persistent=False)

    def forward(self, before: Tensor, after: Tensor) -> dict[str, Tensor]:
        """What `compared` gives, each patch's `looks`, and any `footprints` [batch, 2, kinds + 1, side, side]."""
        encoded, last_tap = self.compared(before, after), sum(self.sizes[:-2])
        looks = slice(last_tap, last_tap + min(LOOKS, self.sizes[0]))
        encoded["looks"] = torch.stack([before[..., looks], after[..., looks]], dim=1)
        if self.footprints:
            dates = [self.footprints(*self.footprints.laid_out(features)) for features in (before, after)]
            encoded["footprints"] = torch.stack(dates, dim=1)
        return encoded

    def compared(self, before: Tensor, after: Tensor) -> dict[str, Tensor]:
        """`tokens` [batch, 2, N, width], and what the regions are made from. All but `appearance` are logits.

        `masks` is [batch, 2, side, side, 2]; `kinds` [batch, 2, patches, categories] parts a house from its road;
        `land` [batch, 1] says that the pair is seen from above.
        """
        before, after = before[..., : sum(self.sizes)], after[..., : sum(self.sizes)]
        (*depths, colours), (*later_depths, later_colours) = (x.split(self.sizes, dim=-1) for x in (before, after))
        # The features are layer-normed, so these are cosines. A patch that matches a neighbour was only shifted.
        in_place = [(first * second).mean(-1) for first, second in zip(depths, later_depths, strict=True)]
        cosines = depths[-1] @ later_depths[-1].transpose(1, 2) / self.sizes[0]
        usual, nearby = in_place[-1].mean(1, keepdim=True).expand_as(in_place[-1]), cosines - self.far
        matches = [torch.stack([*in_place, usual, nearby.amax(axis), cosines.amax(axis)], dim=-1) for axis in (2, 1)]

        # The same features are dropped from both images, or that would be a change.
        weight = (
            self.project.weight * self.dropout(torch.ones_like(self.project.weight[:1]))
            if self.training
            else self.project.weight
        )
        own = torch.stack([F.linear(x, weight, self.project.bias) for x in (before, after)], dim=1)
        difference = own - swapped(own)
        x = self.compare(torch.cat([own, difference, difference.abs(), own * swapped(own)], dim=-1))
        patches = self.norm(self.blocks(x + self.distances(4 * (1 - torch.stack(matches, dim=1)))))
        return {
            "tokens": torch.cat([self.cls.expand(own.shape[0], 2, 1, -1).to(patches.dtype), patches], dim=2),
            "masks": self.masks(patches, torch.stack([colours, later_colours], dim=1)),
            "kinds": self.kinds(patches),
            "land": self.land(patches.mean((1, 2))),
            "appearance": self.appearance(own),
            # Two views of one place keep some patches alike however much has changed; unrelated pictures keep none.
            "similarity": in_place[-1].topk(self.tenth).values[:, -1:],
        }
