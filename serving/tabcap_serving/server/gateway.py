"""Triton's gRPC service on the public port. Calls that are not listed here do not exist for callers: shared memory,
tracing, logging and loading from files would each let a request name a path on the server.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import grpc
from tritonclient.grpc import service_pb2

from tabcap.errors import InputError, SetupError, TabcapError
from tabcap.wire import ENSEMBLE, KEY_HEADER, METRICS_METHOD, error_text
from tabcap_serving.server.inference import MAX_MESSAGE_BYTES, Inference, parse
from tabcap_serving.server.metrics import Metrics
from tabcap_serving.server.models import SERVICE
from tabcap_serving.server.settings import Access
from tabcap_serving.server.statuses import status_of
from tabcap_serving.server.supervisor import Supervisor

OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # or a second server would share the port in silence
    ("grpc.http2.bdp_probe", 0),  # or flow control would grow until unread requests filled memory
    ("grpc.http2.lookahead_bytes", 2**18),
    ("grpc.max_connection_age_ms", 120_000),  # clients look up DNS again, and so find new replicas, on reconnecting
    ("grpc.http2.max_ping_strikes", 0),  # clients ping while they wait, to tell a slow replica from a frozen one
    ("grpc.server.max_pending_requests", 10_000),
    ("grpc.server.max_pending_requests_hard_limit", 20_000),
]

_READ_ONLY = ("ServerMetadata", "ModelMetadata", "ModelConfig", "ModelStatistics", "RepositoryIndex")

Context: TypeAlias = grpc.aio.ServicerContext
Method = Callable[[Context], Awaitable[bytes]]


class Gateway(grpc.GenericRpcHandler):
    def __init__(self, supervisor: Supervisor, inference: Inference, metrics: Metrics, access: Access) -> None:
        self._supervisor, self._inference, self._metrics, self._access = supervisor, inference, metrics, access
        methods: dict[str, Method] = {
            "ServerLive": self._live,
            "ServerReady": self._ready,
            "ModelReady": self._model_ready,
            "ModelInfer": self._infer,
            "RepositoryModelLoad": self._deploy,
            **{name: partial(self._read_only, name) for name in _READ_ONLY},
        }
        methods = {f"/{SERVICE}/{name}": method for name, method in methods.items()}
        methods |= {"/grpc.health.v1.Health/Check": self._health, METRICS_METHOD: self._exposition}
        self._handlers = {path: _unary(method) for path, method in methods.items()}
        self._handlers[f"/{SERVICE}/ModelStreamInfer"] = grpc.stream_stream_rpc_method_handler(self._stream)

    def service(self, details: Any) -> Any:
        return self._handlers.get(details.method)

    async def _live(self, _: Context) -> bytes:
        return service_pb2.ServerLiveResponse(live=True).SerializeToString()

    async def _ready(self, _: Context) -> bytes:
        return service_pb2.ServerReadyResponse(ready=self._supervisor.ready).SerializeToString()

    async def _health(self, _: Context) -> bytes:
        return b"\x08\x01" if self._supervisor.ready else b"\x08\x02"  # HealthCheckResponse: SERVING, NOT_SERVING

    async def _model_ready(self, context: Context) -> bytes:
        if not self._supervisor.ready:
            return service_pb2.ModelReadyResponse(ready=False).SerializeToString()
        return await self._read_only("ModelReady", context)

    async def _read_only(self, name: str, context: Context) -> bytes:
        self._access.check_use(_key(context))
        message = await _receive(context)
        try:
            return await self._supervisor.serving().channel.unary_unary(f"/{SERVICE}/{name}")(message, timeout=30)
        except grpc.aio.AioRpcError as error:
            return await context.abort(error.code(), (error.details() or "")[:1000])

    async def _exposition(self, context: Context) -> bytes:
        self._access.check_use(_key(context))
        return await asyncio.to_thread(self._metrics.exposition)

    async def _infer(self, context: Context) -> bytes:
        self._inference.check_key(_key(context))
        return await self._inference.answer(partial(_receive, context), context.peer())

    async def _stream(self, messages: AsyncIterator[bytes], context: Context) -> None:
        """Requests on a stream run together, and are answered in their order."""
        try:
            self._inference.check_key(_key(context))
        except SetupError as error:
            await _abort(context, error)

        async def respond(message: bytes, previous: asyncio.Task[None] | None) -> None:
            response = service_pb2.ModelStreamInferResponse()
            try:
                reply = await self._inference.answer(partial(_received, message), context.peer())
                response.infer_response.MergeFromString(reply)
            except TabcapError as error:
                response.error_message = error_text(error)
                with suppress(InputError):
                    response.infer_response.id = parse(service_pb2.ModelInferRequest, message).id
            del message  # a refused request must not wait in memory for its turn
            if previous:
                await previous
            await context.write(response.SerializeToString())

        last = None
        async with asyncio.TaskGroup() as group:
            async for message in messages:
                last = group.create_task(respond(message, last))

    async def _deploy(self, context: Context) -> bytes:
        self._access.check_control(_key(context))
        request = parse(service_pb2.RepositoryModelLoadRequest, await _receive(context))
        if request.model_name != ENSEMBLE or set(request.parameters) - {"version"}:
            raise InputError(
                f'only "{ENSEMBLE}" can be loaded, and its one parameter is "version": see `tabcap deploy`'
            )
        version = request.parameters["version"].int64_param if request.parameters else None
        await asyncio.shield(self._supervisor.deploy(version))  # a caller who leaves must not stop it half-way
        return b""


def _unary(method: Method) -> Any:
    """On the wire a unary call is a stream of one message. Taken as a stream, it can be refused before it is read."""

    async def handle(_: AsyncIterator[bytes], context: Context) -> bytes:
        try:
            return await method(context)
        except TabcapError as error:
            return await _abort(context, error)

    return grpc.stream_unary_rpc_method_handler(handle)


async def _received(message: bytes) -> bytes:
    return message


async def _receive(context: Context) -> bytes:
    message = await context.read()
    if message is grpc.aio.EOF:
        raise InputError(f"the request is missing or over {MAX_MESSAGE_BYTES // 2**20} MiB", "request_too_large")
    return message


async def _abort(context: Context, error: TabcapError) -> bytes:
    return await context.abort(status_of(error).grpc, error_text(error))


def _key(context: Context) -> str:
    return str(dict(context.invocation_metadata() or ()).get(KEY_HEADER, ""))
