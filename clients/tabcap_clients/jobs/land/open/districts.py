"""Districts by their names, in the pixels of the grid."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import shapely

from tabcap import SetupError
from tabcap.classes import tidy_name
from tabcap_clients.jobs.land.grid import Grid
from tabcap_clients.jobs.land.open.polygons import PolygonFile, VectorLayer
from tabcap_clients.jobs.land.shapes import polygons_of

USUAL_FIELDS = ("district", "name")
_LIKE_A_NAME = re.compile(r"(?i)name|^nom|naam|district")


class Districts:
    def __init__(self, path: Path, field: str | None) -> None:
        self._file = PolygonFile(path, "--districts")
        self._names: list[str] = []
        self._guesses: list[str] = []
        for layer in self._file.layers:
            if layer.fields or field:
                self._names += map(_as_name, layer.fields[self._named(layer, field) if field else self._guess(layer)])
            else:
                self._names += [""] * len(layer.geometries)

    def warnings(self, grid: Grid) -> list[str]:
        guesses = [
            f'the districts are named by "{field}"; choose another with --district-field' for field in self._guesses
        ]
        return [*self._file.warnings(grid), *guesses]

    def on(self, grid: Grid) -> dict[str, shapely.MultiPolygon]:
        """Features that share a name are one district."""
        parts = defaultdict[str, list[shapely.Geometry]](list)
        for number, (name, geometry) in enumerate(zip(self._names, self._file.on(grid), strict=True), 1):
            if not geometry.is_empty:
                parts[name or f"district {number}"].append(geometry)
        return {name: polygons_of(geometries) for name, geometries in parts.items()}

    def _named(self, layer: VectorLayer, wanted: str) -> str:
        alike = (field for field in layer.fields if tidy_name(field).casefold() == tidy_name(wanted).casefold())
        if found := wanted if wanted in layer.fields else next(alike, None):
            return found
        raise SetupError(
            f'{self._file.title} has no field "{wanted}"; its fields are: {", ".join(layer.fields) or "none"}'
        )

    def _guess(self, layer: VectorLayer) -> str:
        """Of several fields of names, such as the country's and the county's, the one that tells most apart."""
        texts = [
            field for field, values in layer.fields.items() if values.dtype == object and any(map(_as_name, values))
        ]
        candidates = list(filter(_LIKE_A_NAME.search, texts))
        if not candidates and len(texts or layer.fields) > 1:
            raise SetupError(
                f"{self._file.title} does not say which field names the districts; give --district-field with one "
                f"of: {', '.join(layer.fields)}"
            )

        def fitness(field: str) -> tuple[bool, int]:
            return field.strip().casefold() in USUAL_FIELDS, len(set(map(str, layer.fields[field])))

        field = max(candidates or texts or layer.fields, key=fitness)
        if len(candidates) > 1 and not fitness(field)[0]:
            self._guesses.append(field)
        return field


def _as_name(value: object) -> str:
    if isinstance(value, np.ndarray):
        return ", ".join(map(_as_name, value))
    if isinstance(value, float | np.floating):  # as whole numbers come from a column that has gaps
        return "" if np.isnan(value) else f"{value:.15g}"
    return "" if value is None else tidy_name(str(value))
