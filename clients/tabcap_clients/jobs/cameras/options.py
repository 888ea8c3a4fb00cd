"""What the operator says about one camera, whether it is recorded or live."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tabcap import SetupError
from tabcap.images import Stretch, read_image
from tabcap_clients.jobs.cameras.events import DWELL
from tabcap_clients.jobs.cameras.scene.areas import is_mask, same_shape, split_zone
from tabcap_clients.jobs.rows import file_stamp


@dataclass(frozen=True, kw_only=True)
class CameraOptions:
    name: str | None = None
    every: float | None = None
    baseline: Path | None = None
    ignore: list[str] = field(default_factory=list)
    tiles: int = 1
    zones: list[str] = field(default_factory=list)
    dwell: float = DWELL

    def __post_init__(self) -> None:
        for option, seconds in (("--every", self.every or 0), ("--dwell", self.dwell)):
            if not 0 <= seconds < math.inf:
                raise SetupError(f"{option} takes a number of seconds from 0, not {seconds}")
        for zone in self.zones:
            split_zone(zone)

    @property
    def masks(self) -> list[Path]:
        return [Path(area) for area in self.ignore if is_mask(area)]

    def settings(self) -> dict[str, Any]:
        """Those that decide what the model is shown."""
        return {
            "baseline": self.baseline and [str(self.baseline.resolve()), file_stamp(self.baseline)],
            "ignore": [[Path(area).name, file_stamp(area)] if is_mask(area) else area for area in self.ignore],
            "tiles": self.tiles,
        }

    def read_baseline(
        self, size: tuple[int, int], warnings: list[str], stretch: Stretch | None = None
    ) -> np.ndarray | None:
        if not self.baseline:
            return None
        pixels = read_image(self.baseline, "baseline", stretch)
        if not same_shape(pixels.shape[1::-1], size):
            warnings.append(
                "the baseline is {}×{} and the footage {}×{}: it is stretched to fit, and must show the same "
                "view".format(*pixels.shape[1::-1], *size)
            )
        return pixels
