"""The two HTTP ports: Triton's HTTP protocol, under the same key and limits as gRPC, and metrics."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import aiohttp
from aiohttp import web

from tabcap.errors import InputError, ServiceError, SetupError, TabcapError
from tabcap.wire import ENSEMBLE, KEY_HEADER, error_text
from tabcap_serving.server.http_tensors import HEADER_LENGTH, Exchange
from tabcap_serving.server.inference import MAX_MESSAGE_BYTES, Inference
from tabcap_serving.server.metrics import Metrics
from tabcap_serving.server.settings import Access
from tabcap_serving.server.statuses import status_of
from tabcap_serving.server.supervisor import Supervisor

_MODEL = r"/v2/models/{model:\w+}"
_TIMEOUT = aiohttp.ClientTimeout(total=5)

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def triton_application(supervisor: Supervisor, inference: Inference, access: Access, tls: bool) -> web.Application:
    """This port has no TLS, so where gRPC has, it answers health checks alone."""

    async def live(_: web.Request) -> web.Response:
        return web.Response()

    async def ready(_: web.Request) -> web.Response:
        return web.Response(status=200 if supervisor.ready else 503)

    async def describe(request: web.Request) -> web.Response:
        access.check_use(request.headers.get(KEY_HEADER, ""))
        status, body = await _ask(supervisor.serving().triton.http_socket, request.method, request.path)
        return web.Response(status=status, body=body, content_type="application/json")

    async def infer(request: web.Request) -> web.Response:
        exchange = Exchange(request.match_info["model"], request.match_info.get("version", ""))

        async def receive() -> bytes:
            return await asyncio.to_thread(exchange.request, await _read(request), request.headers.get(HEADER_LENGTH))

        inference.check_key(request.headers.get(KEY_HEADER, ""))
        body, headers = exchange.response(await inference.answer(receive, request.remote or ""))
        return web.Response(body=body, headers=headers)

    async def refuse(_: web.Request) -> web.Response:
        cause = "the server uses TLS, which only gRPC has" if tls else "see docs/grpc.md for the calls that are"
        raise SetupError(f"this call is not served over HTTP: {cause}", "forbidden")

    application = web.Application(client_max_size=MAX_MESSAGE_BYTES, middlewares=[_errors])
    router = application.router
    router.add_get("/v2/health/live", live)
    router.add_get("/v2/health/ready", ready)
    router.add_get(f"/v2/models/{ENSEMBLE}/ready", ready)
    if not tls:
        router.add_get("/v2", describe)
        router.add_post("/v2/repository/index", describe)
        for model in (_MODEL, _MODEL + r"/versions/{version:\d+}"):
            router.add_post(f"{model}/infer", infer)
            for call in ("", "/ready", "/config", "/stats"):
                router.add_get(model + call, describe)
    router.add_route("*", "/{other:.*}", refuse)
    return application


def metrics_application(supervisor: Supervisor, metrics: Metrics) -> web.Application:
    async def scrape(_: web.Request) -> web.Response:
        body = await asyncio.to_thread(metrics.exposition)
        with suppress(ServiceError):  # ours matter most when Triton's are gone
            body += (await _ask(supervisor.serving().triton.metrics_socket, "GET", "/metrics"))[1]
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    application = web.Application()
    application.router.add_get("/metrics", scrape)
    return application


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except TabcapError as error:
        return web.json_response({"error": error_text(error)}, status=status_of(error).http)


async def _read(request: web.Request) -> bytes:
    try:
        return await request.read()
    except web.HTTPRequestEntityTooLarge:
        raise InputError(f"the request is over {MAX_MESSAGE_BYTES // 2**20} MiB", "request_too_large") from None
    except web.RequestPayloadError:
        raise InputError("the body does not match its Content-Encoding or its length") from None
    except ConnectionError:
        raise ServiceError("the caller has left", "abandoned") from None


async def _ask(socket: Path, method: str, path: str) -> tuple[int, bytes]:
    try:
        async with (
            aiohttp.ClientSession(connector=aiohttp.UnixConnector(str(socket)), timeout=_TIMEOUT) as session,
            session.request(method, f"http://localhost{path}") as response,
        ):
            return response.status, await response.read()
    except (aiohttp.ClientError, TimeoutError):
        raise ServiceError("Triton does not answer: try again shortly") from None
