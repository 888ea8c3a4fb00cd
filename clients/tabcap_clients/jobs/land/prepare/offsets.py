"""Sentinel-2 has added 1000 to its numbers since January 2022. Some providers take it off, and metadata often errs.

So outside a whole product the pixels decide: no number of a band that holds the offset is far below 1000, and one
place's darkest ground is about as dark on every date.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from tabcap import InputError
from tabcap_clients.jobs.land.grid import Grid
from tabcap_clients.jobs.land.open.acquisition import Acquisition
from tabcap_clients.jobs.land.open.bands import Band
from tabcap_clients.jobs.land.open.layers import Layer
from tabcap_clients.jobs.land.open.products import OFFSET_DAY, SENTINEL_OFFSET
from tabcap_clients.jobs.land.prepare.selection import Selection

OFFSET = -SENTINEL_OFFSET
TOO_DARK = 850  # for numbers that hold the offset; correcting the atmosphere takes water a little below 1000
FAR_TOO_DARK = 600  # what it takes to overrule an offset that is declared
ALIKE = 350  # by which haze and the season move the darkest ground
METRES = (9, 21)  # the resolutions of bands that may be Sentinel-2's without saying so
SAMPLE = (128, 128)
_BY_DAY, _UNSAID, _DECLARED, _SURE = range(4)  # how well it is known whether a date holds the offset


@dataclass
class _Date:
    floors: np.ndarray
    """The darkest numbers of each band."""
    is_declared: bool
    holds: bool
    certainty: int


def correct_offsets(
    acquisitions: Sequence[Acquisition], selection: Selection, grid: Grid, titles: Sequence[str]
) -> bool:
    """Gives the bands the offset that their numbers hold, with a warning. Returns whether any had another."""
    may_be_sentinel = "nir" in selection.roles and METRES[0] <= (selection.resolution or 0) <= METRES[1]
    may_be_sentinel |= any(one.is_sentinel for one in acquisitions)
    if not may_be_sentinel or all(one.is_whole for one in acquisitions):
        return False
    dates = {
        at: date for at, bands in enumerate(selection.spectra) if (date := _measured(acquisitions[at], bands[:4], grid))
    }
    if not dates:
        return False
    surest = max(dates.values(), key=lambda date: (date.certainty, -date.floors.sum()))
    ground = surest.floors - OFFSET * surest.holds
    corrected = False
    for at, date in dates.items():
        if date.certainty < _SURE:
            gaps = date.floors - ground
            if abs(np.median(gaps)) < ALIKE:
                date.holds = False
            elif abs(np.median(gaps) - OFFSET) < ALIKE and np.ptp(gaps) < 2 * ALIKE:
                date.holds = True
        if date.holds != date.is_declared:
            _set_offset(acquisitions[at], date.holds, titles[at])
            corrected = True
    return corrected


def _measured(acquisition: Acquisition, bands: Sequence[Band], grid: Grid) -> _Date | None:
    """None for what cannot be Sentinel-2's numbers."""
    if not bands or not all(map(_holds_counts, bands)):
        return None
    floors = []
    for band in bands:
        with suppress(InputError):
            values = Layer([replace(band, scale=1, offset=0)], grid, None).read(grid.box, SAMPLE, quick=True)
            floors += [np.percentile(values[values > 0], 1)] if (values > 0).any() else []
    if len(floors) < len(bands):
        return None
    date = _Date(np.array(floors), is_declared=bool(bands[0].offset), holds=bool(bands[0].offset), certainty=_UNSAID)
    if acquisition.is_whole:
        date.certainty = _SURE
    elif np.count_nonzero(date.floors < (FAR_TOO_DARK if date.is_declared else TOO_DARK)) >= min(2, len(floors)):
        date.holds, date.certainty = False, _SURE
    elif acquisition.is_product:
        date.certainty = _DECLARED
    elif acquisition.is_sentinel and acquisition.day and f"{acquisition.day:%Y%m%d}" >= OFFSET_DAY:
        date.holds, date.certainty = True, _BY_DAY
    return date


def _holds_counts(band: Band) -> bool:
    is_whole_number = band.dataset.dtypes[band.index - 1] in ("uint16", "int16")
    return is_whole_number and band.scale in (1, 1e-4) and round(band.offset / band.scale) in (0, -OFFSET)


def _set_offset(acquisition: Acquisition, holds: bool, title: str) -> None:
    acquisition.bands = [
        replace(band, offset=-OFFSET * holds * band.scale) if band.is_light and _holds_counts(band) else band
        for band in acquisition.bands
    ]
    acquisition.has_corrected_offset = True
    if holds:
        acquisition.warnings.append(
            f"{title} seems to hold Sentinel-2's offset of 1000 without declaring it, so it is taken off"
        )
    else:
        acquisition.warnings.append(
            f"{title} declares Sentinel-2's offset of 1000, but its numbers do not hold it, so it is ignored"
        )
