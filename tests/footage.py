"""Staged scenes for the camera tests. To the difference captioner, a block's colour says what it is."""

import os
import time
from contextlib import contextmanager
from fractions import Fraction
from unittest import mock

import av
import numpy as np

from difference import LEVEL, DifferenceCaptioner, ground, with_block
from jobs import rows
from tabcap.classes import Only
from tabcap_clients.jobs.cameras.options import CameraOptions
from tabcap_clients.jobs.cameras.source import CameraSource
from tabcap_clients.jobs.job import run_job

YARD = ground(192, 256) // 2 + 20
PERSON, CAR, BAG = LEVEL["red"], LEVEL["blue"], LEVEL["magenta"]
SPOT = (112, 132, 136, 156)
DARK = np.random.default_rng(0).integers(4, 12, YARD.shape, dtype=np.uint8)


def scene(*things, on=YARD):
    """Each thing is a colour and a box; later ones stand in front."""
    for level, (x0, y0, x1, y1) in things:
        on = with_block(on, (max(0, x0), y0, max(0, x1), y1), level=level)
    return on


def person(x, y=96):
    return PERSON, (x, y, x + 24, y + 60)


def car(x, y=24):
    return CAR, (x, y, x + 64, y + 36)


def bag(box=SPOT):
    return BAG, box


def stage(seconds, *actors):
    """A frame a second. An actor is its first second, and what it is in that second and each one after."""
    return [
        scene(*(poses[second - start] for start, poses in actors if 0 <= second - start < len(poses)))
        for second in range(seconds)
    ]


def walk(y=96):
    return [person(x, y) for x in range(0, 240, 26)]


def summary(footage, captioner=None, *, out=None, start=None, fps=None, only=(), overwrite=False, **options):
    paths, captioner = (
        footage if isinstance(footage, list) else [footage],
        captioner or DifferenceCaptioner(heedless=True),
    )
    source = CameraSource(paths, CameraOptions(**options), start=start, fps=fps)
    return run_job(
        source, captioner, out or paths[0].parent / "out", only=Only.read(only), overwrite=overwrite, patience=0
    )


def run(footage, captioner=None, **options):
    """The rows. The results go to out/, beside the footage."""
    summary(footage, captioner, **options)
    return rows(options.get("out") or (footage[0] if isinstance(footage, list) else footage).parent / "out")


def events(folder, *fields):
    return [tuple(event[name] for name in fields) for event in rows(folder / "out", "events.jsonl")]


def encode(path, frames, form, codec="libx264", aspect=1, options=None, coding=None, **tags):
    """Each frame lasts a second, as five frames of which the first is a key frame. `options` are the container's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", format=form, options=options) as container:
        container.metadata.update(tags)
        stream = container.add_stream(codec, rate=5, options={"g": "5", "bf": "0", "threads": "1", **(coding or {})})
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        for pixels in np.repeat(frames, 5, axis=0):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


@contextmanager
def living_in(zone):
    """The user's time zone."""
    try:
        with mock.patch.dict(os.environ, TZ=zone):
            time.tzset()
            yield
    finally:
        time.tzset()
