"""A stage as a model of Triton's Python backend. Only a stub process can import this module."""

import time
import traceback
from pathlib import Path
from typing import Any, ClassVar

import triton_python_backend_utils as backend

from tabcap.errors import InputError, SetupError, TabcapError
from tabcap.wire import error_text
from tabcap_serving.families import load_stage
from tabcap_serving.stage_metrics import StageMetrics
from tabcap_serving.tensors import Tensors, row_count
from tabcap_serving.triton import check_numpy


class StageModel:
    stage_name: ClassVar[str]

    def initialize(self, arguments: dict[str, str]) -> None:
        try:
            check_numpy()
            self._stage = load_stage(self.stage_name, Path(arguments["model_repository"], arguments["model_version"]))
        except SetupError as error:
            raise backend.TritonModelException(error_text(error)) from None
        self._metrics = StageMetrics(self.stage_name, self._stage.model.version)

    def execute(self, requests: list[Any]) -> list[Any]:
        started = time.perf_counter()
        with self._metrics.busy.track_inprogress():
            batches = [{tensor.name(): tensor.as_numpy() for tensor in request.inputs()} for request in requests]
            responses = [_response(answer) for answer in self._run(batches)]
        self._metrics.record(sum(map(row_count, batches)), time.perf_counter() - started, self._stage.counters())
        return responses

    def _run(self, batches: list[Tensors]) -> list[Tensors | TabcapError]:
        """An exception that left `execute` would fail every request in the batch, and show the caller our paths."""
        try:
            return list(self._stage.run(batches))
        except Exception as error:
            if len(batches) > 1:
                return [answer for batch in batches for answer in self._run([batch])]
            if isinstance(error, InputError):
                return [error]
            backend.Logger.log_error(traceback.format_exc())
            return [
                TabcapError(f"the {self.stage_name} stage failed with {type(error).__name__}; see the server's log")
            ]


def _response(answer: Tensors | TabcapError) -> Any:
    if isinstance(answer, TabcapError):
        status = backend.TritonError.INVALID_ARG if isinstance(answer, InputError) else backend.TritonError.INTERNAL
        return backend.InferenceResponse(error=backend.TritonError(error_text(answer), status))
    return backend.InferenceResponse([backend.Tensor(name, values) for name, values in answer.items()])
