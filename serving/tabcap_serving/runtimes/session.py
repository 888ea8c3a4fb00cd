"""What a runtime must offer: one loaded graph."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

from tabcap_serving.tensors import Tensors, join, row_count, split


class Session(ABC):
    rows_per_call: int

    @abstractmethod
    def run_on_device(self, inputs: Mapping[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        """One call. Outputs named in `keep` stay on the device, fit only to be inputs again; the rest are arrays."""

    def run(self, batch: Tensors) -> Tensors:
        """Any number of rows."""
        return join([self.run_on_device(part) for part in split(batch, -(-row_count(batch) // self.rows_per_call))])
