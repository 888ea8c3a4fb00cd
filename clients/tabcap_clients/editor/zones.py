"""The page on which zones and ignored areas are drawn over a camera's frame. It needs no model."""

import base64
from pathlib import Path

import numpy as np

from tabcap import SetupError
from tabcap.images import read_image
from tabcap_clients.editor.server import Content, Site, html, identify, jpeg
from tabcap_clients.jobs.pairs.folders import SUFFIXES, image_names


def zones_page(name: str, pixels: np.ndarray, way_back: bool = False) -> Content:
    kind, content = jpeg(pixels)
    picture = f"data:{kind};base64,{base64.b64encode(content).decode()}"
    size = pixels.shape[1], pixels.shape[0]
    start = {"size": size, "identity": identify(pixels)}
    return html("zones.html", name=name, size=size, picture=picture, start=start, way_back=way_back)


def zones_site(path: Path, at: float = 0) -> Site:
    """On an image, the first still of a folder, or a video's frame at `at` seconds."""
    if path.is_dir():
        if not (stills := image_names(path)):
            raise SetupError(f"{path} holds no stills; name one of its recordings")
        path /= stills[0]
    pixels = read_image(path) if path.suffix.lower() in SUFFIXES else _video_frame(path, at)
    page = zones_page(path.name, pixels)
    return Site({"/": lambda _: page})


def _video_frame(path: Path, at: float) -> np.ndarray:
    """Through the camera job's own reader, so that it is turned and stretched as the job will see it."""
    from tabcap_clients.jobs.cameras.sources.video import Video  # an image must work without PyAV

    for frame in Video(path).frames(min(at, 1)):
        if frame.time >= at and isinstance(frame.pixels, np.ndarray):
            return frame.pixels
    raise SetupError(f"{path} has no picture from {at:g} s on")
