"""The ways to make scenes from labelled images. A new one is a file and a line in `SOURCES`."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from tabcap_training.data.labelled import Labelled
from tabcap_training.data.scene import Scene
from tabcap_training.data.sources import camera, changes, objects, overhead


class Source(Protocol):
    def scene(self, size: int, rng: np.random.Generator) -> Scene: ...


SOURCES: dict[str, Callable[[list[list[Labelled]]], Source]] = {
    "changes": changes.Changes,
    "objects": objects.Objects,
    "groups": objects.Groups,
    "companions": objects.Companions,
    "camera": camera.Camera,
    "overhead": overhead.Overhead,
}
