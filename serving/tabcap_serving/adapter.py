"""A stage as a model of Triton's Python backend. Only a stub process can import this module.

The `model.py` files of stored repositories import it by this name, so it cannot move.
"""

import math
import time
import traceback
from pathlib import Path
from typing import Any, ClassVar

import triton_python_backend_utils as backend

from tabcap.errors import InputError, ServiceError, SetupError, TabcapError
from tabcap.tensors import Tensors, row_count
from tabcap.wire import error_text
from tabcap_serving.families import load_stage
from tabcap_serving.stages.preparing import NotReadyError, when_ready
from tabcap_serving.triton import check_numpy
from tabcap_serving.triton.abandoned import abandoned_requests, has_launcher
from tabcap_serving.triton.stage_metrics import StageMetrics

# A batch may take this much CPU time, and this many times the most that its rows have ever needed. Past that it spins.
SPARE_CPU_SECONDS, SLOWDOWN = 5, 20


class StageModel:
    stage_name: ClassVar[str]

    def initialize(self, arguments: dict[str, str]) -> None:
        try:
            check_numpy()
            self._stage = load_stage(self.stage_name, Path(arguments["model_repository"], arguments["model_version"]))
        except SetupError as error:
            raise backend.TritonModelException(error_text(error)) from None
        self._metrics = StageMetrics(self.stage_name, self._stage.model.version)
        self._row_cpu_seconds = 0.0

    def execute(self, requests: list[Any]) -> list[Any]:
        abandoned = abandoned_requests()
        wanted = [request for request in requests if request.request_id() not in abandoned]
        responses = iter(self._respond(wanted) if wanted else ())
        left = ServiceError("the caller has left", "abandoned")
        return [_response(left) if request.request_id() in abandoned else next(responses) for request in requests]

    def _respond(self, requests: list[Any]) -> list[Any]:
        started, cpu = time.perf_counter(), time.process_time()
        batches = [{tensor.name(): tensor.as_numpy() for tensor in request.inputs()} for request in requests]
        rows = sum(map(row_count, batches))
        stated = self._stage.cpu_allowance(batches)
        usual = SLOWDOWN * rows * self._row_cpu_seconds or math.inf
        self._metrics.cpu_limit.set(cpu + SPARE_CPU_SECONDS + (usual if stated is None else stated))
        try:
            return [_response(answer) for answer in self._run(batches)]
        finally:
            self._metrics.cpu_limit.set(0)
            if stated is None:
                self._row_cpu_seconds = max(self._row_cpu_seconds, (time.process_time() - cpu) / rows)
            self._metrics.record(rows, time.perf_counter() - started, self._stage.counters())

    def _run(self, batches: list[Tensors]) -> list[Tensors | TabcapError]:
        """An exception that left `execute` would fail every request in the batch, and show the caller our paths."""
        try:
            return self._attempt(batches)
        except Exception as error:
            if len(batches) > 1:
                return [answer for batch in batches for answer in self._run([batch])]
            if isinstance(error, InputError | NotReadyError):
                return [error]
            backend.Logger.log_error(traceback.format_exc())
            return [
                TabcapError(f"the {self.stage_name} stage failed with {type(error).__name__}; see the server's log")
            ]

    def _attempt(self, batches: list[Tensors]) -> list[Tensors | TabcapError]:
        """The launcher sends a request again if the stage is not ready for it. A bare Triton's callers would not."""
        if not has_launcher():
            return list(when_ready(lambda: self._stage.run(batches)))
        try:
            return list(self._stage.run(batches))
        except NotReadyError as error:
            if len(batches) == 1:
                error.start_tasks()
            raise


def _response(answer: Tensors | TabcapError) -> Any:
    if isinstance(answer, TabcapError):
        status = backend.TritonError.INVALID_ARG if isinstance(answer, InputError) else backend.TritonError.INTERNAL
        return backend.InferenceResponse(error=backend.TritonError(error_text(answer), status))
    return backend.InferenceResponse([backend.Tensor(name, values) for name, values in answer.items()])
