"""A key that changes whenever a tile's pixels would. Stored rows are matched by it, so its form must stay."""

import re
from pathlib import Path

from tabcap_clients.jobs.land.grid import common_grid
from tabcap_clients.jobs.land.open.borders import WHITE
from tabcap_clients.jobs.land.open.names import is_address
from tabcap_clients.jobs.land.prepare.reader import DateReader
from tabcap_clients.jobs.land.prepare.stack import Stack
from tabcap_clients.jobs.rows import digest, file_stamp

SPECTRAL_RULES = 2  # raise it when the spectrum finds or names changes otherwise, so that stored tiles are done again


def key_of(stack: Stack, threshold: float | None) -> str:
    stamp, treatment = file_stamp(*_files_behind(stack)), _treatment(stack)
    return digest(stamp, treatment, threshold) if treatment or threshold is not None else stamp


def _treatment(stack: Stack) -> dict[str, object]:
    """What decides the pixels besides the files and the choice of bands; empty if they are as stored."""
    stored = stack.selection.grids
    is_cut = stack.grid != common_grid(stored, stack.inputs.titles)
    is_turned = any(grid != grid.north_up() for grid in stored)
    shifts = [_shift(date) for date in stack.dates]
    borders = [layer.border for date in stack.dates for layer in date.picture_layers if layer.border]
    steps = {
        "grid": (is_cut or is_turned) and (stack.grid.transform[:6], stack.grid.box),
        "shifts": any(shifts) and shifts,
        "white border": any(border.value == WHITE for border in borders),
        "product": any(one.is_product for one in stack.acquisitions) and stack.overview.stretch.description,
        "offsets": [at for at, one in enumerate(stack.acquisitions) if one.has_corrected_offset],
        "clouds": stack.overview.has_found_clouds or any(date.mask_kind for date in stack.dates),
        "spectral": stack.selection.method == "spectral" and SPECTRAL_RULES,
    }
    return {name: step for name, step in steps.items() if step}


def _shift(date: DateReader) -> object:
    return date.shift and date.shift.at(date.shift.xs, date.shift.ys).round(2).tolist()


def _files_behind(stack: Stack) -> list[Path]:
    """What the pixels come from: a VRT's sources too, and the archive of a path into one, but not a GIS's sidecars."""
    layers = [layer for date in stack.dates for layer in date.layers(stack.selection.method)]
    names = {name for layer in layers for name in layer.dataset.files if not name.endswith((".aux.xml", ".ovr"))}
    names = {name for name in names if not is_address(name)}
    paths = (Path(re.sub(r"^(/vsi\w+/)+|[{}]", "", name)) for name in names)
    return sorted({next(filter(Path.is_file, (path, *path.parents)), path) for path in paths})
