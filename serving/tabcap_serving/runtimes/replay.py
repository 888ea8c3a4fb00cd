"""One graph, called again and again on the same buffers. On a GPU that is what lets it be replayed as a CUDA graph."""

from collections.abc import Callable, Mapping

import numpy as np

from tabcap.tensors import Tensors
from tabcap_serving.runtimes.session import Buffer, Session


def allocate(session: Session, values: np.ndarray) -> Buffer:
    """A buffer of its own on the session's device; one made from an array on the CPU would borrow its memory."""
    from onnxruntime import OrtValue

    buffer = OrtValue.ortvalue_from_shape_and_type(list(values.shape), values.dtype.type, session.device, 0)
    buffer.update_inplace(np.ascontiguousarray(values))
    return buffer


class Replay:
    """`reads` and `writes` are inputs and outputs that stay on the device. The others are arrays of fixed shapes."""

    def __init__(self, session: Session, reads: Mapping[str, Buffer], writes: Mapping[str, Buffer]) -> None:
        self._session, self._reads, self._writes = session, reads, writes
        self._given: dict[str, Buffer] = {}
        self._taken: dict[str, Buffer] = {}
        self._launch: Callable[[], None] | None = None

    def __call__(self, given: Tensors) -> Tensors:
        if self._launch is None:
            self._launch = self._prepare(given)
        for name, values in given.items():
            self._given[name].update_inplace(np.ascontiguousarray(values))
        self._launch()
        return {name: buffer.numpy().copy() for name, buffer in self._taken.items()}

    def _prepare(self, given: Tensors) -> Callable[[], None]:
        """An ordinary call shows the outputs' shapes."""
        session = self._session
        seen = session.run_on_device(given | {name: buffer.numpy() for name, buffer in self._reads.items()})
        self._given = {name: allocate(session, values) for name, values in given.items()}
        self._taken = {name: allocate(session, values) for name, values in seen.items() if name not in self._writes}
        return session.bind({**self._reads, **self._given}, {**self._writes, **self._taken})
