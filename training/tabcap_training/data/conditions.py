"""The light and weather in which a fixed camera sees its scene. None of it is a change."""

from dataclasses import replace

import cv2
import numpy as np

from tabcap_training.data.cutouts import log_uniform
from tabcap_training.data.nuisance import smooth_noise
from tabcap_training.data.scene import View
from tabcap_training.data.shadows import raked, standing, sunlit, wet

_LIGHTS = {"day": 0.52, "infrared": 0.14, "dusk": 0.08, "thermal": 0.06, "switched": 0.2}


def weathered(views: list[View], rng: np.random.Generator, *, outdoors: bool = False) -> list[View]:
    """The views of one scene, under one sky, through one lens, at different times."""
    size = len(views[0].pixels)
    light = "day" if outdoors and rng.random() < 0.6 else str(rng.choice(list(_LIGHTS), p=list(_LIGHTS.values())))
    sunny = rng.random() < (0.75 if outdoors else 0.35)
    rainy, windy, lamps, shaky, stamped = rng.random(5) < (0.2, 0.25, 0.25, 0.3, 0.2)
    swaying = np.clip(1.5 * smooth_noise(rng, size, 3) + rng.uniform(-0.8, 0.8), 0, 1)
    sensor, corner = int(rng.integers(2**32)), (int(rng.integers(size // 2)), int(rng.choice([9, size - 4])))
    covered = [np.any([np.zeros((size, size), bool), *(t.mask for t in v.things.values())], axis=0) for v in views]
    ever_covered = np.any(covered, axis=0)
    fixtures = standing(views[0].pixels / np.float32(255), rng) if rng.random() < 0.3 + 0.3 * sunny else None
    shown = []
    for view, things in zip(views, covered, strict=True):
        x = view.pixels.astype(np.float32) / 255
        if windy:
            x = np.where(things[..., None], x, _swayed(x, swaying, rng))
        now = str(rng.choice(["day", "infrared", "dusk"], p=[0.4, 0.4, 0.2])) if light == "switched" else light
        if fixtures is not None and now != "thermal" and rng.random() < 0.6:
            x = raked(x, (fixtures & ~ever_covered) | things, rng)
        if now == "day" and sunny and rng.random() < 0.75:
            x = sunlit(x, rng)
        if rainy and rng.random() < 0.4:
            x = wet(x, rng)
        if now == "thermal":
            x = _thermal(x, things, np.random.default_rng(sensor))
        elif now != "day":
            x = (_infrared if now == "infrared" else _dusk)(x, np.random.default_rng(sensor))
            x = x + rng.standard_normal((size, size, 1), np.float32) * np.float32(rng.uniform(0, 0.025))
        if lamps and rng.random() < 0.6:
            x = _lit(x, rng)
        if rainy and rng.random() < 0.8:
            x = _rained(x, rng)
        pixels: np.ndarray = (x * 255).clip(0, 255).astype(np.uint8)
        warp = shake(size, 5 if shaky else 0.3, rng)
        pixels = cv2.warpAffine(pixels, warp, (size, size), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
        if stamped:
            clock = "{:02}-{:02} {:02}:{:02}:{:02}".format(*rng.integers(60, size=5))
            cv2.putText(pixels, clock, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.3, (255, 255, 255), 1, cv2.LINE_AA)
        shown.append(replace(view, pixels=pixels, warp=warp))
    return shown


def shake(size: int, reach: float, rng: np.random.Generator) -> np.ndarray:
    """An affine matrix that moves an image of 224 pixels by up to about `reach`."""
    reach *= rng.random() * size / 224
    matrix: np.ndarray = cv2.getRotationMatrix2D((size / 2, size / 2), rng.normal(0, 0.12 * reach), 1)
    matrix[:, 2] += rng.uniform(-reach, reach, 2)
    return matrix


def _swayed(x: np.ndarray, where: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Leaves and ripples: a smooth displacement within `where`."""
    size, cells = len(x), int(rng.choice([4, 8, 24]))
    field = np.concatenate([smooth_noise(rng, size, cells) for _ in range(2)], axis=2) * where
    places = np.indices((size, size), np.float32)[::-1].transpose(1, 2, 0)
    moved = places + field * np.float32(rng.uniform(0.3, 1) * 11 / cells**0.6)
    return cv2.remap(x, moved[..., 0], moved[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def _glow(size: int, spread: float, rng: np.random.Generator) -> np.ndarray:
    """An ellipse [size, size, 1] that fades from 1 at a random centre."""
    across, down = (
        np.exp(-(((np.linspace(0, 1, size) - rng.uniform(0.15, 0.85)) / (spread * log_uniform(0.6, 1.6, rng))) ** 2))
        for _ in range(2)
    )
    return np.outer(down, across).astype(np.float32)[..., None]


def _infrared(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Grey, lit from the camera. Dyes and leaves reflect infrared as they please, so tones are not kept."""
    grey = x.mean(axis=2, keepdims=True)
    grey = grey + (x - grey) @ rng.normal(0, 1, (3, 1)).astype(np.float32)
    grey = grey + np.float32(rng.uniform(0, 0.35)) * np.exp(-((grey / 0.2) ** 2))
    floor = rng.uniform(0.2, 0.7)
    lamp = floor + (rng.uniform(0.8, 1.7) - floor) * _glow(len(x), rng.uniform(0.25, 0.6), rng)
    return cv2.GaussianBlur(grey * lamp, (0, 0), rng.uniform(0.4, 1))[..., None].repeat(3, axis=2)


def _dusk(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    tint = np.exp(rng.normal(0, 0.2) * np.array([1, 0.2, -1], np.float32))
    lamps = rng.uniform(0.22, 0.5) + sum(rng.uniform(0, 0.7) * _glow(len(x), 0.2, rng) for _ in range(2))
    return (x.clip(0) ** rng.uniform(0.9, 1.3) * tint * lamps).astype(np.float32)


def _thermal(x: np.ndarray, things: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    grey = (x.mean(axis=2) - 0.45) * rng.uniform(0.25, 0.7) * rng.choice([1, -1], p=[0.7, 0.3]) + rng.uniform(0.3, 0.6)
    warm = np.where(things, 0.5 * grey + rng.choice([rng.uniform(0.55, 0.75), -0.1], p=[0.85, 0.15]), grey)
    return cv2.GaussianBlur(warm.astype(np.float32), (0, 0), rng.uniform(0.6, 1.3))[..., None].repeat(3, axis=2)


def _lit(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A lamp's pool, a flare, or a patch of sun or shade with a hard edge."""
    size, kind = len(x), rng.random()
    if kind < 0.4:
        return x * (1 + np.float32(rng.uniform(0.4, 1.6)) * _glow(size, log_uniform(0.08, 0.4, rng), rng))
    if kind < 0.6:
        return x + np.float32(rng.uniform(0.2, 0.9)) * _glow(size, log_uniform(0.03, 0.25, rng), rng)
    patch = np.zeros((size, size), np.float32)
    corners = rng.uniform(0, size, 2) + rng.normal(0, size * log_uniform(0.1, 0.5, rng), (5, 2))
    cv2.fillConvexPoly(patch, cv2.convexHull(corners.astype(np.int32)), (1,))
    return x * np.float32(log_uniform(0.5, 1.8, rng)) ** cv2.GaussianBlur(patch, (0, 0), rng.uniform(1, 5))[..., None]


def _rained(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Streaks of rain or flakes of snow, in mist."""
    size = len(x)
    drops, fall = np.zeros((size, size), np.uint8), np.array([rng.normal(0, 0.25), 1]) * log_uniform(1.5, 40, rng)
    for start in rng.uniform(-10, size, (round(log_uniform(15, 300, rng)), 2)):
        end = start + fall * rng.uniform(0.4, 1)
        cv2.line(drops, start.astype(int).tolist(), end.astype(int).tolist(), (rng.uniform(40, 200),), 1, cv2.LINE_AA)
    veil = cv2.GaussianBlur(drops, (0, 0), rng.uniform(0.4, 1))[..., None] / np.float32(255)
    return x + (0.85 - x) * (veil + np.float32(max(0, rng.uniform(-0.3, 0.4)))).clip(max=1)
