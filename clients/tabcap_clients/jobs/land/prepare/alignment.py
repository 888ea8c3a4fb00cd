"""Moving each date onto the last one, and saying what became of its shift."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from tabcap.results import Box
from tabcap_clients.jobs.land.grid import Grid, shape_of
from tabcap_clients.jobs.land.prepare.reader import DateReader
from tabcap_clients.jobs.land.prepare.registration import LARGEST_SHIFT, Shift, measure_shift
from tabcap_clients.jobs.land.prepare.selection import Selection
from tabcap_clients.jobs.land.scene import ShiftReport, ShiftState

LEEWAY = {"model": 1.0, "spectral": 0.15}  # pixels of misalignment that are not worth resampling for


def align(dates: Sequence[DateReader], grid: Grid, selection: Selection) -> list[ShiftReport]:
    """Give the readers their shifts. Each date is measured against the next, which resembles it most."""
    leeway, reports = LEEWAY[selection.method], []
    for earlier, later in reversed(list(pairwise(dates))):
        shift = measure_shift(partial(_greys, later, earlier), *grid.size)
        if shift is None:
            reports.append(ShiftReport(state="not measurable"))
        elif shift.is_too_large:
            reports.append(_report("too large", shift, selection.resolution))
        elif shift.largest < leeway:
            reports.append(_report("not needed", shift, selection.resolution))
        else:
            reports.append(_report("corrected", shift, selection.resolution))
            earlier.shift = shift.rounded(leeway)
    return reports[::-1]


def shift_warnings(reports: Sequence[ShiftReport], labels: Sequence[str]) -> Iterator[str]:
    for (earlier, later), report in zip(pairwise(labels), reports, strict=True):
        if report.state == "not measurable":
            yield (
                f"the shift between {earlier} and {later} could not be measured, since they show too little "
                "detail in common; they are compared as they lie"
            )
        elif report.state == "too large":
            yield (
                f"{earlier} is shifted from {later} by {report.pixels:.0f} pixels, and at "
                f"most {LARGEST_SHIFT} are corrected; mend its georeference, or the changes will be false"
            )


def _greys(reference: DateReader, other: DateReader, box: Box) -> tuple[np.ndarray, np.ndarray]:
    return _grey(reference, box), _grey(other, box)


def _grey(date: DateReader, box: Box) -> np.ndarray:
    missing, clouded = date.masks(box, shape_of(box))
    return np.where(missing | clouded, np.nan, date.picture(box, shape_of(box)).mean(axis=0))


def _report(state: ShiftState, shift: Shift, resolution: float | None) -> ShiftReport:
    x, y = shift.typical.round(2) + 0  # adding 0 turns −0.0 into 0.0
    length = float(np.hypot(*shift.typical))
    return ShiftReport(
        state=state,
        x_pixels=x,
        y_pixels=y,
        pixels=round(length, 2),
        largest_pixels=round(shift.largest, 2),
        metres=resolution and round(length * resolution, 2),
    )
