"""The pictures that a job compared, whether or not it found anything there: pairs, tiles and a camera's samples."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from tabcap import InputError
from tabcap.alignment import aligned_before
from tabcap.images import read_pair
from tabcap.results import Alignment, Box
from tabcap_clients.jobs.publishing import Publisher

if TYPE_CHECKING:
    from tabcap_clients.jobs.cameras.state import Camera
    from tabcap_clients.jobs.land.prepare.stack import Stack
    from tabcap_clients.jobs.land.publisher import RasterPublisher

LARGEST_SIDE = 1024  # at which a raster is read
LIVE_SECONDS = 24 * 3600  # of a live camera, the samples of this long are listed

Pair = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Place:
    id: str
    """Its row's."""
    title: str
    scene: str
    window: Box
    time: float | None = None


class Places(ABC):
    def __init__(self, job: Publisher[Any]) -> None:
        self._job = job

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:  # noqa: B027
        """Only a raster's files stay open."""

    def __iter__(self) -> Iterator[Place]:
        return filter(None, map(self._place_of, self._job.answers))

    def get(self, id: str) -> Place:
        row = self._job.answers.get(id)
        if place := row and self._place_of(row):
            return place
        raise InputError(f'the job no longer has the pictures of "{id}"')

    @abstractmethod
    def pictures(self, place: Place) -> Pair:
        """Before and after, in line with each other."""

    @abstractmethod
    def _place_of(self, row: Any) -> Place | None:
        """None for a row that has nothing to show."""


class Pairs(Places):
    def pictures(self, place: Place) -> Pair:
        row, source = self._job.answers.get(place.id), Path(self._job.run.settings["source"])
        assert row
        folder = source if source.is_dir() else source.parent
        before, after = read_pair(folder / row.before, folder / row.after)
        alignment = getattr(row, "alignment", None)
        return aligned_before(before, after, alignment and Alignment.model_validate(alignment)), after

    def _place_of(self, row: Any) -> Place | None:
        return row.size and Place(row.id, row.caption, row.id, (0, 0, row.size[0], row.size[1]))


class Samples(Places):
    def __iter__(self) -> Iterator[Place]:
        last = self._camera().last
        start = last.time - LIVE_SECONDS if last and self._job.run.command == "watch" else None
        return filter(None, map(self._place_of, self._job.answers.between(start, None)))

    @cached_property
    def _name(self) -> str:
        return self._camera().name

    def _camera(self) -> "Camera":
        from tabcap_clients.jobs.cameras.state import load_camera  # it needs libraries that a batch does not

        return load_camera(self._job.store)

    def pictures(self, place: Place) -> Pair:
        row = self._job.answers.get(place.id)
        assert row
        return read_pair(*(self._job.folder / name for name in row.pictures))

    def _place_of(self, row: Any) -> Place | None:
        if len(row.pictures) != 2 or not row.size:
            return None
        return Place(row.id, row.timestamp or row.caption, self._name, (0, 0, row.size[0], row.size[1]), row.time)


class Tiles(Places):
    """The rasters are opened at first use. GDAL's settings belong to a thread, so one thread does all the reading."""

    def __init__(self, job: Publisher[Any]) -> None:
        super().__init__(job)
        self._reader, self._files = ThreadPoolExecutor(1), ExitStack()
        self._stack: Stack | None = None

    def __exit__(self, *_: object) -> None:
        self._reader.submit(self._files.close)
        self._reader.shutdown()

    def pictures(self, place: Place) -> Pair:
        return self.read(self._intervals.index(place.scene), place.window)

    def read(self, interval: int, window: Box) -> Pair:
        return self._reader.submit(self._read, interval, window).result()

    @property
    def _intervals(self) -> list[str]:
        return [interval.name for interval in cast("RasterPublisher", self._job).scene.intervals]

    def _read(self, interval: int, window: Box) -> Pair:
        from tabcap_clients.jobs.land import reopen  # it needs libraries that a camera's user does not install

        self._stack = self._stack or self._files.enter_context(reopen(self._job.store))
        width, height = window[2] - window[0], window[3] - window[1]
        zoom = min(1, LARGEST_SIDE / max(width, height))
        reading = self._stack.read(interval, window, (round(height * zoom), round(width * zoom)))
        return reading.before, reading.after

    def _place_of(self, row: Any) -> Place | None:
        if row.score is None:
            return None
        return Place(
            row.id, f"the tile at {row.window[0]:,}, {row.window[1]:,}", self._intervals[row.interval], row.window
        )


def places_of(job: Publisher[Any]) -> Places:
    kinds: dict[str, type[Places]] = {"batch": Pairs, "raster": Tiles, "camera": Samples, "watch": Samples}
    return kinds[job.run.command](job)
