"""Which GPU this machine has."""

import subprocess


def suits_tensorrt_rtx(gpu: str | None) -> bool:
    """TensorRT for RTX refuses data-centre cards. It builds engines with no card at all."""
    return gpu is None or "RTX" in gpu


def gpu_name() -> str | None:
    """The first GPU's name and compute capability, as the driver gives them; None without one."""
    query = ["nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    return listing.partition("\n")[0].strip() or None
