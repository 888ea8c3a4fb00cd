"""One inference request on its way to Triton and back: checked, admitted and counted. Its tensors are not touched."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from tritonclient.grpc import service_pb2

from tabcap.errors import InputError, ServiceError, SetupError, TabcapError
from tabcap.images import MAX_BYTES
from tabcap.wire import ENSEMBLE, parse_error, read_results
from tabcap_serving.server.admission import Admission
from tabcap_serving.server.metrics import Metrics
from tabcap_serving.server.models import Models
from tabcap_serving.server.supervisor import Supervisor

log = logging.getLogger(__name__)

SERVICE = "inference.GRPCInferenceService"
MAX_MESSAGE_BYTES = 2 * MAX_BYTES + 2**20

# Joining two protobuf messages merges them, so this asks for one more output without copying the request apart.
_ALSO_RESULT = service_pb2.ModelInferRequest(outputs=[{"name": "result"}]).SerializeToString()


class Inference:
    def __init__(self, supervisor: Supervisor, admission: Admission, metrics: Metrics) -> None:
        self._supervisor, self._admission, self._metrics = supervisor, admission, metrics

    async def answer(self, receive: Callable[[], Awaitable[bytes]]) -> bytes:
        """`receive` is called only if there is room, so a refused request costs no memory."""
        started, pairs = time.perf_counter(), 1
        try:
            if self._supervisor.draining:
                raise ServiceError("the server is shutting down: try again shortly")
            message = await self._admission.receive(receive)
            models = self._supervisor.serving()
            pairs, outputs = _inspect(message, models.max_rows)
            unasked = bool(outputs) and "result" not in outputs  # the metrics are read from it
            message += _ALSO_RESULT if unasked else b""
            reply = await self._admission.run(partial(_forward, models), message, pairs)
        except TabcapError as error:
            self.count_failure(error.code, pairs)
            raise
        except asyncio.CancelledError:
            self.count_failure("abandoned", pairs)
            raise
        response = service_pb2.ModelInferResponse.FromString(reply)
        index = [output.name for output in response.outputs].index("result")
        self._metrics.answered(read_results(response.raw_output_contents[index]), time.perf_counter() - started)
        if not unasked:
            return reply
        del response.outputs[index], response.raw_output_contents[index]
        return response.SerializeToString()

    def count_failure(self, cause: str, pairs: int = 1) -> None:
        self._metrics.failed(cause, pairs, self._supervisor.model.version)


def parse(message_type: Any, message: bytes) -> Any:
    try:
        return message_type.FromString(message)
    except DecodeError:
        raise InputError(f"the message is not a {message_type.DESCRIPTOR.name}") from None


def _inspect(message: bytes, max_rows: int) -> tuple[int, list[str]]:
    """The number of pairs and the outputs asked for, after the checks that Triton leaves out or words badly."""
    request = parse(service_pb2.ModelInferRequest, message)
    if request.model_name != ENSEMBLE:
        raise SetupError(f'only the model "{ENSEMBLE}" takes requests, not "{request.model_name[:80]}"', "not_found")
    shapes = {tensor.name: list(tensor.shape) for tensor in request.inputs}
    for side in ("before", "after"):
        if side not in shapes:
            raise InputError(f'the request has no "{side}" image', "missing_image")
        if shapes[side][1:] != [1] or shapes[side][0] < 1:
            raise InputError(f'"{side}" has shape {shapes[side][:8]}; it must be [pairs, 1]')
    if (pairs := shapes["before"][0]) > max_rows:
        raise InputError(f"the batch has {pairs} pairs; the limit is {max_rows}", "batch_too_large")
    return pairs, [output.name for output in request.outputs]


async def _forward(models: Models, message: bytes) -> bytes:
    try:
        return await models.channel.unary_unary(f"/{SERVICE}/ModelInfer")(message)
    except grpc.aio.AioRpcError as error:
        raise _translate(error) from None


def _translate(error: grpc.aio.AioRpcError) -> TabcapError:
    code, message = parse_error(error.details() or "")
    if error.code() is grpc.StatusCode.INVALID_ARGUMENT:
        message = re.sub(r"\[request id: .*?\] | NOTE: .*", "", message)[:1000]  # the note is on writing configurations
        named = "invalid_override" if "override" in message else "invalid_patch_mask" if "_mask" in message else None
        return InputError(message, code or named)
    if code:
        return TabcapError(message, code)
    if error.code() is grpc.StatusCode.NOT_FOUND:
        return SetupError(message[:1000], "not_found")
    # What no stage has worded is Triton's report that a stub, its shared memory or Triton itself has failed.
    log.warning("a request was lost: %s", message[:300])
    return ServiceError("a stage of the server failed during this request: try again shortly")
