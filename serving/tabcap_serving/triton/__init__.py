"""NVIDIA's `tritonserver`, from its container or from the `nvidia-pytriton` wheel: whether this machine can run it.

Unlike `server`, this module can be imported without the "serve" extra.
"""

import importlib.util
import shutil
import sys
import sysconfig
from pathlib import Path

import numpy as np

from tabcap.errors import SetupError

SHARED_MEMORY = Path("/dev/shm")
LEAST_SHARED_MEMORY = 512 * 2**20
CONTAINER_HOME = Path("/opt/tritonserver")
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
LIBPYTHON = Path(sysconfig.get_config_var("LIBDIR") or "", f"libpython{PYTHON}.so.1.0")


def has_triton() -> bool:
    """Whether `tabcap serve` has a server to start on this machine."""
    return find_home() is not None


def check_machine() -> None:
    """Refuse, in words, what would otherwise show as wrong answers or a crash under load."""
    if not has_triton():
        raise SetupError(
            'Triton is not installed: it comes with the "serve" extra, on Linux with glibc 2.35 or later and a Python '
            "3.11 or 3.12 built with a shared library"
        )
    check_numpy()
    free = shutil.disk_usage(SHARED_MEMORY).free
    if free < LEAST_SHARED_MEMORY:
        raise SetupError(
            f"shared memory ({SHARED_MEMORY}) has {free // 2**20} MiB free, and the stages need at least "
            f"{LEAST_SHARED_MEMORY // 2**20} MiB to pass tensors: start the container with --shm-size=2g"
        )


def check_numpy() -> None:
    if not np.__version__.startswith("1."):
        raise SetupError(
            f"the server has numpy {np.__version__}, under which Triton silently zeroes tensors: "
            'run pip install "numpy<2" there (clients may keep numpy 2)'
        )


def find_home() -> Path | None:
    if (CONTAINER_HOME / "bin" / "tritonserver").exists():
        return CONTAINER_HOME
    wheel = importlib.util.find_spec("pytriton")
    if wheel is None or wheel.origin is None:
        return None
    home = Path(wheel.origin).parent / "tritonserver"
    return home if (home / "python_backend_stubs" / PYTHON).is_dir() and LIBPYTHON.exists() else None
