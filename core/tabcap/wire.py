"""What the gRPC client and the server agree on beyond Triton's own protocol. docs/grpc.md describes it."""

import re
import struct

import numpy as np

from tabcap.errors import InputError, TabcapError
from tabcap.results import Result

ENSEMBLE = "tabcap"
KEY_HEADER = "tabcap-key"
API_KEY_VARIABLE, ADMIN_KEY_VARIABLE = "TABCAP_API_KEY", "TABCAP_ADMIN_KEY"
METRICS_METHOD = "/tabcap.Launcher/Metrics"

_PIXELS_MAGIC = b"tabcap-rgb-1"
_PIXELS_HEADER = struct.Struct(f"<{len(_PIXELS_MAGIC)}s4I")
_CODED = re.compile(r"(?:in ensemble '\w+', )?(?:\[([a-z_]+)\] )?(.*)", re.DOTALL)


def pack_pixels(pixels: np.ndarray, size: tuple[int, int]) -> bytes:
    """RGB pixels that stand in for an image file. `size` is the original's, in which boxes are to be given."""
    height, width = pixels.shape[:2]
    return _PIXELS_HEADER.pack(_PIXELS_MAGIC, width, height, *size) + pixels.tobytes()


def unpack_pixels(data: bytes, name: str = "image") -> tuple[np.ndarray, tuple[int, int]] | None:
    """The pixels and the original's size, or None if `data` is an ordinary file."""
    if not data.startswith(_PIXELS_MAGIC) or len(data) < _PIXELS_HEADER.size:
        return None
    _, width, height, full_width, full_height = _PIXELS_HEADER.unpack_from(data)
    pixels = np.frombuffer(data, np.uint8, offset=_PIXELS_HEADER.size)
    if 0 in (width, height, full_width, full_height) or pixels.size != width * height * 3:
        raise InputError(
            f"{name} declares {width}×{height} RGB pixels of a {full_width}×{full_height} original, "
            f"and holds {pixels.size} bytes",
            "unreadable_image",
        )
    return pixels.reshape(height, width, 3), (full_width, full_height)


def read_results(tensor: bytes) -> list[Result]:
    """The rows of the raw `result` output."""
    return [Result.model_validate_json(element) for element in read_bytes_tensor(tensor)]


def read_bytes_tensor(tensor: bytes) -> list[bytes]:
    """In the raw contents of a BYTES tensor, each element follows its length."""
    elements, start = [], 0
    while start < len(tensor):
        stop = start + 4 + int.from_bytes(tensor[start : start + 4], "little")
        elements.append(tensor[start + 4 : stop])
        start = stop
    return elements


def bytes_tensor(element: bytes) -> bytes:
    """The raw contents of a BYTES tensor with one element."""
    return len(element).to_bytes(4, "little") + element


def raw_contents(values: np.ndarray) -> bytes:
    """A tensor as Triton's protocol carries it."""
    if values.dtype == object:
        return b"".join(map(bytes_tensor, values.flat))
    return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()


def error_text(error: TabcapError) -> str:
    """Triton carries only a status and a string, so the code travels in the string."""
    return f"[{error.code}] {error.message}"


def parse_error(text: str) -> tuple[str | None, str]:
    """The code, which Triton's own errors lack, and the message."""
    match = _CODED.match(text)
    assert match is not None
    return match[1], match[2]
