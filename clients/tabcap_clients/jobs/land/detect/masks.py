"""Which pixels the spectrum shows to have changed: burns, water, building work, and any other difference."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import ndimage

from tabcap_clients.jobs.land.detect import burns, development
from tabcap_clients.jobs.land.detect.burns import Burns
from tabcap_clients.jobs.land.detect.covers import Evidence
from tabcap_clients.jobs.land.detect.development import Development
from tabcap_clients.jobs.land.detect.irmad import Alteration
from tabcap_clients.jobs.land.prepare.reflectance import Reflectance, index
from tabcap_clients.jobs.land.prepare.stack import Stack
from tabcap_clients.jobs.land.shapes import large_parts

MARGIN = 24  # pixels around a window that its answer depends on
FEWEST_PIXELS = 12  # of a burn or of building work
NOISE = 0.01  # reflectance
LEAST_WATER_M2 = 20_000  # a tower's shadow can look like less
MOSTLY = 0.5  # the share of a difference that is a burn or building work, from which the rest of it is too


@dataclass(frozen=True)
class SpectralMasks:
    """Fitted to one interval."""

    reflectance: Reflectance
    alteration: Alteration
    burns: Burns | None
    development: Development | None
    metres: float
    spreads: np.ndarray
    """Each band's standard deviation."""

    @classmethod
    def fit(cls, stack: Stack, interval: int) -> Self | None:
        """None if too little of it can be seen."""
        windows, metres = stack.samples(interval), stack.selection.metres
        alteration = Alteration.fit(windows, metres) if windows else None
        if alteration is None:
            return None
        reflectance = stack.overview.reflectance[interval]
        shows_burns = reflectance.is_calibrated and reflectance.has(*burns.ROLES)
        finest, coarsest = development.METRES
        shows_development = reflectance.is_calibrated and reflectance.has(*development.ROLES)
        shows_development &= finest <= metres <= coarsest
        return cls(
            reflectance,
            alteration,
            Burns.fit(windows, reflectance) if shows_burns else None,
            Development.fit(windows, reflectance, alteration) if shows_development else None,
            metres,
            np.nanstd(np.hstack([window.reshape(len(window), -1) for window in windows]), axis=1) + 1e-12,
        )

    def find(
        self, all_values: np.ndarray, clouded: np.ndarray, threshold: float
    ) -> Iterator[tuple[Evidence, np.ndarray]]:
        """Each kind's scores, which are 0 off its pixels. No pixel is of two kinds."""
        values = np.where(clouded, np.nan, all_values)
        differs, strengths = self.alteration.changes(values, threshold)
        kinds: dict[Evidence, np.ndarray] = {}
        if self.burns:
            kinds["burn"] = self.burns.scores(all_values)  # a shadow leaves ratios alone, and no cloud looks burnt
        if self.reflectance.is_calibrated and self.reflectance.has("green", "nir"):
            kinds["difference"] = self._shore_scores(values)
        if self.development:
            kinds["development"] = self._development_scores(self.development, values, threshold)
        taken = np.zeros(differs.shape, bool)
        for evidence, scores in kinds.items():
            own = (scores >= max(threshold, 1e-3)) & ~_beside(taken)
            own = large_parts(own, FEWEST_PIXELS)
            rest = _mostly_in(differs & ~taken, own) & ~own
            taken |= own | rest
            yield evidence, np.where(own, scores, rest * threshold)
        yield "no development" if self.development else "difference", strengths * (differs & ~taken)

    def _development_scores(self, network: Development, values: np.ndarray, threshold: float) -> np.ndarray:
        """The network looks at a pixel's surroundings, and so also fires on unchanged ground around a change."""
        before, after = self.reflectance.ground(values)
        differs = np.any([np.abs(after[role] - before[role]) >= NOISE for role in development.ROLES], axis=0)
        scores = network.scores(values)
        return scores * _mostly_in(scores >= threshold, differs)

    def _shore_scores(self, values: np.ndarray) -> np.ndarray:
        """Open water on one date and dry land on the other. IR-MAD takes a scene's only lake drying up for the rule."""
        dates = self.reflectance.by_date(self.reflectance.scaled(values).clip(1e-3))
        wet = [(index("ndwi", bands) > 0.2) & (bands["nir"] < 0.08) for bands in dates]
        dry = [(index("ndwi", bands) < 0) & (bands["nir"] > 0.12) for bands in dates]
        moved = ndimage.binary_opening((wet[0] & dry[1]) | (dry[0] & wet[1]), np.ones((3, 3)))
        return 0.9 * large_parts(moved, LEAST_WATER_M2 / self.metres**2)


def _beside(mask: np.ndarray) -> np.ndarray:
    """Along the edge of one kind of change, mixed pixels look like another."""
    return ndimage.binary_dilation(mask, iterations=3)


def _mostly_in(mask: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Those of its connected parts."""
    parts, count = ndimage.label(mask)
    shares = np.bincount(parts[other], minlength=count + 1) / np.bincount(parts.ravel()).clip(1)
    return mask & (shares >= MOSTLY)[parts]
