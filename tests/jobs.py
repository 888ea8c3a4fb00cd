"""Inputs for `batch`, `raster` and `camera` with known changes in them, and readers of what those write."""

import csv
import json
import os
import threading
from contextlib import contextmanager
from fractions import Fraction

import numpy as np
from PIL import Image

from difference import ground, with_block

BLOCK = (16, 32, 32, 48)
UTM = "EPSG:32614"
WEST, NORTH = 600_000, 3_360_000


def rows(out, name="results.jsonl"):
    return [json.loads(line) for line in (out / name).read_text().splitlines()]


def table(out, name="results.csv"):
    with (out / name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@contextmanager
def editing(site, port=0):
    from tabcap_clients.editor.server import Editor

    with Editor(site, port) as editor:
        threading.Thread(target=editor.serve_forever, args=[0.02]).start()
        try:
            yield editor
        finally:
            editor.shutdown()


def write_manifest(folder, count):
    """Pairs p0, p1, …: in the even ones a block appears at BLOCK."""
    Image.fromarray(ground(64, 64)).save(folder / "empty.png")
    Image.fromarray(with_block(ground(64, 64), BLOCK)).save(folder / "block.png")
    lines = [f"p{index},empty.png,{'empty' if index % 2 else 'block'}.png\n" for index in range(count)]
    (folder / "pairs.csv").write_text("id,before,after\n" + "".join(lines))
    return folder / "pairs.csv"


def write_raster(path, pixels, resolution=0.5, corner=(WEST, NORTH), crs=UTM, **profile):
    import rasterio

    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
    transform = profile.pop("transform", rasterio.Affine(resolution, 0, corner[0], 0, -resolution, corner[1]))
    count, height, width = bands.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, crs, transform, bands.dtype, **profile) as raster:
        raster.write(bands)
    return path


def write_video(path, frames, milliseconds=None, rotation=0, codec="libx264", group=5, sound=False):
    """One frame a second, unless their times are given."""
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=1)
        stream.height, stream.width = frames[0].shape[:2]
        stream.bit_rate, stream.gop_size, stream.thread_count = 2_000_000, group, 1
        if milliseconds:
            stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        if rotation:
            stream.set_display_rotation(rotation)
        if sound:
            container.add_stream("pcm_s16le", rate=8000)
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = milliseconds[index] if milliseconds else index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_stills(folder, frames, names=None):
    folder.mkdir()
    for index, pixels in enumerate(frames):
        Image.fromarray(pixels).save(path := folder / (names[index] if names else f"still{index}.png"))
        os.utime(path, (1e9, 1e9))  # on a slow machine the files' dates would pass for the camera's
    return folder
