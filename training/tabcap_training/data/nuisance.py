"""What differs between two pictures of one place and must not count as change."""

import cv2
import numpy as np


def smooth_noise(rng: np.random.Generator, size: int, cells: int) -> np.ndarray:
    """A field [size, size, 1] of about unit spread that varies over `cells` cells a side."""
    coarse = rng.standard_normal((cells, cells), np.float32)
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)[..., None]


def disturb(pixels: np.ndarray, strength: float, rng: np.random.Generator, *, shifted: bool = True) -> np.ndarray:
    """Shift, relight, blur and add noise to a square image. Strength runs from 0, a steady camera, to 1."""
    size = len(pixels)
    x: np.ndarray = pixels.astype(np.float32) / 255
    if shifted and rng.random() < strength:
        shift = np.eye(2, 3, dtype=np.float32)
        shift[:, 2] = rng.uniform(-1, 1, 2) * size / 224 * rng.choice([1, 2, 3.5])
        border = int(rng.choice([cv2.BORDER_REFLECT, cv2.BORDER_REPLICATE, cv2.BORDER_WRAP], p=[0.45, 0.45, 0.1]))
        x = cv2.warpAffine(x, shift, (size, size), borderMode=border)
    x = np.maximum(x, 1e-4) ** np.float32(np.exp(rng.normal(0, 0.22 * strength)))
    x *= np.exp(rng.normal(0, 0.22 * strength) + rng.normal(0, 0.06 * strength, 3)).astype(np.float32)
    x *= np.exp(0.1 * strength * smooth_noise(rng, size, 3))
    if rng.random() < 0.2 * strength:  # a cloud's or a tree's shadow
        x *= 1 - np.float32(rng.uniform(0.15, 0.4)) * np.clip(3 * smooth_noise(rng, size, 4) - 1, 0, 1)
    grey = x.mean(axis=2, keepdims=True)
    x = (
        grey
        + (x - grey) * np.float32(np.exp(rng.normal(0, 0.25 * strength)))
        + np.float32(rng.normal(0, 0.03 * strength))
    )
    if rng.random() < 0.5 * strength:
        x = cv2.GaussianBlur(x, (0, 0), rng.uniform(0.3, 1.2))
    x += rng.standard_normal(x.shape, np.float32) * np.float32(rng.uniform(0, 0.006 + 0.025 * strength))
    return np.clip(x * 255, 0, 255).astype(np.uint8)


def jpeg_quality(strength: float, rng: np.random.Generator) -> int:
    return round(96 - rng.random() ** 2 * (10 + 60 * strength))


def change_season(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Turn vegetation greener or browner, and fields lighter or darker, as months between flights do."""
    x = pixels.astype(np.float32)
    green = np.clip((x[..., 1:2] - (x[..., :1] + x[..., 2:]) / 2) / 15, 0, 1)
    tone = np.array(
        [(1.2, 1.03, 0.8), (1.08, 1.0, 0.92), (0.85, 1.1, 0.8), (0.7, 0.85, 0.7)][rng.integers(4)], np.float32
    )
    reach = np.clip(green + 0.5 * smooth_noise(rng, len(x), 4), 0, 1) * np.float32(rng.random())
    x += reach * (x.mean(axis=2, keepdims=True) * tone - x)
    return np.clip(x * np.exp(0.08 * smooth_noise(rng, len(x), 6)), 0, 255).astype(np.uint8)
