"""What every stage is: a plain class from one dictionary of arrays to another."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar, Self

from tabcap.errors import InputError
from tabcap.tensors import Signature, Tensors, join, row_count, rows
from tabcap_serving.options import Options
from tabcap_serving.repository import ServedModel
from tabcap_serving.runtimes import LazySession, Opener, Session, open_session
from tabcap_serving.stages.cache import Cache


class Stage(ABC):
    graphs: ClassVar[tuple[str, ...]] = ()
    """The exported graphs that lie in its folder."""
    lazy_graphs: ClassVar[tuple[str, ...]] = ()
    """Those of them that are loaded only when they are first run."""
    files: ClassVar[tuple[str, ...]] = ()
    """The other files that export must put in its folder."""

    def __init__(self, folder: Path, model: ServedModel, options: Options) -> None:
        self.model, self.spec = model, model.spec
        self.sessions: dict[str, Session] = {}
        """Filled by `load`, once the constructor has returned."""
        self.caches: dict[str, Cache] = {}
        self.counts: Counter[str] = Counter()

    @classmethod
    def load(cls, folder: Path, model: ServedModel, options: Options, opener: Opener = open_session) -> Self:
        stage = cls(folder, model, options)
        for name in cls.graphs:
            session = partial(opener, folder, name, model, options)
            stage.sessions[name] = LazySession(session) if name in cls.lazy_graphs else session()
        return stage

    @classmethod
    @abstractmethod
    def signature(cls, model: ServedModel) -> Signature:
        """Its tensors, known without loading anything."""

    @abstractmethod
    def __call__(self, batch: Tensors) -> Tensors: ...

    def run(self, requests: Sequence[Tensors]) -> list[Tensors | InputError]:
        """Answer each request of one or more rows. Those whose shapes agree are run together."""
        groups = defaultdict(list)
        for index, request in enumerate(requests):
            groups[frozenset((name, values.shape[1:]) for name, values in request.items())].append(index)
        answers: dict[int, Tensors] = {}
        for group in groups.values():
            outputs, start = self(join([requests[index] for index in group])), 0
            for index in group:
                stop = start + row_count(requests[index])
                answers[index], start = rows(outputs, start, stop), stop
        return [answers[index] for index in range(len(requests))]

    def cpu_allowance(self, requests: Sequence[Tensors]) -> float | None:
        """The CPU seconds after which these requests count as hung, where a row's cost varies widely.

        With None, the limit follows from what earlier rows have cost.
        """
        return None

    def counters(self) -> dict[str, int]:
        """Totals since loading."""
        totals = dict(self.counts)
        for name, cache in self.caches.items():
            totals |= {f"{name}_cache_hits": cache.hits, f"{name}_cache_misses": cache.misses}
        return totals


class GraphStage(Stage):
    """One graph and nothing else, so that Triton's native backends can take its place."""

    @classmethod
    def signature(cls, model: ServedModel) -> Signature:
        return model.graphs[cls.graphs[0]]

    def __call__(self, batch: Tensors) -> Tensors:
        return self.sessions[self.graphs[0]].run(batch)
