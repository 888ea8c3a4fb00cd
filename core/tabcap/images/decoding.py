"""Opening a picture with the library that reads its kind whole: Pillow keeps only 8 bits of a colour."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tabcap.errors import InputError
from tabcap.images.picture import (
    MAX_PIXELS,
    STRIP_PIXELS,
    Opened,
    Picture,
    check_bytes,
    check_size,
    find_hidden,
    is_sideways,
    strips,
    upright,
)

ImageSource = str | os.PathLike[str] | bytes | np.ndarray
"""A path, an encoded file, or pixels: height × width, with 1, 3 (RGB) or 4 (RGBA) channels."""

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MAGIC = {"JPEG": (b"\xff\xd8\xff",), "PNG": (b"\x89PNG",), "TIFF": _TIFF_MAGIC, "GIF": (b"GIF8",)}
_PNG_BIT_DEPTH = 24  # the offset of that byte
_PILLOW_WEBP_BYTES = 16  # a pixel: it holds two canvases, a copy of one, and the image

# Pillow warns from 89 megapixels, which real cameras pass; MAX_PIXELS is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_file(path: str | os.PathLike[str], name: str = "image") -> bytes:
    """An image file's bytes. `name` says which image it is in messages."""
    try:
        with Path(path).open("rb") as file:
            check_bytes(os.fstat(file.fileno()).st_size, f'{name} "{path}"')
            return file.read()
    except FileNotFoundError:
        raise InputError(f'{name} "{path}" does not exist', "missing_image") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f'{name} "{path}" cannot be read: {cause}', "unreadable_image") from error


@contextmanager
def opened(source: ImageSource, name: str) -> Iterator[Opened]:
    """Whatever goes wrong with the picture, now or while it is decoded, becomes an `InputError`."""
    if isinstance(source, np.ndarray):
        yield _Array(source[..., None] if source.ndim == 2 else source, name)
        return
    if not isinstance(source, bytes):
        name, source = f'{name} "{source}"', read_file(source, name)
    check_bytes(len(source), name)
    try:
        with ExitStack() as files:
            yield _open(source, name, files)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels", "image_too_large") from error
    except MemoryError:
        raise InputError(f"{name} does not fit in the memory that is free", "image_too_large") from None
    except UnidentifiedImageError:
        cause = f"is not one of {', '.join(FORMATS)}" if source else "is empty"
        if kind := next((kind for kind, magic in _MAGIC.items() if source.startswith(magic)), None):
            cause = f"is a damaged {kind}, or of a rare kind"
        raise InputError(f"{name} cannot be decoded: it {cause}", "unreadable_image") from None
    except Exception as error:  # decoders raise many types on damaged files
        raise InputError(f"{name} cannot be decoded: {error}", "unreadable_image") from error


def _open(content: bytes, name: str, files: ExitStack) -> Opened:
    def ordinary() -> _Ordinary:
        return _Ordinary(files.enter_context(Image.open(io.BytesIO(content), formats=FORMATS)), name)

    if content.startswith(_TIFF_MAGIC):
        from tabcap.images.tiff import Tiff, tifffile  # slow to import, and most users have no TIFFs

        return Tiff(files.enter_context(tifffile.TiffFile(io.BytesIO(content))), name, ordinary)
    file = ordinary()
    if file.image.format == "PNG" and content[_PNG_BIT_DEPTH] == 16:
        return _DeepPng(file.image, name, content)
    if file.image.format == "WEBP":
        if not getattr(file.image, "is_animated", False):
            return _StillWebp(file.image, name, content)
        check_size(*file.image.size, name, _PILLOW_WEBP_BYTES)
    return file


@dataclass(frozen=True)
class _Ordinary:
    image: Image.Image
    name: str

    def __post_init__(self) -> None:
        check_size(*self.image.size, self.name)

    @property
    def is_plain(self) -> bool:
        return not self.image.has_transparency_data

    @property
    def orientation(self) -> int:
        return self.image.getexif().get(ExifTags.Base.Orientation, 1)

    @property
    def size(self) -> tuple[int, int]:
        return (self.image.height, self.image.width) if is_sideways(self.orientation) else self.image.size

    def decode(self) -> Picture:
        image = self.image
        ImageOps.exif_transpose(image, in_place=True)
        mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + ("" if self.is_plain else "A")
        width, height = image.size
        if image.mode == mode and width * height <= STRIP_PIXELS:
            values = np.asarray(image).reshape(height, width, -1)
        else:
            values = np.empty((height, width, len(mode)), np.uint8)
            for rows in strips(width, height):
                strip = image.crop((0, rows.start, width, rows.stop)).convert(mode)
                values[rows] = np.asarray(strip).reshape(-1, width, len(mode))
        image.close()
        return _with_alpha(values, self.name)


@dataclass(frozen=True)
class _DeepPng(_Ordinary):
    content: bytes

    @property
    def is_plain(self) -> bool:
        return False

    @property
    def orientation(self) -> int:
        # Without this key, Pillow would decode the whole picture to look further.
        return super().orientation if "exif" in self.image.info else 1

    def decode(self) -> Picture:
        from imagecodecs import png_decode

        return _with_alpha(upright(np.atleast_3d(png_decode(self.content)), self.orientation), self.name)


@dataclass(frozen=True)
class _StillWebp(_Ordinary):
    """The same pixels as Pillow's, in less than half the memory."""

    content: bytes

    def decode(self) -> Picture:
        from imagecodecs import webp_decode

        return _with_alpha(upright(webp_decode(self.content), self.orientation), self.name)


@dataclass(frozen=True)
class _Array:
    values: np.ndarray
    name: str
    orientation: int = 1

    def __post_init__(self) -> None:
        shape, dtype = list(self.values.shape), self.values.dtype
        if len(shape) != 3 or shape[2] > 4 or 0 in shape:
            raise InputError(f"{self.name} has shape {shape}, not height × width × channels", "unreadable_image")
        if dtype.kind not in "uif":
            raise InputError(f"{self.name} holds {dtype} values; give whole numbers or floats", "unreadable_image")
        check_size(*self.size, self.name)

    @property
    def is_plain(self) -> bool:
        return self.values.dtype == np.uint8 and self.values.shape[2] in (1, 3)

    @property
    def size(self) -> tuple[int, int]:
        return self.values.shape[1], self.values.shape[0]

    def decode(self) -> Picture:
        return _with_alpha(self.values, self.name)


def _with_alpha(values: np.ndarray, name: str) -> Picture:
    """From grey or colour, either of which may be followed by alpha."""
    colours, clear = (values, None) if values.shape[2] % 2 else (values[..., :-1], values[..., -1] == 0)
    return Picture(name, colours, find_hidden(colours, clear))
