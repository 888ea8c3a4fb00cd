"""Outlines of the buildings and vehicles in one image from above, whether or not they have changed.

A small U-Net: the backbone's patches say what is there, and the image's own colours say where its edges are.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tabcap.spec import OutlinerSpec

WIDTHS = (16, 32, 64)  # channels at 4, 2 and 1 cells along a patch's side
CELLS = 2 ** len(WIDTHS)  # of the colours that it reads and the maps that it draws, along a patch's side


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.convolution(F.relu(x))


class FootprintHead(nn.Module):
    def __init__(self, spec: OutlinerSpec, features: int, grid: int) -> None:
        super().__init__()
        self.grid, self.features = grid, features
        fine, middle, coarse = WIDTHS
        self.dropout = nn.Dropout(2 * spec.dropout)
        self.project = nn.Linear(features, coarse)
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv2d(narrow, wide, 4, stride=2, padding=1), Residual(wide))
            for narrow, wide in ((3, fine), (fine, middle), (middle, coarse))
        )
        self.up = nn.ModuleList(
            nn.Sequential(*(Residual(wide) for _ in range(depth)), nn.ReLU(), _doubled(wide, narrow))
            for wide, narrow, depth in ((coarse, middle, 3), (middle, fine, 2), (fine, len(spec.footprints) + 1, 2))
        )

    def forward(self, patches: Tensor, colours: Tensor) -> Tensor:
        """Logits [batch, kinds + 1, side, side]: a cell shows that kind of thing; it lies well inside one thing."""
        x = colours - colours.mean((2, 3), keepdim=True)
        x = x / ((x * x).mean((1, 2, 3), keepdim=True) + 0.05).sqrt()
        skips = []
        for down in self.down:
            x = down(x)
            skips.append(x)
        x = F.linear(patches, self._projection(), self.project.bias).permute(0, 3, 1, 2)
        for up, skip in zip(self.up, reversed(skips), strict=True):
            x = up(x + skip)
        return x

    def laid_out(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """An image's features as the patches [batch, grid, grid, width] and the colours [batch, 3, side, side]."""
        patches = features[..., : self.features].reshape(-1, self.grid, self.grid, self.features)
        rows = features[..., -3 * CELLS**2 :].reshape(-1, self.grid, CELLS, 3 * CELLS).transpose(1, 2)
        return patches, rows.reshape(-1, self.grid * CELLS, self.grid * CELLS, 3).permute(0, 3, 1, 2)

    def _projection(self) -> Tensor:
        """Dropping the matrix's columns costs far less than dropping each patch's features."""
        if not self.training:
            return self.project.weight
        return self.project.weight * self.dropout(torch.ones_like(self.project.weight[:1]))


def _doubled(wide: int, narrow: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(wide, 4 * narrow, 1), nn.PixelShuffle(2))
