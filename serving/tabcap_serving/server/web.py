"""The two HTTP ports: Triton's HTTP protocol, under the same key and limits as gRPC, and metrics."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import aiohttp
from aiohttp import web
from google.protobuf.json_format import MessageToDict

from tabcap.errors import InputError, ServiceError, SetupError, TabcapError
from tabcap.wire import ENSEMBLE, KEY_HEADER, error_text
from tabcap_serving.server.http_tensors import HEADER_LENGTH, HttpTranslator
from tabcap_serving.server.inference import InferenceHandler
from tabcap_serving.server.metrics import Metrics
from tabcap_serving.server.settings import Access
from tabcap_serving.server.statuses import status_of
from tabcap_serving.server.supervisor import Supervisor
from tabcap_serving.server.uploads import MAX_MESSAGE_BYTES, Upload

_MODEL = r"/v2/models/{model:\w+}"
_CONTROL = (  # Triton's routes that change the server or name a path on it
    "/v2/repository/models/{model}/{action:load|unload}",
    "/v2/{memory:systemsharedmemory|cudasharedmemory}/{call:.+}",
    "/v2/trace/setting",
    "/v2/models/{model}/trace/setting",
    "/v2/logging",
)
_TIMEOUT = aiohttp.ClientTimeout(total=5)

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]


def triton_application(
    supervisor: Supervisor, inference: InferenceHandler, access: Access, tls: bool
) -> web.Application:
    """This port has no TLS, so where gRPC has, it answers health checks alone."""

    async def live(_: web.Request) -> web.Response:
        return web.Response()

    async def ready(_: web.Request) -> web.Response:
        return web.Response(status=200 if supervisor.ready else 503)

    async def describe(request: web.Request) -> web.Response:
        access.check_use(request.headers.get(KEY_HEADER, ""))
        status, body = await _ask(supervisor.serving().server.http_socket, request.method, request.path)
        return web.Response(status=status, body=body, content_type="application/json")

    async def infer(request: web.Request) -> web.Response:
        translator = HttpTranslator(request.match_info["model"], request.match_info.get("version", ""))

        async def receive() -> bytes:
            upload = Upload(partial(_read, request), id(request), lambda: request.content.total_bytes)
            return translator.request(await inference.admission.receive(upload), request.headers.get(HEADER_LENGTH))

        inference.check_key(request.headers.get(KEY_HEADER, ""))
        body, headers = translator.response(await inference.answer(receive))
        return web.Response(body=body, headers=headers)

    async def server_metadata(request: web.Request) -> web.Response:
        access.check_use(request.headers.get(KEY_HEADER, ""))
        return web.json_response(MessageToDict(await supervisor.serving().server_metadata()))

    async def refuse(_: web.Request) -> web.Response:
        cause = "the server uses TLS, which only gRPC has" if tls else "see docs/grpc.md for the calls that are"
        raise SetupError(f"this call is not served over HTTP: {cause}", "forbidden")

    application = web.Application(client_max_size=MAX_MESSAGE_BYTES, middlewares=[_errors])
    router = application.router
    router.add_get("/v2/health/live", live)
    router.add_get("/v2/health/ready", ready)
    router.add_get(f"/v2/models/{ENSEMBLE}/ready", ready)
    for path in _CONTROL:
        router.add_route("*", path, refuse)
    routes = [web.get("/v2", server_metadata), web.post("/v2/repository/index", describe)]
    for model in (_MODEL, _MODEL + r"/versions/{version:\d+}"):
        routes.append(web.post(f"{model}/infer", infer))
        routes += [web.get(model + call, describe) for call in ("", "/ready", "/config", "/stats")]
    router.add_routes(web.route(route.method, route.path, refuse) if tls else route for route in routes)
    return application


def metrics_application(supervisor: Supervisor, metrics: Metrics) -> web.Application:
    async def scrape(_: web.Request) -> web.Response:
        body = await asyncio.to_thread(metrics.exposition)
        with suppress(ServiceError):  # ours matter most when Triton's are gone
            body += (await _ask(supervisor.serving().server.metrics_socket, "GET", "/metrics"))[1]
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
    except web.HTTPNotFound:
        return web.json_response({"error": "[not_found] there is no such route: see docs/grpc.md"}, status=404)
    except web.HTTPMethodNotAllowed as error:
        allowed = error.headers["Allow"]
        return web.json_response({"error": f"[invalid_input] use {allowed}"}, status=405, headers={"Allow": allowed})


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
