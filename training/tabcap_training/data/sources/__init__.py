"""The ways to make scenes from labelled images. A new one is a file and a line in `SOURCES`."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from tabcap_training.data.labelled import Labelled
from tabcap_training.data.scene import Scene
from tabcap_training.data.sources import (
    camera,
    car_parks,
    changes,
    covers,
    footprints,
    land,
    objects,
    overhead,
    settlements,
    surveillance,
    towns,
)


class Source(Protocol):
    def scene(self, size: int, rng: np.random.Generator) -> Scene: ...


SOURCES: dict[str, Callable[[list[list[Labelled]]], Source]] = {
    "changes": changes.Changes,
    "objects": objects.Objects,
    "groups": objects.Groups,
    "companions": objects.Companions,
    "camera": camera.Camera,
    "overhead": overhead.Overhead,
    "surveillance": surveillance.Surveillance,
    "land": land.Land,
    "covers": covers.Covers,
    "settlements": settlements.Settlements,
    "towns": towns.Towns,
    "car-parks": car_parks.CarParks,
    "yards": car_parks.Yards,
    "lots": car_parks.Lots,
    "footprints": footprints.Footprints,
}
USE_GROUND = {
    "overhead",
    "surveillance",
    "land",
    "covers",
    "settlements",
    "towns",
    "footprints",
    "car-parks",
    "yards",
    "lots",
}
"""The sources that have a use for a folder without objects: its ground, seasons and weather."""
