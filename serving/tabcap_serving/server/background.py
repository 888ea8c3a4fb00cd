"""A server for the length of a `with` block, for the demo, the benchmarks and the tests."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabcap.errors import SetupError
from tabcap_serving.server.settings import Settings


@dataclass(frozen=True)
class RunningServer:
    url: str
    """The gRPC address, as HOST:PORT."""
    http_url: str
    metrics_url: str
    process: subprocess.Popen[str]
    """The launcher; Triton and the stages descend from it."""
    log: Path


@contextmanager
def running_server(
    repository: str | Path, *, environment: Mapping[str, str] | None = None, **settings: Any
) -> Iterator[RunningServer]:
    """Serve on free loopback ports, from the moment the model answers. `settings` are fields of `Settings`."""
    as_json = Settings(repository=Path(repository), **settings).model_dump_json()
    with (
        tempfile.NamedTemporaryFile("a+", prefix="tabcap-serve-", suffix=".log") as log,
        subprocess.Popen(
            [sys.executable, "-m", "tabcap_serving.server", as_json],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env={**os.environ, **(environment or {})},
            process_group=0,  # Ctrl-C reaches the caller alone, who then stops the server in good order
        ) as process,
    ):
        assert process.stdout is not None
        if not (line := process.stdout.readline()):
            process.wait()
            raise SetupError(Path(log.name).read_text().strip().rpartition("\n")[2] or "the server ended as it started")
        addresses = json.loads(line)
        urls = f"http://{addresses['http']}", f"http://{addresses['metrics']}/metrics"
        yield RunningServer(addresses["grpc"], *urls, process, Path(log.name))
