"""A bounded cache keyed by content. Each belongs to one stage of one version, so versions never share entries."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence

import numpy as np

from tabcap.tensors import Tensors, join, rows
from tabcap.wire import raw_contents


def content_key(*parts: bytes | np.ndarray) -> bytes:
    """One key for all that decides an entry, such as an image, a map and the class names."""
    digest = hashlib.sha256()
    for part in parts:
        # The bytes of a BYTES array are its pointers, so arrays are hashed as they would travel.
        kind, content = ("file", part) if isinstance(part, bytes) else (f"{part.dtype}{part.shape}", raw_contents(part))
        digest.update(f"{kind} {len(content)} ".encode())
        digest.update(content)
    return digest.digest()


class Cache:
    """Holds single rows, and forgets the least recently used."""

    def __init__(self, megabytes: float) -> None:
        self.hits = self.misses = self.size = 0
        self._limit = megabytes * 2**20
        self._rows: OrderedDict[bytes, Tensors] = OrderedDict()
        self._lock = threading.Lock()

    def __contains__(self, key: bytes) -> bool:
        return key in self._rows

    def fetch(self, keys: Sequence[bytes], compute: Callable[[list[int]], Tensors]) -> Tensors:
        """One row for each key. `compute` makes the rows at the given positions; a repeated key is made once."""
        with self._lock:
            found = {key: self._rows[key] for key in keys if key in self._rows}
            for key in found:
                self._rows.move_to_end(key)
            missing = {key: index for index, key in enumerate(keys) if key not in found}
            self.misses += len(missing)
            self.hits += len(keys) - len(missing)
        if missing:
            made = compute(list(missing.values()))
            for index, key in enumerate(missing):
                # A view would keep the whole batch alive, uncounted.
                found[key] = {name: values.copy() for name, values in rows(made, index, index + 1).items()}
                self._keep(key, found[key])
        return join([found[key] for key in keys])

    def _keep(self, key: bytes, row: Tensors) -> None:
        with self._lock:
            if key not in self._rows:
                self._rows[key] = row
                self.size += _size(row)
            while self.size > self._limit:
                self.size -= _size(self._rows.popitem(last=False)[1])


def _size(row: Tensors) -> int:
    return sum(values.nbytes for values in row.values())
