"""`tabcap serve`: Triton, with the launcher that guards and watches it."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from tabcap_cli.connection import bundled_repository


def _port(purpose: str) -> typer.models.OptionInfo:
    return typer.Option(min=0, max=65535, metavar="N", help=f"{purpose}; 0 takes any free port.")


def serve(
    repository: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Serve its active version. By default, the bundled model.")
    ] = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where all three ports listen.")] = "127.0.0.1",
    grpc_port: Annotated[int, _port("Captioning and deploying")] = 8001,
    http_port: Annotated[int, _port("Health checks, and captioning over HTTP")] = 8000,
    metrics_port: Annotated[int, _port("Prometheus metrics")] = 8002,
    max_pending: Annotated[int, typer.Option(min=1, metavar="PAIRS", help="Refuse work beyond this many.")] = 64,
    drain_seconds: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long requests in flight get after SIGTERM.")
    ] = 60,
    tls_cert: Annotated[Path | None, typer.Option(metavar="PEM", help="The certificate chain for gRPC.")] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="PEM", help="Its private key.")] = None,
    allow_no_key: Annotated[
        bool, typer.Option("--allow-no-key", help="Listen beyond loopback without TABCAP_API_KEY.")
    ] = False,
) -> None:
    """Run the Triton server until Ctrl-C or SIGTERM.

    With TABCAP_API_KEY in the environment, callers must give that key. TABCAP_ADMIN_KEY guards `tabcap deploy`.
    """
    from tabcap_serving.triton import check_machine

    check_machine()  # before the launcher's own imports, which exist only where Triton does

    from tabcap_serving.server.launcher import serve as run
    from tabcap_serving.server.settings import Settings

    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S")
    run(
        Settings(
            repository=repository or bundled_repository(),
            host=host,
            grpc_port=grpc_port,
            http_port=http_port,
            metrics_port=metrics_port,
            max_pending=max_pending,
            drain_seconds=drain_seconds,
            tls_cert=tls_cert,
            tls_key=tls_key,
            allow_no_key=allow_no_key,
        )
    )
