"""Hard shadows, low sun and wet ground: they redraw a scene as boldly as a new thing does, and are no change."""

import cv2
import numpy as np

from tabcap_training.data.cutouts import log_uniform
from tabcap_training.data.nuisance import smooth_noise


def sunlit(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A float image with the shadows of trees, buildings and poles that stand out of view."""
    size = len(x)
    heading = rng.uniform(0, 2 * np.pi)
    shade: np.ndarray = np.zeros((size, size), np.float32)
    for _ in range(rng.integers(1, 6)):
        caster = (_tree, _tree, _wall, _pole)[rng.integers(4)]
        shade = np.maximum(shade, caster(size, heading, rng))
    shade = cv2.GaussianBlur(shade, (0, 0), log_uniform(0.4, 1.8, rng))[..., None]
    if rng.random() < 0.15:  # mostly shade, with patches of sun
        shade = 1 - shade
    warmth = np.exp(abs(rng.normal(0, 0.1)) * np.array([1, 0.2, -1]))
    sun = rng.uniform(1, 1.5) * warmth
    sky = log_uniform(0.22, 0.7, rng) * np.exp(rng.uniform(0, 0.2) * np.array([-1, 0, 1]))
    return (x * (sun + shade * (sky - sun))).astype(np.float32)


def standing(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Blobs of a float image that differ from the ground around them, as its bushes, bins and posts do."""
    size = len(x)
    detail = cv2.GaussianBlur(x, (0, 0), 1.5) - cv2.GaussianBlur(x, (0, 0), size * log_uniform(0.04, 0.12, rng))
    contrast = detail @ (rng.normal(0, 0.6, 3) + rng.choice([-1, 1], p=[0.7, 0.3])).astype(np.float32)
    blobs = (contrast > max(0.12, np.quantile(contrast, rng.uniform(0.82, 0.97)))).astype(np.uint8)
    return cv2.morphologyEx(blobs, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)) > 0


def raked(x: np.ndarray, upright: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """What is upright catches the sun or hides from it, and throws a shadow: short at noon, long in the evening."""
    size = len(x)
    solid: np.ndarray = upright.astype(np.float32)
    heading = rng.uniform(0, 2 * np.pi)
    reach = size * log_uniform(0.015, 0.2, rng) * np.array([np.cos(heading), 0.3 + 0.5 * np.sin(heading)])
    shifts = (np.column_stack([np.eye(2), share * reach]) for share in np.linspace(0.2, 1, 6))
    shade = np.max([cv2.warpAffine(solid, shift, (size, size)) for shift in shifts], axis=0)
    shade, solid = (cv2.GaussianBlur(layer, (0, 0), 0.8)[..., None] for layer in (shade * (1 - solid), solid))
    light = rng.normal(0.1, 0.35) + 0.3 * smooth_noise(rng, size, 6)
    warmth = np.maximum(light, 0) * np.array([0.35, 0.1, -0.45])
    return (x * np.exp(solid * (light + warmth)) * (1 - rng.uniform(0.2, 0.85) * shade)).astype(np.float32)


def wet(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Dark puddles that mirror what is above them, splashes, and drops on the lens."""
    size = len(x)
    field = cv2.resize(rng.standard_normal((14, 5), np.float32), (size, size), interpolation=cv2.INTER_CUBIC)
    lower = np.clip(np.linspace(-1, 3, size, dtype=np.float32), 0, 1)[:, None]
    puddles = (np.clip(4 * (field - rng.uniform(0, 1.2)), 0, 1) * lower)[..., None]
    mirrored = cv2.blur(x[::-1], (2, int(rng.integers(3, 16))))
    x = x + puddles * (np.float32(rng.uniform(0.3, 0.7)) * x + np.float32(rng.uniform(0, 0.5)) * mirrored - x)
    drops = np.zeros((size, size), np.float32)
    for centre in rng.integers(size, size=(rng.integers(0, 12), 2)).tolist():
        radius = round(size * log_uniform(0.006, 0.05, rng))
        cv2.circle(drops, centre, radius, (rng.uniform(0.3, 1),), -1)
    blurred = cv2.GaussianBlur(x, (0, 0), 4) + np.float32(rng.uniform(0, 0.3))
    return x + cv2.GaussianBlur(drops, (0, 0), 1.2)[..., None] * (blurred - x)


def _tree(size: int, heading: float, rng: np.random.Generator) -> np.ndarray:
    """A crown with ragged edges and gaps, at the end of a trunk."""
    centre, radius = rng.uniform(0, size, 2), size * log_uniform(0.04, 0.35, rng)
    y, x = np.indices((size, size), np.float32) - centre[::-1, None, None].astype(np.float32)
    along, across = x * np.cos(heading) + y * np.sin(heading), y * np.cos(heading) - x * np.sin(heading)
    depth = 1 - np.hypot(along / rng.uniform(1, 2.5), across) / radius
    leaves = 0.2 * smooth_noise(rng, size, 12) + rng.uniform(0.05, 0.3) * smooth_noise(rng, size, 50)
    trunk = (along < 0) & (along > -rng.uniform(0, 5) * radius) & (abs(across) < 0.07 * radius)
    return (((depth + leaves[..., 0] > 0) & (depth > -0.6)) | trunk).astype(np.float32)


def _wall(size: int, heading: float, rng: np.random.Generator) -> np.ndarray:
    extent = size * log_uniform(0.08, 0.9, rng), size * log_uniform(0.06, 0.6, rng)
    corners: np.ndarray = cv2.boxPoints((rng.uniform(0, size, 2).tolist(), extent, np.degrees(heading)))
    corners += rng.normal(0, 0.12 * min(extent), (4, 2))
    return cv2.fillPoly(np.zeros((size, size), np.float32), [corners.astype(np.int32)], (1,))


def _pole(size: int, heading: float, rng: np.random.Generator) -> np.ndarray:
    """One or a row of them, each with a sign or a lamp at its top."""
    shade, foot, spacing = np.zeros((size, size), np.float32), rng.uniform(0, size, 2), rng.normal(0, 0.15 * size, 2)
    reach = size * log_uniform(0.15, 0.9, rng) * np.array([np.cos(heading), np.sin(heading)])
    width, head = int(rng.integers(1, 7)), int(rng.integers(0, 10))
    for index in range(rng.choice([1, 1, 4])):
        start = foot + index * spacing
        end = (start + reach).astype(int).tolist()
        cv2.line(shade, start.astype(int).tolist(), end, (1,), width)
        cv2.circle(shade, end, head, (1,), -1)
    return shade
