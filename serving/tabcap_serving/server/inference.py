"""One inference request on its way to Triton and back: checked, admitted and counted. Its tensors are not touched."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2

from tabcap.captioner import ModelInfo
from tabcap.errors import InputError, ServiceError, SetupError, TabcapError
from tabcap.request import SIDES, refuse_unsupported
from tabcap.wire import ENSEMBLE, read_results
from tabcap_serving.server.admission import Admission
from tabcap_serving.server.metrics import Metrics
from tabcap_serving.server.settings import Access
from tabcap_serving.server.supervisor import Supervisor
from tabcap_serving.server.triton_client import TritonClient
from tabcap_serving.stages.preparing import PREPARING

FIRST_PAUSE, LONGEST_PAUSE = 0.1, 0.8  # seconds between the tries of a request that a stage is not ready for


class InferenceHandler:
    def __init__(self, supervisor: Supervisor, admission: Admission, metrics: Metrics, access: Access) -> None:
        self.admission = admission
        self._supervisor, self._metrics, self._access = supervisor, metrics, access

    def check_key(self, key: str) -> None:
        try:
            self._access.check_use(key)
        except SetupError as error:
            self._count_failure(error.code, 1)
            raise

    async def answer(self, receive: Callable[[], Awaitable[bytes]]) -> Any:
        """The ModelInferResponse to the ModelInferRequest that `receive` reads."""
        started, pairs = time.perf_counter(), 1
        try:
            if self._supervisor.draining:
                raise ServiceError("the server is shutting down: try again shortly")
            message = await receive()
            max_rows = self._supervisor.serving().max_rows
            pairs, outputs, callers_id = _inspect(message, max_rows, self._supervisor.model.info())
            self.admission.check_room()  # those that arrived with it may each have held many pairs
            unasked = bool(outputs) and "result" not in outputs  # the metrics are read from it
            if unasked:
                message += _addition(outputs=[{"name": "result"}])
            pause = FIRST_PAUSE
            while True:
                triton = self._supervisor.serving()
                request_id = triton.new_request_id()
                message += _addition(id=request_id)
                sent = time.perf_counter()
                if reply := await self._attempt(triton, message, request_id, pairs):
                    break
                # Each try takes the earlier stages' time again, of which others must keep the most.
                await self.admission.pause(max(pause, 3 * (time.perf_counter() - sent)), len(message))
                pause = min(2 * pause, LONGEST_PAUSE)
        except TabcapError as error:
            self._count_failure(error.code, pairs)
            raise
        except asyncio.CancelledError:
            self._count_failure("abandoned", pairs)
            raise
        response = service_pb2.ModelInferResponse.FromString(reply)
        response.id = callers_id
        index = [output.name for output in response.outputs].index("result")
        self._metrics.answered(read_results(response.raw_output_contents[index]), time.perf_counter() - started)
        if unasked:
            del response.outputs[index], response.raw_output_contents[index]
        return response

    async def _attempt(self, triton: TritonClient, message: bytes, request_id: str, pairs: int) -> bytes | None:
        """None if a stage is still preparing what the request needs."""
        try:
            return await self.admission.run(triton.infer(message, request_id), pairs, len(message))
        except asyncio.CancelledError:
            triton.abandon(request_id)
            raise
        except TabcapError as error:
            if error.code == PREPARING:
                return None
            raise

    def _count_failure(self, cause: str, pairs: int) -> None:
        self._metrics.failed(cause, pairs, self._supervisor.model.version)


def _addition(**fields: Any) -> bytes:
    """Joining two protobuf messages merges them, which spares copying the request apart. The later id counts."""
    return service_pb2.ModelInferRequest(**fields).SerializeToString()


def parse(message_type: Any, message: bytes) -> Any:
    try:
        return message_type.FromString(message)
    except DecodeError:
        raise InputError(f"the message is not a {message_type.DESCRIPTOR.name}") from None


def _inspect(message: bytes, max_rows: int, model: ModelInfo) -> tuple[int, list[str], str]:
    """The number of pairs, the outputs asked for and the id, after the checks that Triton leaves out or words badly."""
    request = parse(service_pb2.ModelInferRequest, message)
    if request.model_name != ENSEMBLE:
        raise SetupError(f'only the model "{ENSEMBLE}" takes requests, not "{request.model_name[:80]}"', "not_found")
    shapes = {tensor.name: list(tensor.shape) for tensor in request.inputs}
    for side in SIDES:
        if side not in shapes:
            raise InputError(f'the request has no "{side}" image', "missing_image")
        if shapes[side][1:] != [1] or shapes[side][0] < 1:
            raise InputError(f'"{side}" has shape {shapes[side][:8]}; it must be [pairs, 1]')
    refuse_unsupported(shapes, model)  # an older ensemble may not even have the input
    if (pairs := shapes["before"][0]) > max_rows:
        raise InputError(f"the batch has {pairs} pairs; the limit is {max_rows}", "batch_too_large")
    if any("classification" in output.parameters for output in request.outputs):  # of a BYTES output, it kills Triton
        raise InputError("the outputs are not class scores: ask for them without classification (class_count)")
    return pairs, [output.name for output in request.outputs], request.id
