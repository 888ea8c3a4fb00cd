"""What the spectrum says a change is. It decides at coarse resolutions, and vetoes the model's names at any."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from tabcap.categories import OTHER, lead
from tabcap.results import Transition
from tabcap_clients.jobs.land.prepare.reflectance import Bands, contrast, index
from tabcap_clients.jobs.land.tiles import TileChange

NEEDED = ("green", "red", "nir")
WATER, VEGETATION, FIELD, SOIL, BUILT, BURN = "water", "vegetation", "field", "bare ground", "building", "burn scar"
GREEN, DENSE = 0.4, 0.65  # NDVI without haze
CLEAR_STEP = 0.15  # of an index, by which a cover differs from another and not just from itself
SHADOW_M2 = 10_000  # below it, dark ground that lacks water's colour is a shadow
RUDDY = 1.65  # red over blue, which soil exceeds and concrete does not
WHITE = 0.3  # reflectance

Evidence = Literal["burn", "development", "no development", "difference"]
"""What found a change. `no development` is a difference in which the learnt network saw no building work."""


@dataclass(frozen=True)
class Naming:
    category: str = OTHER
    event: Transition = "changed"
    before: str | None = None
    after: str | None = None
    doubt: str | None = None

    def given_to(self, change: TileChange) -> TileChange:
        # A pixel of 10 m cannot tell a house from its street, nor count houses.
        noun = {OTHER: None, BUILT: "built-up area"}.get(self.category, self.category)
        fields = {"category": self.category, "event": self.event, "object": noun, "object_score": None}
        fields |= {"before_object": self.before, "after_object": self.after, "doubt": self.doubt}
        return change.model_copy(update=fields | dict.fromkeys(("caption", "label"), "the ground has changed"))


def name_change(before: Bands, after: Bands, evidence: Evidence, area_m2: float) -> Naming:
    """From its mean reflectance on each date."""
    if evidence == "burn":
        return Naming(VEGETATION, "disappeared", VEGETATION, BURN)
    was, now = cover_of(before, area_m2), cover_of(after, area_m2)
    greening = float(index("ndvi", after) - index("ndvi", before))
    if (was == WATER) != (now == WATER):
        return Naming(WATER, "appeared" if now == WATER else "disappeared", was, now)
    stays_green = was == now == VEGETATION and greening > -CLEAR_STEP
    if evidence == "development" and was != WATER and not stays_green:
        return _development(was, now, before, greening)
    if _is_white(before) and now == VEGETATION:
        return Naming(after=now, doubt="white on the earlier date and green on the later: taken for cloud or snow")
    is_green_change = VEGETATION in (was, now) and abs(greening) >= CLEAR_STEP * (2 if was == now else 1)
    is_clearing = was != now and is_green_change and max(index("ndvi", before), index("ndvi", after)) >= DENSE
    if evidence != "difference" and not is_clearing and not _is_unmistakable(before, after, area_m2):
        return Naming(before=was, after=now, doubt="nothing was built or cleared: taken for light or the season")
    if is_green_change:
        return _green_change(was, now, before, after, greening)
    if was == now == VEGETATION and _is_shading(before, after):
        return Naming(before=was, after=now, doubt="the same vegetation, lighter or darker: taken for a shadow")
    return Naming(was, "changed", was, now) if was and was == now else Naming(before=was, after=now)


def cover_of(bands: Bands, area_m2: float) -> str | None:
    """None for what is neither green, wet nor the colour of soil: roofs, asphalt, rock, snow or shadow."""
    greenness, wetness = index("ndvi", bands), index("ndwi", bands)
    if "swir1" in bands and greenness < 0.2:  # which silt and algae do not brighten
        wetness = max(wetness, contrast(bands["green"], bands["swir1"]) - 0.1)
    is_dark = bands["nir"] < 0.05 and greenness < GREEN
    is_wet = wetness > 0.05 and bands["nir"] < 0.15
    if area_m2 >= SHADOW_M2 and (is_dark or is_wet):
        return WATER
    if is_wet and wetness > 2 * CLEAR_STEP:
        return WATER
    if greenness >= GREEN:
        return VEGETATION
    return SOIL if bands["red"] > RUDDY * bands.get("blue", bands["green"] / 1.3) else None


def is_contradicted(change: TileChange, before: Bands, after: Bands, indices: dict[str, float]) -> bool:
    """Whether the spectrum rules out the name. `indices` are those that the polygon is published with."""
    sign = {"appeared": 1, "disappeared": -1}.get(change.event or "")
    if sign is None:
        return False
    shown = after if sign > 0 else before
    if change.category == VEGETATION and change.after_object != BURN:
        return sign * (indices["ndvi_after"] - indices["ndvi_before"]) <= 0
    if change.category == WATER:
        return bool(index("ndvi", shown) >= DENSE or sign * (indices["ndwi_after"] - indices["ndwi_before"]) < -0.05)
    return change.category in (BUILT, "road", SOIL) and bool(index("ndvi", shown) >= DENSE)


def _development(was: str | None, now: str | None, before: Bands, greening: float) -> Naming:
    """Here the grey cover that the spectrum cannot name is what was built."""
    if now == VEGETATION and greening <= -CLEAR_STEP:
        now = SOIL  # with trees left standing among it
    was, now = was or BUILT, now or BUILT
    if was == VEGETATION and now == SOIL and index("ndvi", before) < DENSE:
        return Naming(SOIL, "appeared", was, now)  # earthworks on rough ground, and no loss of woods or meadows
    return Naming(*lead(was, now), was, now)


def _green_change(was: str | None, now: str | None, before: Bands, after: Bands, greening: float) -> Naming:
    """Crops and meadows are a lighter green than woods, and leave plain soil."""
    greener, other = (after, was) if greening > 0 else (before, now)
    if greener["green"] >= 0.06 and greener["nir"] >= 0.28 and other in (SOIL, VEGETATION):
        return Naming(FIELD, "changed", FIELD, FIELD)
    if was == now:  # thinned, or grown
        was, now = (None, now) if greening > 0 else (was, None)
    return Naming(VEGETATION, "appeared" if greening > 0 else "disappeared", was, now)


def _is_white(bands: Bands) -> bool:
    return bool(min(bands["green"], bands["red"], bands.get("blue", bands["green"])) >= WHITE)


def _is_shading(before: Bands, after: Bands) -> bool:
    """Every band is changed by about one factor."""
    factors = np.log([after[role] / before[role] for role in before])
    return bool(np.abs(factors - factors.mean()).max() < abs(factors.mean()))


def _is_unmistakable(before: Bands, after: Bands, area_m2: float) -> bool:
    """Too large for a shadow or a glint, and changed in colour by more than the light could do."""
    factors = np.log([(after[role] + 0.02) / (before[role] + 0.02) for role in before])
    return area_m2 >= 2 * SHADOW_M2 and bool(np.ptp(factors) >= 0.5)
