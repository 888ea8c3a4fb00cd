"""The embeddings of callers' own class names. Each is slow to make, so none is made while other callers wait."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from tabcap.categories import Viewpoint
from tabcap.closeups import phrasings
from tabcap.tensors import Tensors
from tabcap_serving.stages.cache import Cache, content_key
from tabcap_serving.stages.preparing import NotReadyError

CACHE_MB = 64  # the longest list of every request that a server admits; it is never turned off


class NewNames:
    def __init__(self, tokenizer_file: Path, text_encoder: Callable[[Tensors], Tensors], on_gpu: bool) -> None:
        self.cache = Cache(CACHE_MB)
        self._tokenizer_file, self._text_encoder, self._on_gpu = tokenizer_file, text_encoder, on_gpu

    def require(self, names: Sequence[str], view: Viewpoint) -> None:
        """Raise `NotReadyError` unless all of them are at hand."""
        if self._on_gpu:  # they are quick there, and another thread's work could spoil a CUDA graph's recording
            return
        missing = [name for name in names if _key(name, view) not in self.cache]
        if missing:
            tasks = {f"{view} {name}": partial(self.embedding, name, view) for name in missing}
            raise NotReadyError(f"{len(missing)} class names are still being learnt: try again shortly", tasks)

    def embedding(self, name: str, view: Viewpoint) -> np.ndarray:
        def encode(_: list[int]) -> Tensors:
            ids = np.array([each.ids for each in self._tokenizer.encode_batch(phrasings(name, view))], np.int64)
            mean = self._text_encoder({"ids": ids})["embeddings"].mean(axis=0, keepdims=True)
            return {"embedding": mean / np.linalg.norm(mean)}

        return self.cache.fetch([_key(name, view)], encode)["embedding"][0]

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer.from_file(str(self._tokenizer_file))


def _key(name: str, view: Viewpoint) -> bytes:
    return content_key(f"{view} {name}".encode())
