"""Running one `tritonserver`, and leaving nothing of it behind."""

import asyncio
import logging
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Self

from tabcap.wire import ADMIN_KEY_VARIABLE, API_KEY_VARIABLE, ENSEMBLE
from tabcap_serving.triton import CONTAINER_HOME, LIBPYTHON, PYTHON, SHARED_MEMORY, abandoned, find_home

log = logging.getLogger(__name__)

_STUB = "triton_python_backend_stub"
_NOISE = ("NODELAY NOT SUPPORTED", "unable to create stream for")  # said of any unix socket, and with no GPU

# Leads Triton's process group and waits on a pipe from the launcher. However the launcher ends, the pipe closes.
# The kernel sends SIGHUP to an orphaned group that holds a stopped process, and systemd sends SIGTERM to everything.
_KEEPER = f'trap "" HUP TERM; read _; rm -rf "$1" {SHARED_MEMORY}/"$2"*; kill -KILL 0'


class TritonProcess:
    """A server with no model loaded yet. It listens only on sockets in a folder that other users cannot enter."""

    def __init__(self, folder: Path, keeper: subprocess.Popen[bytes], process: asyncio.subprocess.Process) -> None:
        self.folder = folder
        self.process = process
        self.grpc_target = f"unix:{folder}/grpc:1"  # Triton appends its port, even to a path
        self.http_socket = folder / "http"
        self.metrics_socket = folder / "metrics"
        self.models = folder / "models"
        self.stage_metrics = folder / "stages"
        self.abandoned = folder / "abandoned"
        self.last_words: deque[str] = deque(maxlen=3)
        self.relaying = False
        self._keeper = keeper
        self._reader = asyncio.create_task(self._read_log())

    @classmethod
    async def start(cls) -> Self:
        home = find_home()
        assert home is not None
        # A socket's path holds about 100 bytes, which $TMPDIR alone may exceed.
        folder = Path(tempfile.mkdtemp(prefix="tabcap-", dir=SHARED_MEMORY))
        prefix = f"{folder.name}-"
        environment = _environment(folder)
        keeper = subprocess.Popen(
            ["sh", "-c", _KEEPER, "sh", folder, prefix], stdin=subprocess.PIPE, env=environment, process_group=0
        )
        for name in ("models", "stages", "abandoned"):
            (folder / name).mkdir()
        process = await asyncio.create_subprocess_exec(
            home / "bin" / "tritonserver",
            f"--model-repository={folder}/models",
            f"--backend-directory={_backends(home, folder)}",
            f"--backend-config=python,shm-region-prefix-name={prefix}",
            "--model-control-mode=explicit",
            "--disable-auto-complete-config",
            f"--grpc-address=unix:{folder}/grpc",
            "--grpc-port=1",
            "--grpc-infer-allocation-pool-size=0",  # each pooled object keeps the memory of its largest request
            f"--http-address=unix:{folder}/http",
            "--http-thread-count=1",
            f"--metrics-address=unix:{folder}/metrics",
            "--log-info=false",
            "--exit-timeout-secs=5",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            process_group=keeper.pid,
            limit=2**24,
        )
        return cls(folder, keeper, process)

    def link_models(self, repository: Path) -> None:
        """Triton reads the repository through links, which spare it two faults and need no right to write there.

        It starts its stubs through a shell without quoting, and waits for ever if a space has split the path. And it
        wants a version folder even for an ensemble: in format 1 that is empty, so git and object stores drop it.
        """
        for name in {ENSEMBLE, *(config.parent.name for config in repository.glob("[!.]*/config.pbtxt"))}:
            (model := self.models / name).mkdir(exist_ok=True)
            for entry in (repository / name).glob("[!.]*"):
                with suppress(FileExistsError):
                    (model / entry.name).symlink_to(entry)
            if name.startswith(ENSEMBLE):
                with suppress(FileExistsError):
                    (model / "1").mkdir()

    async def stop(self, patience: float) -> None:
        """Ask the server to end, then kill whatever is left of it and free its shared memory."""
        if patience:
            with suppress(ProcessLookupError, TimeoutError):
                self.process.terminate()
                await asyncio.wait_for(self.process.wait(), patience)
        if self._keeper.returncode is None:  # until it is collected, the group's id cannot have been reused
            os.killpg(self._keeper.pid, signal.SIGKILL)
            self._keeper.communicate()
        await self.process.wait()
        await asyncio.wait([self._reader])
        shutil.rmtree(self.folder, ignore_errors=True)
        for region in SHARED_MEMORY.glob(f"{self.folder.name}-*"):
            region.unlink(missing_ok=True)

    async def _read_log(self) -> None:
        assert self.process.stdout is not None
        async for raw in self.process.stdout:
            line = raw.decode(errors="replace").rstrip()
            if line and not any(noise in line for noise in _NOISE):
                self.last_words.append(line)
                # Until the models are up, the log holds complaints about CUDA and echoes of an error that we report.
                log.log(logging.WARNING if self.relaying else logging.DEBUG, "triton: %s", line)


def _backends(home: Path, folder: Path) -> Path:
    if home == CONTAINER_HOME:
        return home / "backends"
    # The wheel keeps one stub for each Python version, away from the backend that looks for it.
    python = folder / "backends" / "python"
    python.mkdir(parents=True)
    for file in [*(home / "backends" / "python").glob("*.*"), home / "python_backend_stubs" / PYTHON / _STUB]:
        (python / file.name).symlink_to(file)
    return python.parent


def _environment(folder: Path) -> dict[str, str]:
    environment = {
        name: value for name, value in os.environ.items() if name not in (API_KEY_VARIABLE, ADMIN_KEY_VARIABLE)
    }
    # The stub finds its packages through the first python on PATH, and needs that Python's own library. The library's
    # whole folder may be the system's, and would then hide others on the path, such as CUDA's compatibility driver.
    (folder / "lib").mkdir()
    (folder / "lib" / LIBPYTHON.name).symlink_to(LIBPYTHON)
    for name, first in (("PATH", Path(sys.executable).parent), ("LD_LIBRARY_PATH", folder / "lib")):
        environment[name] = os.pathsep.join(filter(None, (str(first), environment.get(name))))
    return environment | {
        "PROMETHEUS_MULTIPROC_DIR": str(folder / "stages"),
        abandoned.FOLDER_VARIABLE: str(folder / "abandoned"),
        # Left to tune itself, glibc keeps freed blocks of up to 32 MiB, so a burst of large images would stay resident.
        "MALLOC_MMAP_THRESHOLD_": str(4 * 2**20),
        "MALLOC_TRIM_THRESHOLD_": str(32 * 2**20),
        "MALLOC_ARENA_MAX": "1",  # each thread's own arena would keep what that thread has freed
        "OPENBLAS_NUM_THREADS": "1",  # each stage would otherwise keep a spinning pool beside ONNX Runtime's
    }
