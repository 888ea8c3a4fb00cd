"""How this machine runs a model. None of it changes what the model is."""

import os
from typing import Self

from pydantic import NonNegativeInt, PositiveInt, ValidationError

from tabcap.documents import Strict
from tabcap.errors import SetupError, explain
from tabcap_serving.repository import Device


class Options(Strict):
    device: Device | None = None
    """By default, the one that the model was exported for."""
    threads: PositiveInt | None = None
    """By default, the cores that this process may use."""
    cache_mb: NonNegativeInt = 192
    """Shared among the caches of one version; 0 turns them off."""
    cuda_graphs: bool = True
    """On a GPU, record the decoder's steps once and replay them."""

    @property
    def cores(self) -> int:
        """Left to itself ONNX Runtime counts the host's cores, whichever this process is confined to."""
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.threads or usable or 1

    @classmethod
    def from_environment(cls) -> Self:
        """Read TABCAP_DEVICE, TABCAP_THREADS, TABCAP_CACHE_MB and TABCAP_CUDA_GRAPHS."""
        given = {name: os.environ.get(f"TABCAP_{name.upper()}") for name in cls.model_fields}
        try:
            return cls.model_validate({name: value.lower() for name, value in given.items() if value})
        except ValidationError as error:
            raise SetupError(f"a TABCAP_ environment variable is wrong: {explain(error)}") from error
