"""What a runtime must offer: one loaded graph."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any

import numpy as np

from tabcap.tensors import Tensors, chunks, join

Buffer = Any
"""An `OrtValue`. Importing that would cost 20 MB in each stage that runs no graph."""

_ELEMENTS = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(int64)": np.int64}


def fill(buffer: Buffer, values: np.ndarray) -> None:
    """Copy rows to the start of a buffer, and zero the others."""
    whole = np.zeros(buffer.shape(), _ELEMENTS[buffer.data_type()])  # the copy is of bytes, whatever their type
    whole[: len(values)] = values
    buffer.update_inplace(whole)


class Session(ABC):
    rows_per_call: int
    """The most that `run` gives to one call."""
    device = "cpu"
    """Where the buffers for `bind` must lie."""

    @abstractmethod
    def run_on_device(self, inputs: Mapping[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        """One call. Outputs named in `keep` stay on the device, fit only to be inputs again; the rest are arrays."""

    def run(self, batch: Tensors) -> Tensors:
        """Any number of rows."""
        return join([self.run_on_device(part) for part in chunks(batch, self.rows_per_call)])

    def run_into(self, inputs: Mapping[str, Any], buffers: Mapping[str, Buffer]) -> Tensors:
        """One call. The outputs named in `buffers` go to the first rows of those buffers; the rest are arrays."""
        outputs = self.run_on_device(inputs)
        for name, buffer in buffers.items():
            fill(buffer, outputs.pop(name))
        return outputs

    def bind(self, inputs: Mapping[str, Buffer], outputs: Mapping[str, Buffer]) -> Callable[[], None]:
        """A call that reads and fills these buffers, which the caller keeps alive."""

        def launch() -> None:
            for name, values in self.run_on_device({name: each.numpy() for name, each in inputs.items()}).items():
                fill(outputs[name], values)

        return launch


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
