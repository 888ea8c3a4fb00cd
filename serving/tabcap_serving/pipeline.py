"""The ensemble without Triton: the same stages and the same wiring, in this process."""

import threading
import time
from collections import Counter, deque
from concurrent.futures import Future
from pathlib import Path
from typing import Self, Unpack

from tabcap.captioner import ModelInfo
from tabcap.images import ImageSource
from tabcap.request import RequestOptions
from tabcap.results import Result
from tabcap.tensors import Tensors, join
from tabcap_serving.families import ensemble_steps, stage_classes
from tabcap_serving.heap import return_freed_memory
from tabcap_serving.options import Options
from tabcap_serving.repository import Repository, ServedModel
from tabcap_serving.runtimes import Opener, open_session
from tabcap_serving.stages.preparing import NotReadyError, when_ready
from tabcap_serving.stages.preprocess import Preprocess


class Ensemble:
    """One version's stages, loaded."""

    def __init__(
        self, repository: Repository, model: ServedModel, options: Options, opener: Opener = open_session
    ) -> None:
        self.model = model
        self.steps = ensemble_steps(model)
        self.stages = {
            name: stage.load(repository.stage_folder(name, model.version), model, options, opener)
            for name, stage in stage_classes(model).items()
        }
        preprocess = self.stages["preprocess"]
        assert isinstance(preprocess, Preprocess)
        self.preprocess = preprocess
        self.seconds = dict.fromkeys(self.stages, 0.0)

    def run(self, prepared: Tensors) -> Tensors:
        """Every tensor of the ensemble, from a batch that has been through preprocess."""
        tensors = dict(prepared)
        for step in self.steps[1:]:
            started = time.perf_counter()
            outputs = self.stages[step.name]({own: tensors[shared] for own, shared in step.inputs.items()})
            tensors |= {shared: outputs[own] for own, shared in step.outputs.items()}
            self.seconds[step.name] += time.perf_counter() - started
        return tensors


class Pipeline:
    """A `Captioner` over an exported repository; by default its active version.

    Each caller decodes its own images. Then whoever finds the model free runs it for everyone who is waiting, so
    concurrent calls form batches and a lone call waits for nothing.
    """

    def __init__(self, repository: str | Path, version: int | None = None, options: Options | None = None) -> None:
        source = Repository(repository)
        self._ensemble = Ensemble(source, source.check(version).model, options or Options.from_environment())
        self._waiting: deque[tuple[Tensors, Future[bytes]]] = deque()
        self._turn = threading.Condition()
        self._busy = False
        self._counts: Counter[str] = Counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Nothing runs between calls; this lets a pipeline stand wherever a client does."""

    def info(self) -> ModelInfo:
        return self._ensemble.model.info()

    def caption(
        self, before: ImageSource, after: ImageSource, *, id: str = "", **options: Unpack[RequestOptions]
    ) -> Result:
        started = time.perf_counter()
        row = self._ensemble.preprocess.prepare(before, after, options)
        with self._turn:
            self._ensemble.seconds["preprocess"] += time.perf_counter() - started
        result = when_ready(lambda: self._answer(row))
        return Result.model_validate_json(result).model_copy(update={"id": id})

    def counters(self) -> dict[str, float]:
        """Totals since loading: pairs, batches, cache hits and misses, tokens, and the seconds in each stage."""
        totals: dict[str, float] = dict(self._counts)
        for name, stage in self._ensemble.stages.items():
            totals |= {**stage.counters(), f"{name}_seconds": self._ensemble.seconds[name]}
        return totals

    def _answer(self, row: Tensors) -> bytes:
        answer: Future[bytes] = Future()
        with self._turn:
            self._waiting.append((row, answer))
        while batch := self._take_turn(answer):
            self._run(batch)
            if len(batch) > 1:  # each thread that takes a turn would keep a batch's worth in a heap of its own
                return_freed_memory()
        return answer.result()

    def _take_turn(self, answer: Future[bytes]) -> list[tuple[Tensors, Future[bytes]]]:
        """The batch that this caller must run, or nothing once it has its answer."""
        with self._turn:
            self._turn.wait_for(lambda: answer.done() or not self._busy)
            if answer.done():
                return []
            self._busy = True
            return [self._waiting.popleft() for _ in range(min(len(self._waiting), self._ensemble.model.max_batch))]

    def _run(self, batch: list[tuple[Tensors, Future[bytes]]]) -> None:
        try:
            self._run_together(batch)
        except BaseException as error:  # even on an interrupt, the other callers must not wait for ever
            for _, answer in batch:
                if not answer.done():
                    answer.set_exception(error)
            if not isinstance(error, Exception):
                raise
        finally:
            with self._turn:
                self._busy = False
                self._turn.notify_all()

    def _run_together(self, batch: list[tuple[Tensors, Future[bytes]]]) -> None:
        try:
            results = self._ensemble.run(join([row for row, _ in batch]))["result"][:, 0]
        except NotReadyError as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
            else:  # only the callers that it concerns must wait
                for request in batch:
                    self._run_together([request])
            return
        self._counts.update(pairs=len(batch), batches=1)
        for (_, answer), result in zip(batch, results, strict=True):
            answer.set_result(result)
