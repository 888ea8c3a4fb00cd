"""Triton's gRPC service on the public port. Calls that are not listed here do not exist for callers: shared memory,
tracing, logging and loading from files would each let a request name a path on the server.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import grpc
from grpc_health.v1.health_pb2 import HealthCheckResponse
from grpc_reflection.v1alpha import reflection, reflection_pb2
from tritonclient.grpc import service_pb2

from tabcap.errors import InputError, TabcapError
from tabcap.wire import ENSEMBLE, KEY_HEADER, METRICS_METHOD, error_text
from tabcap_serving.server.inference import InferenceHandler, parse
from tabcap_serving.server.metrics import Metrics
from tabcap_serving.server.settings import Access
from tabcap_serving.server.statuses import status_of
from tabcap_serving.server.supervisor import Supervisor
from tabcap_serving.server.tcp_counters import TcpCounters
from tabcap_serving.server.triton_client import SERVICE
from tabcap_serving.server.uploads import LOOKAHEAD_BYTES, MAX_MESSAGE_BYTES, Upload

OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # or a second server would share the port in silence
    ("grpc.http2.bdp_probe", 0),  # or flow control would grow until unread requests filled memory
    ("grpc.http2.lookahead_bytes", LOOKAHEAD_BYTES),
    ("grpc.max_connection_age_ms", 120_000),  # clients look up DNS again, and so find new replicas, on reconnecting
    ("grpc.http2.max_ping_strikes", 0),  # clients ping while they wait, to tell a slow replica from a frozen one
    ("grpc.server.max_pending_requests", 10_000),
    ("grpc.server.max_pending_requests_hard_limit", 20_000),
]

UNREAD_REPLIES = 4096
"""A stream is read no further while its caller leaves this many unread."""

_HEALTH = "grpc.health.v1.Health"
_READ_ONLY = ("ModelMetadata", "ModelConfig", "ModelStatistics", "RepositoryIndex")

Context: TypeAlias = grpc.aio.ServicerContext
Method = Callable[[Context], Awaitable[bytes]]


class Gateway(grpc.GenericRpcHandler):
    def __init__(self, supervisor: Supervisor, inference: InferenceHandler, metrics: Metrics, access: Access) -> None:
        self._supervisor, self._inference, self._metrics, self._access = supervisor, inference, metrics, access
        self._admission, self._counters = inference.admission, TcpCounters()
        methods: dict[str, Method] = {
            "ServerLive": self._live,
            "ServerReady": self._ready,
            "ServerMetadata": self._server_metadata,
            "ModelReady": self._model_ready,
            "ModelInfer": self._infer,
            "RepositoryModelLoad": self._deploy,
            **{name: partial(self._read_only, name) for name in _READ_ONLY},
        }
        methods = {f"/{SERVICE}/{name}": method for name, method in methods.items()}
        methods |= {f"/{_HEALTH}/Check": self._health, METRICS_METHOD: self._exposition}
        self._handlers = {path: _unary(method) for path, method in methods.items()}
        self._handlers[f"/{SERVICE}/ModelStreamInfer"] = _streaming(self._stream)
        self._handlers[f"/{reflection.SERVICE_NAME}/ServerReflectionInfo"] = _streaming(self._reflect)

    def service(self, details: Any) -> Any:
        return self._handlers.get(details.method)

    async def _live(self, _: Context) -> bytes:
        return service_pb2.ServerLiveResponse(live=True).SerializeToString()

    async def _ready(self, _: Context) -> bytes:
        return service_pb2.ServerReadyResponse(ready=self._supervisor.ready).SerializeToString()

    async def _health(self, _: Context) -> bytes:
        return HealthCheckResponse(status="SERVING" if self._supervisor.ready else "NOT_SERVING").SerializeToString()

    async def _server_metadata(self, context: Context) -> bytes:
        self._access.check_use(_key(context))
        return (await self._supervisor.serving().server_metadata()).SerializeToString()

    async def _reflect(self, context: Context) -> None:
        """Describes the messages to tools such as grpcurl."""
        self._access.check_use(_key(context))
        servicer = reflection.aio.ReflectionServicer([SERVICE, _HEALTH, reflection.SERVICE_NAME])
        requests = (parse(reflection_pb2.ServerReflectionRequest, each) async for each in self._messages(context))
        async for response in servicer.ServerReflectionInfo(requests, context):
            await context.write(response.SerializeToString())

    async def _model_ready(self, context: Context) -> bytes:
        if not self._supervisor.ready:
            return service_pb2.ModelReadyResponse(ready=False).SerializeToString()
        return await self._read_only("ModelReady", context)

    async def _read_only(self, name: str, context: Context) -> bytes:
        self._access.check_use(_key(context))
        message = await self._receive(context)
        try:
            return await self._supervisor.serving().channel.unary_unary(f"/{SERVICE}/{name}")(message, timeout=30)
        except grpc.aio.AioRpcError as error:
            return await context.abort(error.code(), (error.details() or "")[:1000])

    async def _exposition(self, context: Context) -> bytes:
        self._access.check_use(_key(context))
        return await asyncio.to_thread(self._metrics.exposition)

    async def _infer(self, context: Context) -> bytes:
        self._inference.check_key(_key(context))
        response = await self._inference.answer(partial(self._admission.receive, self._upload(context)))
        return response.SerializeToString()

    async def _stream(self, context: Context) -> None:
        """Requests on a stream run together, and are answered in their order."""
        self._inference.check_key(_key(context))
        replies: asyncio.Queue[asyncio.Task[bytes] | None] = asyncio.Queue(UNREAD_REPLIES)

        async def write() -> None:
            while reply := await replies.get():
                await context.write(await reply)

        async with asyncio.TaskGroup() as group:
            group.create_task(write())
            async for message in self._messages(context, paced=True):
                await replies.put(group.create_task(self._stream_reply(message)))
            await replies.put(None)

    async def _stream_reply(self, message: bytes) -> bytes:
        reply = service_pb2.ModelStreamInferResponse()
        try:
            reply.infer_response.CopyFrom(await self._inference.answer(partial(_received, message)))
        except TabcapError as error:
            reply.error_message = error_text(error)
            with suppress(InputError):
                reply.infer_response.id = parse(service_pb2.ModelInferRequest, message).id
        reply.infer_response.parameters["triton_final_response"].bool_param = True
        return reply.SerializeToString()

    async def _deploy(self, context: Context) -> bytes:
        self._access.check_control(_key(context))
        request = parse(service_pb2.RepositoryModelLoadRequest, await self._receive(context))
        if request.model_name != ENSEMBLE or set(request.parameters) - {"version"}:
            raise InputError(
                f'only "{ENSEMBLE}" can be loaded, and its one parameter is "version": see `tabcap deploy`'
            )
        version = request.parameters["version"].int64_param if request.parameters else None
        await asyncio.shield(self._supervisor.deploy(version))  # a caller who leaves must not stop it half-way
        return b""

    async def _receive(self, context: Context) -> bytes:
        """For calls that are small as a rule, and so wait for no turn."""
        return await self._admission.uploads.read(self._upload(context))

    async def _messages(self, context: Context, paced: bool = False) -> AsyncIterator[bytes]:
        upload = replace(self._upload(context), read=partial(_read_or_end, context), may_idle=True)
        with suppress(EOFError):
            while True:
                if paced:
                    await self._admission.wait_for_room()
                yield await self._admission.uploads.read(upload)

    def _upload(self, context: Context) -> Upload:
        peer = context.peer()
        return Upload(partial(_read, context), peer, partial(self._counters.bytes_received, peer))


def _unary(method: Method) -> Any:
    """On the wire a unary call is a stream of one message. Taken as a stream, it can be refused before it is read."""

    async def handle(_: AsyncIterator[bytes], context: Context) -> bytes:
        try:
            return await method(context)
        except TabcapError as error:
            return await _abort(context, error)

    return grpc.stream_unary_rpc_method_handler(handle)


def _streaming(method: Callable[[Context], Awaitable[None]]) -> Any:
    async def handle(_: AsyncIterator[bytes], context: Context) -> None:
        failure = None
        try:
            await method(context)
        except* TabcapError as errors:
            failure = errors.exceptions[0]
        except* grpc.aio.InternalError:  # a write to a caller who has left
            pass
        if isinstance(failure, TabcapError):
            await _abort(context, failure)

    return grpc.stream_stream_rpc_method_handler(handle)


async def _received(message: bytes) -> bytes:
    return message


async def _read_or_end(context: Context) -> bytes:
    message = await context.read()
    if message is grpc.aio.EOF:
        raise EOFError
    return message


async def _read(context: Context) -> bytes:
    try:
        return await _read_or_end(context)
    except EOFError:
        limit = MAX_MESSAGE_BYTES // 2**20
        raise InputError(f"the request is missing or over {limit} MiB", "request_too_large") from None


async def _abort(context: Context, error: TabcapError) -> bytes:
    return await context.abort(status_of(error).grpc, error_text(error))


def _key(context: Context) -> str:
    return str(dict(context.invocation_metadata() or ()).get(KEY_HEADER, ""))
