"""Reading images as people have them, and the one resize that training and serving share."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from tabcap.errors import InputError

ImageSource = str | os.PathLike[str] | bytes | np.ndarray
"""A path, an encoded file, or pixels: height × width, with 1, 3 (RGB) or 4 channels."""

FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")
MAX_BYTES = 128 * 2**20
MAX_PIXELS = 128_000_000

# Pillow warns from 89 megapixels, which real cameras pass; MAX_PIXELS is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_file(path: str | os.PathLike[str], name: str = "image") -> bytes:
    """An image file's bytes. `name` says which image it is in messages."""
    try:
        with Path(path).open("rb") as file:
            _check_bytes(os.fstat(file.fileno()).st_size, f'{name} "{path}"')
            return file.read()
    except FileNotFoundError:
        raise InputError(f'{name} "{path}" does not exist', "missing_image") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f'{name} "{path}" cannot be read: {cause}', "unreadable_image") from error


def read_image(source: ImageSource, name: str = "image") -> np.ndarray:
    """Upright 8-bit RGB pixels, height × width × 3. Alpha is dropped, as the paper's code drops it."""
    if isinstance(source, np.ndarray):
        return _to_rgb(source, name)
    with _opened(source, name) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "F":
            return _to_rgb(np.asarray(image), name)
        if image.mode.startswith("I"):  # Pillow's own conversion would clip these at 255
            return _to_rgb(np.asarray(image).clip(0, 65535).astype(np.uint16), name)
        opaque = image.convert("RGBA") if image.mode in ("P", "PA") else image
        return np.asarray(opaque if opaque.mode == "RGB" else opaque.convert("RGB"))


def image_size(source: ImageSource, name: str = "image") -> tuple[int, int]:
    """The upright width and height, from the header where the format allows."""
    if isinstance(source, np.ndarray):
        height, width = _to_rgb(source, name).shape[:2]
        return width, height
    with _opened(source, name) as image:
        # Pillow reports a TIFF's size already turned.
        turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if turned else image.size


def resize(pixels: np.ndarray, size: int) -> np.ndarray:
    """The model's input: squeezed to a square with Pillow's bicubic filter. The model normalises it itself."""
    if pixels.shape[:2] == (size, size):
        return pixels
    return np.asarray(Image.fromarray(pixels).resize((size, size), Image.Resampling.BICUBIC))


@contextmanager
def _opened(source: str | os.PathLike[str] | bytes, name: str) -> Iterator[Image.Image]:
    if not isinstance(source, bytes):
        path = source
        source, name = read_file(path, name), f'{name} "{path}"'
    _check_bytes(len(source), name)
    try:
        with Image.open(io.BytesIO(source), formats=FORMATS) as image:
            _check_pixels(*image.size, name)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is over the limit of {MAX_PIXELS // 10**6} megapixels", "image_too_large") from error
    except UnidentifiedImageError:
        cause = f"is not one of {', '.join(FORMATS)}" if source else "is empty"
        raise InputError(f"{name} cannot be decoded: it {cause}", "unreadable_image") from None
    except Exception as error:  # Pillow's decoders raise many types on damaged files
        raise InputError(f"{name} cannot be decoded: {error}", "unreadable_image") from error


def _check_bytes(count: int, name: str) -> None:
    if count > MAX_BYTES:
        raise InputError(f"{name} is {count / 2**20:.0f} MiB; the limit is {MAX_BYTES // 2**20} MiB", "image_too_large")


def _check_pixels(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{name} is {width}×{height}, over the limit of {MAX_PIXELS // 10**6} megapixels; "
            "`tabcap raster` reads large images in tiles",
            "image_too_large",
        )


def _to_rgb(pixels: np.ndarray, name: str) -> np.ndarray:
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.ndim != 3 or pixels.shape[2] > 4 or pixels.size == 0:
        raise InputError(f"{name} has shape {list(pixels.shape)}, not height × width × channels", "unreadable_image")
    _check_pixels(pixels.shape[1], pixels.shape[0], name)
    pixels = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, axis=2)
    # Stretching each image to its own range would invent change, so there are only a few scales. Sensors store 8 to
    # 12 bits in 16, which would be black at full scale; a glint or a hot pixel must not decide which scale it is.
    if pixels.dtype == np.uint16:
        depth = next((bits for bits in (8, 10, 12) if (pixels >= 2**bits).mean() < 0.01), 16)
        pixels = np.minimum(pixels >> (depth - 8), 255).astype(np.uint8)
    elif pixels.dtype.kind == "f" and pixels.min() >= 0 and pixels.max() <= 1:
        pixels = np.rint(pixels * 255).astype(np.uint8)
    elif pixels.dtype != np.uint8:
        raise InputError(
            f"{name} holds {pixels.dtype} values; give 8-bit, 16-bit, or floats from 0 to 1 "
            "(`tabcap raster` stretches other ranges)",
            "unreadable_image",
        )
    return np.ascontiguousarray(pixels)
