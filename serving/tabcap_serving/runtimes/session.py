"""What a runtime must offer: one loaded graph."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

from tabcap.tensors import Tensors, join, row_count, split


class Session(ABC):
    rows_per_call: int
    """The most that `run` gives to one call."""

    @abstractmethod
    def run_on_device(self, inputs: Mapping[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        """One call. Outputs named in `keep` stay on the device, fit only to be inputs again; the rest are arrays."""

    def run(self, batch: Tensors) -> Tensors:
        """Any number of rows."""
        return join([self.run_on_device(part) for part in split(batch, -(-row_count(batch) // self.rows_per_call))])


class LazySession(Session):
    """A graph that few requests need, and that takes no memory until one does."""

    def __init__(self, load: Callable[[], Session]) -> None:
        self._load, self._lock = cache(load), threading.Lock()

    def run_on_device(self, inputs: Mapping[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        return self._loaded().run_on_device(inputs, keep)

    def run(self, batch: Tensors) -> Tensors:
        return self._loaded().run(batch)

    def _loaded(self) -> Session:
        with self._lock:
            return self._load()
