"""Housing estates to lay over land: a street with plots along it, roofed with cutouts or with drawn hip roofs."""

from dataclasses import dataclass

import cv2
import numpy as np

from tabcap_training.data.cutouts import Cutout, log_uniform, paste, pick
from tabcap_training.data.nuisance import smooth_noise

_ROOFS = ((1, 1, 1), (1, 1, 1.06), (1.06, 1, 0.92), (1.12, 1, 0.85), (1.4, 0.9, 0.75))


@dataclass(frozen=True)
class Plot:
    name: str
    roof: np.ndarray  # RGBA layers of the whole image
    garden: np.ndarray


def lay_out(size: int, cutouts: list[Cutout], rng: np.random.Generator) -> tuple[np.ndarray, list[Plot]]:
    """The streets as one layer, and the plots."""
    span = size * (log_uniform(0.075, 0.2, rng) if rng.random() < 0.8 else log_uniform(0.25, 0.7, rng))
    heading, bend = rng.uniform(0, 2 * np.pi), rng.normal(0, 0.6) / size
    origin = rng.uniform(0.15, 0.85, 2) * size
    pitch, drawn = span * log_uniform(1.05, 2.2, rng), rng.random() < 0.55
    paving = rng.uniform(110, 225) * np.array([1, 0.98, rng.uniform(0.88, 1)])
    lawn = np.array(pick([(75, 95, 60), (110, 112, 80), (170, 155, 125), (60, 70, 55)], rng)) * rng.uniform(0.8, 1.2)
    landscaped = rng.choice([0, 0.5, 0.9])
    streets, taken = np.zeros((size, size, 4), np.float32), np.zeros((size, size), bool)
    spots = []
    for row in range(-1, 2) if rng.random() < 0.5 else [0]:
        course = []
        for along in np.arange(-size, size, pitch):
            angle = heading + bend * along
            normal = np.array([-np.sin(angle), np.cos(angle)])
            chord = heading + bend * along / 2
            point = origin + along * np.array([np.cos(chord), np.sin(chord)]) + row * 4.2 * span * normal
            course.append(point)
            spots += [(point, point + side * normal * span * rng.uniform(1.1, 1.3), angle) for side in (-1, 1)]
        cv2.polylines(streets, [np.array(course, np.int32)], False, (*paving, 1), round(min(0.5 * span, size / 14)))

    plots = []
    for kerb, centre, angle in spots:
        if not ((centre > -0.1 * span) & (centre < size + 0.1 * span)).all():
            continue
        cutout = pick(cutouts, rng)
        shape = _hip_roof(cutout.name, span > 0.25 * size, rng) if drawn else _weathered(cutout, rng)
        extent = (span * rng.uniform(0.75, 1), span * rng.uniform(0.8, 1.25))
        roof = shape.placed(size, (centre[0], centre[1]), extent, -np.degrees(angle))
        if (taken & (roof[..., 3] > 0.5)).any():
            continue
        taken |= roof[..., 3] > 0.5
        garden = np.zeros_like(streets)
        garden[..., :3] = lawn
        cv2.circle(garden, centre.astype(int).tolist(), round(0.85 * span), (*lawn, landscaped), -1)
        garden[..., 3] = cv2.GaussianBlur(garden[..., 3], (0, 0), 2)
        if rng.random() < 0.7:
            cv2.line(
                garden, kerb.astype(int).tolist(), centre.astype(int).tolist(), (*paving, 1), max(2, round(span / 5))
            )
        plots.append(Plot(cutout.name, cv2.GaussianBlur(roof, (0, 0), 0.5), garden))
    streets[..., :3] = paving * np.exp(0.04 * smooth_noise(rng, size, 30))
    return cv2.GaussianBlur(streets, (0, 0), 0.8), plots


def build(canvas: np.ndarray, plots: list[Plot], rng: np.random.Generator) -> None:
    """Lay these plots' gardens, and then their roofs under one sun, on a float canvas."""
    for plot in plots:
        paste(canvas, plot.garden)
    shadow, darkness = rng.normal(0, 2.5, 2), rng.uniform(0.3, 0.75)
    for plot in plots:
        roof = plot.roof.copy()
        roof[..., :3] *= np.exp(rng.normal(0, 0.12) + 0.06 * smooth_noise(rng, len(canvas), 24))
        paste(canvas, roof, (shadow[0], shadow[1]), darkness)


def _weathered(cutout: Cutout, rng: np.random.Generator) -> Cutout:
    """Most labelled roofs are of bright tin; much of the world's are of grey shingle."""
    if rng.random() < 0.4:
        return cutout
    grey = cutout.rgba[..., :3].mean(axis=2, keepdims=True)
    colour = grey / max(1, grey.mean()) * rng.uniform(60, 170) * np.array(pick(list(_ROOFS), rng))
    return Cutout(cutout.name, np.dstack([colour.clip(0, 255).astype(np.uint8), cutout.rgba[..., 3]]))


def _hip_roof(name: str, flat: bool, rng: np.random.Generator, side: int = 64) -> Cutout:
    """Overlapping wings, each rising from its eaves, lit from one side."""
    y, x = np.mgrid[:side, :side].astype(np.float32)
    height = np.zeros((side, side), np.float32)
    for wing in range(rng.integers(1, 3 if flat else 5)):
        half = rng.uniform(0.36, 0.5, 2) * side if wing == 0 else rng.uniform(0.14, 0.3, 2) * side
        centre = rng.uniform(half, side - half)
        height = np.maximum(height, np.minimum(half[0] - abs(x - centre[0]), half[1] - abs(y - centre[1])))
    slope_y, slope_x = np.gradient(np.minimum(height, 1.5) if flat else height)
    sun = rng.uniform(0, 2 * np.pi)
    light = 1 + rng.uniform(0.08, 0.35) * (slope_x * np.cos(sun) + slope_y * np.sin(sun))
    light = light + rng.normal(0, 0.03, light.shape) - 0.35 * (rng.random(light.shape) < 0.004)
    base = rng.uniform(130, 262) if flat or rng.random() < 0.15 else rng.uniform(60, 160)
    colour = light[..., None] * base * np.array(_ROOFS[rng.choice(5, p=[0.35, 0.2, 0.25, 0.14, 0.06])])
    return Cutout(name, np.dstack([colour.clip(0, 255), 255 * (height > 0)]).astype(np.uint8))
