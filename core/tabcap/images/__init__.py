"""Reading images as people have them, and the one resize that training and serving share.

Whatever compares two images reads them together, with `read_pair`: deep ones then share a stretch, and what is
transparent or has no data in either is black in both.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from PIL import Image

from tabcap.errors import InputError
from tabcap.images.decoding import FORMATS, ImageSource, opened, read_file
from tabcap.images.picture import MAX_BYTES, MAX_PIXELS, MAX_SIDE, Picture, check_size, is_sideways, upright
from tabcap.images.stretch import Stretch, share_units

__all__ = [
    "FORMATS",
    "MAX_BYTES",
    "MAX_PIXELS",
    "MAX_SIDE",
    "PAIR",
    "ImageSource",
    "Stretch",
    "check_size",
    "image_orientation",
    "image_size",
    "is_plain",
    "is_sideways",
    "read_file",
    "read_image",
    "read_pair",
    "read_resized",
    "resize",
    "series_stretch",
    "upright",
]

PAIR = ("before image", "after image")
SERIES_SAMPLES = 32


def read_image(source: ImageSource, name: str = "image", stretch: Stretch | None = None) -> np.ndarray:
    """Upright 8-bit RGB pixels, height × width × 3. A deep picture gets its own stretch, unless one is given."""
    picture = _decode(source, name)
    return _rgb(_tones(picture, stretch or Stretch.fit([picture]), picture.hidden))


def read_pair(before: ImageSource, after: ImageSource, names: Sequence[str] = PAIR) -> tuple[np.ndarray, np.ndarray]:
    """Both images as `read_image` gives them, but fit to be compared."""
    first, second = map(_rgb, _together((before, after), names))
    return first, second


def read_resized(
    sources: Sequence[ImageSource], size: int, names: Sequence[str] = PAIR
) -> list[tuple[np.ndarray, tuple[int, int]]]:
    """The model's input and the original's size, for one image or a pair, in less memory than reading and resizing."""
    return [(_rgb(resize(tones, size)), (tones.shape[1], len(tones))) for tones in _together(sources, names)]


def series_stretch(paths: Sequence[str | os.PathLike[str]]) -> Stretch | None:
    """One stretch for a camera's stills, from some that are spread over them. None if they have 8 bits.

    Files of several types come from several sensors, and have none in common either.
    """
    types = set()

    def pictures() -> Iterator[Picture]:
        for index in np.unique(np.linspace(0, len(paths) - 1, min(len(paths), SERIES_SAMPLES)).round()):
            # A damaged one is reported when its turn comes.
            with suppress(InputError), opened(paths[int(index)], "image") as file:
                if not file.is_plain:
                    picture = file.decode()
                    types.add(picture.values.dtype)
                    yield picture

    stretch = Stretch.fit(pictures())
    return stretch if len(types - {np.dtype(np.uint8)}) == 1 else None


def is_plain(source: ImageSource, name: str = "image") -> bool:
    """Whether it has 8 bits and cannot hide a pixel. Two such images read the same alone as together."""
    with opened(source, name) as file:
        return file.is_plain


def image_size(source: ImageSource, name: str = "image") -> tuple[int, int]:
    """The upright width and height, from the header where the format allows."""
    with opened(source, name) as file:
        return file.size


def image_orientation(source: ImageSource, name: str = "image") -> int:
    """The EXIF orientation by which it is turned upright, from 1, which leaves it as stored, to 8."""
    with opened(source, name) as file:
        return file.orientation if file.orientation in range(1, 9) else 1


def resize(pixels: np.ndarray, size: int) -> np.ndarray:
    """The model's input: squeezed to a square with Pillow's bicubic filter. The model normalises it itself."""
    if pixels.shape[:2] == (size, size):
        return pixels
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC)).reshape(size, size, *pixels.shape[2:])


def _decode(source: ImageSource, name: str) -> Picture:
    with opened(source, name) as file:
        return file.decode()


def _together(sources: Sequence[ImageSource], names: Sequence[str]) -> Iterator[np.ndarray]:
    pictures = [_decode(source, name) for source, name in zip(sources, names, strict=True)]
    _check_bands(pictures)
    deep = [picture for picture in pictures if picture.is_deep]
    shared = Stretch.fit(deep) if len(deep) == 2 and share_units(*deep) else None
    masks = [picture.hidden for picture in pictures if picture.hidden is not None]
    both = " and ".join(picture.name for picture in pictures)
    del deep
    while pictures:  # each is let go as soon as it has its tones
        hidden = _union(masks, pictures[0].size)
        if hidden is not None and hidden.all():
            raise InputError(
                f"{both} cannot be compared: every pixel is transparent or has no data in one of them",
                "unreadable_image",
            )
        stretch = shared or Stretch.fit(pictures[:1])
        yield _tones(pictures.pop(0), stretch, hidden)


def _check_bands(pictures: Sequence[Picture]) -> None:
    """The first three of four bands are colours in some order. Of more, they can be anything."""
    most = max(pictures, key=lambda picture: picture.unnamed_bands)
    if most.unnamed_bands > 4 and any(picture.unnamed_bands != most.unnamed_bands for picture in pictures):
        raise InputError(
            f"{most.name} does not say which of its {most.unnamed_bands} bands are red, green and blue, and the other "
            "image has other bands; choose them with `tabcap raster --bands`",
            "unreadable_image",
        )


def _union(masks: Sequence[np.ndarray], size: tuple[int, int]) -> np.ndarray | None:
    union = None
    for mask in masks:
        if mask.shape[::-1] != size:
            mask = np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))
        union = mask if union is None else union | mask
    return union


def _tones(picture: Picture, stretch: Stretch | None, hidden: np.ndarray | None) -> np.ndarray:
    tones = stretch.tones(picture.values) if stretch and picture.is_deep else picture.values
    return tones if hidden is None else tones * ~hidden[..., None]


def _rgb(tones: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(tones) if tones.shape[2] == 3 else tones.repeat(3, axis=2)
