"""The small JPEG files that a report shows."""

import base64
import io
import os
import re
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tabcap.files import replacing
from tabcap.images import read_image
from tabcap_clients.jobs.rows import digest

FOLDER = "report-images"
SIDE = 560  # enough for a card
LARGE_SIDE = 1600  # enough to enlarge
QUALITY = 80
EMBEDDED_BYTES = 16 * 2**20  # what a mail server still takes
EMBEDDED_PICTURES = 1000
OWN_NAME = re.compile(r"[0-9a-f]{16}\.(jpg|\d+)|\.partial-.*")  # a picture, or a draft of one


class Pictures:
    """Files are named by a digest of their key, so that no id or file name of the user's becomes a path."""

    def __init__(self, out: Path) -> None:
        self.out = out

    def save(self, key: object, draw: Callable[[], Image.Image]) -> str:
        """The picture's path from the report. It is drawn only if no picture with this key exists."""
        name = f"{FOLDER}/{digest(key)}.jpg"
        path = self.out / name
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            with replacing(path, durable=False) as draft:
                draw().save(draft, "JPEG", quality=QUALITY)
        return name

    def exists(self, name: str) -> bool:
        return (self.out / name).exists()

    def embed(self, names: Sequence[str], whole: Container[str] = ()) -> tuple[list[str], bool]:
        """Data addresses for as many as fit into a page, from the first on, and whether any had to be made smaller."""
        names = names[:EMBEDDED_PICTURES]
        crowded = sum((self.out / name).stat().st_size for name in names) * 4 / 3 > EMBEDDED_BYTES
        addresses, room, reduced = [], EMBEDDED_BYTES, False
        for name in names:
            content = (self.out / name).read_bytes()
            if crowded and name not in whole and (smaller := _smaller(content)):
                content, reduced = smaller, True
            address = "data:image/jpeg;base64," + base64.b64encode(content).decode()
            if (room := room - len(address)) < 0:
                break
            addresses.append(address)
        return addresses, reduced

    def probe(self) -> str:
        """A file that the page tries to load, to learn whether it is still in its folder."""
        name = f"{FOLDER}/folder.svg"
        (self.out / FOLDER).mkdir(exist_ok=True)
        (self.out / name).write_text('<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>')
        return name

    def keep(self, names: Container[str]) -> None:
        """Remove the pictures, and the drafts of a killed run, that the report does not show."""
        for path in (self.out / FOLDER).glob("*"):
            if OWN_NAME.fullmatch(path.name) and f"{FOLDER}/{path.name}" not in names:
                path.unlink()


def shrink(pixels: np.ndarray, side: int = SIDE) -> Image.Image:
    image = Image.fromarray(pixels)
    image.thumbnail((side, side), Image.Resampling.BILINEAR, reducing_gap=1.0)
    return image


def shrink_file(path: str | os.PathLike[str], side: int = SIDE) -> Image.Image:
    try:
        with Image.open(path, formats=["JPEG"]) as image:
            image.thumbnail((side, side), reducing_gap=1.0)  # decodes at as little as an eighth of the size
            return ImageOps.exif_transpose(image).convert("RGB")
    except OSError:
        return shrink(read_image(path), side)


def _smaller(jpeg: bytes) -> bytes | None:
    with suppress(OSError), Image.open(io.BytesIO(jpeg)) as image:
        if max(image.size) > SIDE:
            image.thumbnail((SIDE, SIDE), reducing_gap=1.0)
            image.save(encoded := io.BytesIO(), "JPEG", quality=QUALITY)
            return encoded.getvalue()
    return None
