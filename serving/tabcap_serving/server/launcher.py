"""`tabcap serve`: Triton on private sockets, and before it the few things that Triton cannot do for itself."""

import asyncio
import json
import logging
import signal
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

import grpc
from aiohttp import web
from prometheus_client import disable_created_metrics

from tabcap.errors import SetupError
from tabcap_serving.options import Options
from tabcap_serving.repository import Repository
from tabcap_serving.server.admission import Admission
from tabcap_serving.server.gateway import OPTIONS, Gateway
from tabcap_serving.server.inference import InferenceHandler
from tabcap_serving.server.metrics import Metrics
from tabcap_serving.server.settings import Access, Settings
from tabcap_serving.server.supervisor import Supervisor
from tabcap_serving.server.web import metrics_application, triton_application
from tabcap_serving.triton import check_machine

log = logging.getLogger(__name__)

_EXIT_SECONDS = 8


def serve(settings: Settings) -> None:
    """Run until SIGTERM, SIGINT or SIGHUP. Once ready, print the three addresses to stdout as one line of JSON."""
    disable_created_metrics()
    with suppress(asyncio.CancelledError):  # by a signal during start-up, or by a second one
        asyncio.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    access, tls = Access.from_environment(settings), settings.tls_pair()
    Options.from_environment()
    check_machine()
    repository = Repository(settings.repository.resolve())
    admission = Admission(settings.max_pending)
    metrics = Metrics(repository, admission)
    supervisor = Supervisor(repository, admission, metrics)
    metrics.ready.set_function(lambda: supervisor.ready)
    metrics.pending.set_function(lambda: admission.pairs)
    metrics.stalled_uploads.set_function(admission.uploads.stalled)
    metrics.pending_limit.set(settings.max_pending)

    async with AsyncExitStack() as stack:
        # Held from now, but closed to callers until the model has answered, as Triton's own ports are.
        ports = {"grpc": settings.grpc_port, "http": settings.http_port, "metrics": settings.metrics_port}
        sockets = {name: stack.enter_context(bound) for name, bound in _bind(settings.address(), ports).items()}
        addresses = {name: _address(bound) for name, bound in sockets.items()}
        stack.push_async_callback(supervisor.stop)
        main, stopping = asyncio.current_task(), asyncio.Event()
        assert main is not None
        _on_signal(main.cancel)
        await supervisor.start()

        inference = InferenceHandler(supervisor, admission, metrics, access)
        server = grpc.aio.server(handlers=[Gateway(supervisor, inference, metrics, access)], options=OPTIONS)
        try:
            if tls:
                server.add_secure_port(addresses["grpc"], grpc.ssl_server_credentials([tls]))
            else:
                server.add_insecure_port(addresses["grpc"])
            await server.start()
            stack.push_async_callback(server.stop, None)
            await _listen(stack, triton_application(supervisor, inference, access, bool(tls)), sockets["http"])
            await _listen(stack, metrics_application(supervisor, metrics), sockets["metrics"])
        except (RuntimeError, OSError) as error:
            raise SetupError(f"a port came into use while the model loaded: {error}") from error
        if access.api_key and not (tls or access.loopback):
            log.warning("warning: without --tls-cert, the key and the images cross the network unencrypted")
        model = supervisor.model
        log.info("serving %s, version %d, over gRPC on %s", model.spec.name, model.version, addresses["grpc"])
        print(json.dumps(addresses), flush=True)

        _on_signal(stopping.set)
        async with asyncio.TaskGroup() as group:
            watching = group.create_task(supervisor.watch())
            await stopping.wait()
            _on_signal(main.cancel)
            supervisor.draining = True
            log.info("stopping, once %d pairs in flight are answered", admission.pairs)
            # Triton is told nothing until then, since it would fail the requests that are between two steps.
            with suppress(TimeoutError):
                await asyncio.wait_for(admission.finish_all(), settings.drain_seconds)
            await server.stop(grace=5)  # for replies on their way out
            watching.cancel()
        await supervisor.stop(patience=_EXIT_SECONDS)


def _on_signal(action: Callable[[], object]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup is respected
            asyncio.get_running_loop().add_signal_handler(number, action)


def _bind(host: str, ports: dict[str, int]) -> dict[str, socket.socket]:
    chosen = [port for port in ports.values() if port]
    if len(set(chosen)) < len(chosen):
        raise SetupError("--grpc-port, --http-port and --metrics-port must be three different ports")
    sockets = {}
    for name, port in ports.items():
        sockets[name] = bound = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # also lets gRPC bind its own socket there
        try:
            bound.bind((host, port))
        except OSError as error:
            raise SetupError(
                f"cannot listen on port {port} of {host}: {error.strerror}; choose another with --{name}-port"
            ) from error
    return sockets


def _address(bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


async def _listen(stack: AsyncExitStack, application: web.Application, bound: socket.socket) -> None:
    runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    await web.SockSite(runner, bound).start()
