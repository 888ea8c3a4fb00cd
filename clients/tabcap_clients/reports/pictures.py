"""The small JPEG files that a report shows."""

import base64
import os
import re
import threading
from collections.abc import Callable, Container
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tabcap.images import read_image
from tabcap_clients.jobs.rows import digest

FOLDER = "report-images"
SIDE = 560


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
            draft = path.with_suffix(f".{threading.get_ident()}")
            draw().save(draft, "JPEG", quality=80)
            draft.replace(path)
        return name

    def exists(self, name: str) -> bool:
        return (self.out / name).exists()

    def embedded(self, name: str) -> str:
        return "data:image/jpeg;base64," + base64.b64encode((self.out / name).read_bytes()).decode()

    def keep(self, names: Container[str]) -> None:
        """Remove the pictures, and the drafts of a killed run, that the report does not show."""
        for path in (self.out / FOLDER).glob("*"):
            if re.fullmatch(r"[0-9a-f]{16}\.(jpg|\d+)", path.name) and f"{FOLDER}/{path.name}" not in names:
                path.unlink()


def shrink(pixels: np.ndarray, side: int = SIDE) -> Image.Image:
    image = Image.fromarray(pixels)
    image.thumbnail((side, side), Image.Resampling.BILINEAR, reducing_gap=1.0)
    return image


def shrink_file(path: str | os.PathLike[str]) -> Image.Image:
    try:
        with Image.open(path, formats=["JPEG"]) as image:
            image.thumbnail((SIDE, SIDE), reducing_gap=1.0)  # decodes at up to an eighth of the size
            return ImageOps.exif_transpose(image).convert("RGB")
    except OSError:
        return shrink(read_image(path))
