"""The two HTTP ports: health for probes, and metrics. Neither has TLS, so neither captions or controls anything."""

import asyncio
from contextlib import suppress
from pathlib import Path

import aiohttp
from aiohttp import web

from tabcap.errors import ServiceError
from tabcap.wire import ENSEMBLE
from tabcap_serving.server.metrics import Metrics
from tabcap_serving.server.settings import Access
from tabcap_serving.server.supervisor import Supervisor

_TIMEOUT = aiohttp.ClientTimeout(total=5)
_TRITON_IS_AWAY = (ServiceError, aiohttp.ClientError, TimeoutError)


def health_application(supervisor: Supervisor, access: Access) -> web.Application:
    async def live(_: web.Request) -> web.Response:
        return web.Response()

    async def ready(_: web.Request) -> web.Response:
        return web.Response(status=200 if supervisor.ready else 503)

    async def describe(request: web.Request) -> web.Response:
        with suppress(*_TRITON_IS_AWAY):
            status, body = await _get(supervisor.serving().triton.http_socket, request.path)
            return web.Response(status=status, body=body, content_type="application/json")
        return web.Response(status=503)

    async def refuse(_: web.Request) -> web.Response:
        return web.json_response({"error": "this port serves health checks; call the gRPC port"}, status=403)

    application = web.Application()
    application.router.add_get("/v2/health/live", live)
    for path in ("/v2/health/ready", f"/v2/models/{ENSEMBLE}/ready"):
        application.router.add_get(path, ready)
    if not access.api_key:
        application.router.add_get("/v2", describe)
        application.router.add_get(r"/v2/models/{model:\w+(/versions/\d+)?(/ready|/config|/stats)?}", describe)
    application.router.add_route("*", "/{other:.*}", refuse)
    return application


def metrics_application(supervisor: Supervisor, metrics: Metrics) -> web.Application:
    async def scrape(_: web.Request) -> web.Response:
        body = await asyncio.to_thread(metrics.exposition)
        with suppress(*_TRITON_IS_AWAY):  # ours matter most when Triton's are gone
            body += (await _get(supervisor.serving().triton.metrics_socket, "/metrics"))[1]
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    application = web.Application()
    application.router.add_get("/metrics", scrape)
    return application


async def _get(socket: Path, path: str) -> tuple[int, bytes]:
    async with (
        aiohttp.ClientSession(connector=aiohttp.UnixConnector(str(socket)), timeout=_TIMEOUT) as session,
        session.get(f"http://localhost{path}") as response,
    ):
        return response.status, await response.read()
