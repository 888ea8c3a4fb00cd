"""Puts the real onnxruntime-gpu in build/cuda-stand-in, with libraries that stand in for NVIDIA's.

    python tests/cuda_stand_in/build.py

It needs Linux on x86-64, gcc and nm, and downloads about 250 MB once. tests/serving/test_cuda_provider.py uses it.
"""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "build" / "cuda-stand-in"
RUNTIME = Path(__file__).with_name("cudart.c")
PACKAGES = ["onnxruntime-gpu", "nvidia-cuda-runtime==13.0.96", "nvidia-cuda-crt==13.0.88"]  # NVIDIA's for the headers
LIBRARIES = {  # and the names of their functions
    "libcudart.so.13": r"(__)?cuda[A-Z]\w+",
    "libcuda.so.1": r"cu[A-Z]\w+",
    "libcublas.so.13": r"cublas(?!Lt)\w+",
    "libcublasLt.so.13": r"cublasLt\w+",
    "libcudnn.so": r"cudnn[A-Z]\w+",
    "libcurand.so.10": r"curand\w+",
}


def main():
    options = ["--quiet", "--no-deps", "--no-compile", "--upgrade", "--constraint", ROOT / "constraints.txt"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, "-t", FOLDER / "python", *PACKAGES], check=True)
    provider = FOLDER / "python/onnxruntime/capi/libonnxruntime_providers_cuda.so"
    listing = subprocess.check_output(["nm", "--dynamic", "--undefined-only", provider], text=True)
    names = set(re.findall(r" U (\w+)", listing))
    names |= {name.decode() for name in re.findall(rb"cudnn\w+", provider.read_bytes())}  # looked up at run time
    (FOLDER / "lib").mkdir(exist_ok=True)
    for library, pattern in LIBRARIES.items():
        compile_library(library, [name for name in sorted(names) if re.fullmatch(pattern, name)])


def compile_library(library, functions):
    """Each function that cudart.c lacks does nothing and reports success; one that makes a handle gives any."""
    lines = ["static long handle;"]
    for name in functions:
        if re.fullmatch(r"(cublas|cublasLt|cudnn)Create(_v2)?", name):
            lines.append(f"int {name}(void **made) {{ *made = &handle; return 0; }}")
        else:
            lines.append(f"__attribute__((weak)) long {name}() {{ return 0; }}")
    sources = [RUNTIME] if library.startswith("libcudart") else []
    flags = ["-shared", "-fPIC", f"-Wl,-soname,{library},--default-symver", f"-I{FOLDER}/python/nvidia/cu13/include"]
    command = ["gcc", *flags, "-o", FOLDER / "lib" / library, *sources, "-x", "c", "-"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)


if __name__ == "__main__":
    main()
