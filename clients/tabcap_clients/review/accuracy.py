"""A raster job's accuracy statement: its stored sample, the labels given to it, and accuracy.json."""

import json
from typing import Any, Self

import numpy as np
import rasterio
import shapely
from pydantic import BaseModel

from tabcap import InputError
from tabcap.categories import CLOUD, COVERS, OTHER
from tabcap.files import file_hash, replacing
from tabcap_clients.jobs.land.grid import grid_of, ground_areas
from tabcap_clients.jobs.rows import digest
from tabcap_clients.jobs.run import Run
from tabcap_clients.jobs.store import Store
from tabcap_clients.review.estimates import Z, estimate
from tabcap_clients.review.sampling import UNCHANGED, Point, Stratum, draw

FILE, MAP = "accuracy.json", "changes.tif"
UNSURE = "cannot tell"
OLD_MAP = "the map has changed since the sample was drawn: the areas hold, but the accuracies are the earlier map's"


class Design(BaseModel):
    strata: list[Stratum]
    points: list[Point]
    pixel_m2: float | None
    map_hash: str


class Sample:
    """The store keeps one for each size and set of rasters, so that asking for another loses no label."""

    def __init__(self, store: Store, key: str) -> None:
        self._store, self.key = store, key
        design = store.load(key, Design)
        assert design
        self.design = design
        covers = [cover for cover in COVERS if cover != CLOUD]
        self.classes = list(dict.fromkeys([UNCHANGED, *covers, *(one.mapped for one in design.strata), OTHER]))

    @classmethod
    def open(cls, store: Store, size: int) -> Self:
        """The one of this size, which is drawn if there is none yet. From now on accuracy.json is about it."""
        key = f"{_latest(store)} of {size}"
        design = None if store.read(key) else _design(store, size)
        with store.transaction(durable=True):
            if design and not store.read(key):  # another process may have been quicker
                store.save(key, design)
            store.write(_latest(store), key.encode())
        return cls(store, key)

    def labels(self) -> list[str | None]:
        return json.loads(self._store.read(f"{self.key} labels") or b"null") or [None] * len(self.design.points)

    def label(self, index: int, name: str) -> None:
        if name not in (*self.classes, UNSURE) or index not in range(len(self.design.points)):
            raise InputError("the sample has no such point or class")
        with self._store.transaction(durable=True):
            labels = self.labels()
            labels[index] = name
            self._store.write(f"{self.key} labels", json.dumps(labels).encode())

    def statement(self) -> dict[str, Any]:
        labels, strata = self.labels(), self.design.strata
        classes = [name for name in self.classes if name in labels or any(one.mapped == name for one in strata)]
        counts = np.zeros((len(strata), len(classes)), int)
        for point, label in zip(self.design.points, labels, strict=True):
            if label in classes:
                counts[point.stratum, classes.index(label)] += 1
        warnings = [OLD_MAP] if file_hash(self._store.folder / MAP) != self.design.map_hash else []
        if None in labels:
            warnings.append(f"{labels.count(None):,} of the {len(labels):,} points have no label yet")
        if UNSURE in labels:
            warnings.append(f"{labels.count(UNSURE):,} could not be told, and count as the rest of their strata do")
        statement = {
            "format_version": 1,
            "sample_size": len(labels),
            "labelled": int(counts.sum()),
            "warnings": warnings,
            "classes": classes,
            "unit": "m2" if self.design.pixel_m2 else "pixels",
            "strata": [one.model_dump() | {"counts": row} for one, row in zip(strata, counts.tolist(), strict=True)],
        }
        # A stratum of one pixel cannot have two points, but its one point leaves no doubt.
        counts[[one.pixels == 1 for one in strata]] *= 2
        if counts.sum(axis=1).min() < 2:
            warnings.append("there are no estimates until every stratum has two labelled points")
            return statement
        return statement | self._estimates(counts, classes)

    def _estimates(self, counts: np.ndarray, classes: list[str]) -> dict[str, Any]:
        sizes = np.array([one.pixels for one in self.design.strata])
        found = estimate(counts, sizes, np.array([classes.index(one.mapped) for one in self.design.strata]))
        whole = sizes.sum() * (self.design.pixel_m2 or 1)
        areas = [
            {
                "class": name,
                "mapped_area": _number(whole * found.matrix[at].sum(), 1),
                "area": _number(whole * found.shares[at], 1),
                "interval_95": [_number(whole * found.lows[at], 1), _number(whole * found.highs[at], 1)],
                "standard_error": _number(whole * found.share_errors[at], 1),
                "users_accuracy": _number(found.users[at]),
                "users_accuracy_margin": _number(Z * found.user_errors[at]),
                "producers_accuracy": _number(found.producers[at]),
                "producers_accuracy_margin": _number(Z * found.producer_errors[at]),
            }
            for at, name in enumerate(classes)
        ]
        return {
            "error_matrix": found.matrix.round(8).tolist(),
            "overall_accuracy": _number(found.overall),
            "overall_accuracy_margin": _number(Z * found.overall_error),
            "areas": areas,
        }


def write_accuracy(store: Store) -> None:
    """accuracy.json, if a sample of these rasters has been drawn."""
    if key := store.read(_latest(store)):
        with replacing(store.folder / FILE) as draft:
            draft.write_text(json.dumps(Sample(store, key.decode()).statement(), indent=2) + "\n", encoding="utf-8")
    elif store.execute("SELECT 1 FROM state WHERE name LIKE 'kept sample %'"):  # the file is about other rasters
        (store.folder / FILE).unlink(missing_ok=True)


def _latest(store: Store) -> str:
    """The name under which the store says which sample of these rasters was opened last."""
    run = store.load("run", Run)
    assert run
    return f"kept sample {digest(*map(run.settings.get, ('before', 'after', 'later', 'aoi')))}"


def _design(store: Store, size: int) -> Design:
    path = store.folder / MAP
    with rasterio.open(path) as raster:
        grid = grid_of(raster)
    (area,) = ground_areas([shapely.box(*grid.box)], grid)
    strata, points = draw(path, size, np.random.default_rng())
    pixel_m2 = area and area / (grid.width * grid.height)
    return Design(strata=strata, points=points, pixel_m2=pixel_m2, map_hash=file_hash(path))


def _number(value: float, digits: int = 4) -> float | None:
    return None if np.isnan(value) else round(float(value), digits)
