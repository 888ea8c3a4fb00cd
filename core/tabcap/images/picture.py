"""A picture's values before they are given tones, and the limits on its size."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tabcap.errors import InputError

MAX_BYTES = 128 * 2**20
MAX_PIXELS = 128_000_000
MAX_SIDE = 65_535  # JPEG's own. Decoders and filters pay for each row and column, however few the pixels.
MAX_DECODED_BYTES = 2**30
STRIP_PIXELS = 2**22


@dataclass(frozen=True)
class Picture:
    name: str
    values: np.ndarray
    """Upright, height × width × 1 or 3, in the file's own type."""
    hidden: np.ndarray | None = None
    """True where it is fully transparent or has no data."""
    unnamed_bands: int = 0
    """How many bands the file has, if it does not say which are red, green and blue."""

    @property
    def size(self) -> tuple[int, int]:
        return self.values.shape[1], self.values.shape[0]

    @property
    def is_deep(self) -> bool:
        return self.values.dtype != np.uint8


class Opened(Protocol):
    """A picture whose header has been read and is within the limits."""

    @property
    def is_plain(self) -> bool:
        """It has 8 bits, and no way to hide a pixel."""

    @property
    def orientation(self) -> int: ...

    @property
    def size(self) -> tuple[int, int]: ...

    def decode(self) -> Picture: ...


def strips(width: int, height: int) -> Iterator[slice]:
    """Runs of rows, so that no step makes a wider copy of a whole picture."""
    step = STRIP_PIXELS // width
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


def find_hidden(values: np.ndarray, clear: np.ndarray | None, nodata: float | None = None) -> np.ndarray | None:
    """`clear`, and the pixels that are not numbers or that have `nodata` in every band. None if there are none."""
    height, width = values.shape[:2]
    if values.dtype.kind == "f" or nodata is not None:
        clear = np.zeros((height, width), bool) if clear is None else clear
        for rows in strips(width, height):
            clear[rows] |= ~np.isfinite(values[rows]).all(axis=2)
            if nodata is not None:
                clear[rows] |= (values[rows] == nodata).all(axis=2)
    return clear if clear is not None and clear.any() else None


def upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Stored rows and columns as a viewer shows them, by the EXIF or TIFF orientation."""
    values = values.swapaxes(0, 1) if is_sideways(orientation) else values
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def is_sideways(orientation: int) -> bool:
    return orientation in (5, 6, 7, 8)


def check_bytes(count: int, name: str) -> None:
    if count > MAX_BYTES:
        raise InputError(f"{name} is {count / 2**20:.0f} MiB; the limit is {MAX_BYTES // 2**20} MiB", "image_too_large")


def check_size(width: int, height: int, name: str, bytes_a_pixel: int = 1) -> None:
    if width * height > MAX_PIXELS:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
    elif max(width, height) > MAX_SIDE:
        limit = f"{MAX_SIDE:,} pixels a side"
    elif width * height * bytes_a_pixel > MAX_DECODED_BYTES:
        limit = f"{MAX_DECODED_BYTES // 2**30} GiB once decoded, at {bytes_a_pixel} bytes a pixel"
    else:
        return
    raise InputError(
        f"{name} is {width}×{height}, over the limit of {limit}; `tabcap raster` reads large images in tiles",
        "image_too_large",
    )
