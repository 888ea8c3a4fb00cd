"""Install this clone into the running Python's environment, as far as this machine allows. The Makefile calls it.

Extras alone cannot say that Triton needs a recent glibc, that torch should come without CUDA, or that the two builds of
ONNX Runtime overwrite each other.
"""

import argparse
import os
import platform
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CONSTRAINTS = ROOT / "constraints.txt"
CPU_TORCH_INDEX = os.environ.get("CPU_TORCH_INDEX", "https://download.pytorch.org/whl/cpu")


def triton_obstacle(system: str, machine: str, libc: tuple[str, str], python: tuple[int, ...]) -> str | None:
    """Why NVIDIA's wheel of Triton cannot be installed on such a machine."""
    if system != "linux" or machine not in ("x86_64", "aarch64"):
        return f"it has no build for {system} on {machine}"
    if libc[0] != "glibc" or tuple(map(int, libc[1].split(".")[:2])) < (2, 35):
        return f"it needs glibc 2.35 or later, and this machine has {' '.join(libc).strip() or 'none'}"
    if python >= (3, 13):
        return "it needs numpy 1, which ends at Python 3.12"
    return None


def extras(everything: bool, gpu: bool, triton: bool) -> list[str]:
    chosen = ["gpu" if gpu else "cpu", "export", *(["serve"] if triton else [])]
    return [*chosen, "train", "geo", "video", "dev"] if everything else chosen


def installed(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


def pip(*arguments: str, **options: object) -> bool:
    return subprocess.run([sys.executable, "-m", "pip", *arguments], cwd=ROOT, **options).returncode == 0


def install_cpu_torch() -> None:
    """The usual build for Linux brings 3 GB of CUDA. Where pip's own sources have the small one, they come first."""
    wanted = re.search(r"^torch==[\d.]+", CONSTRAINTS.read_text(), re.MULTILINE)[0] + "+cpu"
    if not (
        pip("install", "--no-deps", wanted, stderr=subprocess.DEVNULL)
        or pip("install", "--no-deps", "--retries=1", "--index-url", CPU_TORCH_INDEX, wanted)
    ):
        print("The CPU build of torch cannot be had, so the usual one is installed, with CUDA.", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["demo", "everything"])
    parser.add_argument("device", choices=["cpu", "gpu"])
    arguments = parser.parse_args()
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("tabcap needs Python 3.11 or later: remove .venv, and name one, as in `make demo PYTHON=python3.12`")
    gpu = arguments.device == "gpu"
    obstacle = triton_obstacle(sys.platform, platform.machine(), platform.libc_ver(), sys.version_info[:2])
    if obstacle:
        print(f"Triton is left out, since {obstacle}. The model will run in process.", flush=True)

    if installed("onnxruntime" if gpu else "onnxruntime-gpu"):  # removing either one damages the other
        pip("uninstall", "--yes", "onnxruntime", "onnxruntime-gpu")
    if gpu and installed("torch").endswith("+cpu"):
        pip("uninstall", "--yes", "torch")
    if not gpu and sys.platform == "linux" and not installed("torch"):
        install_cpu_torch()
    # The pinned versions have no builds for some of the machines that Triton has none for.
    versions = ["--prefer-binary"] if obstacle else ["--constraint", CONSTRAINTS.name]
    chosen = extras(arguments.what == "everything", gpu, triton=not obstacle)
    if not pip("install", *versions, "--editable", f".[{','.join(chosen)}]"):
        sys.exit(1)


if __name__ == "__main__":
    main()
