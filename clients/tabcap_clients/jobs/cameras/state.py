"""What a camera's store holds besides its rows and events."""

import io
from collections.abc import Mapping
from datetime import datetime

import numpy as np
from pydantic import BaseModel

from tabcap_clients.jobs.cameras.finder import FinderMemory
from tabcap_clients.jobs.cameras.samples import Mark
from tabcap_clients.jobs.cameras.scene.observer import ObserverMemory
from tabcap_clients.jobs.cameras.sources.clock import timestamp
from tabcap_clients.jobs.cameras.sources.position import Position
from tabcap_clients.jobs.store import Store

CAMERA, PROGRESS, PIXELS = "camera", "camera progress", "settled picture"


class Camera(BaseModel):
    """The little that is needed to read its rows and events."""

    name: str = "camera"
    subject: str = "camera"
    """The report's title."""
    size: tuple[int, int] | None = None
    origin: datetime | None = None
    """The time of day at second 0."""
    is_timed: bool = True
    recordings: int = 0
    last: Mark | None = None
    """The latest sample that was looked at."""

    @property
    def last_seen(self) -> str | None:
        return timestamp(self.origin, self.last.time) if self.last else None


class Progress(BaseModel):
    """With the settled picture, all that is needed to carry on, even once the footage up to there is deleted."""

    reading: int = 0
    """Counts the times that the footage was begun. Things keep their numbers within one reading."""
    settings: str = ""
    """A digest of what shaped the settled picture."""
    observer: ObserverMemory | None = None
    finder: FinderMemory = FinderMemory()
    things: int = 0
    """The highest number that a thing has had."""
    position: Position | None = None
    source: str = ""
    """The footage of a converted folder that has no position."""
    start: datetime | None = None
    """As the operator gave it."""


def load_camera(store: Store) -> Camera:
    return store.load(CAMERA, Camera) or Camera()


def load_pixels(store: Store) -> dict[str, np.ndarray]:
    with np.load(io.BytesIO(store.read(PIXELS) or b"")) as arrays:
        return dict(arrays)


def save_pixels(store: Store, arrays: Mapping[str, np.ndarray]) -> None:
    np.savez(content := io.BytesIO(), allow_pickle=False, **arrays)
    store.write(PIXELS, content.getvalue())
