"""Scenes without labels, on which a model that is being fine-tuned is held to the answers that it gave at the start.

They need to be varied, not true to life. They are made from the example photographs, the user's own pictures and
random shapes, since users do not have the data that the starting model learnt from.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from tabcap.bundled import example_pairs
from tabcap.files import replacing
from tabcap.images import read_image
from tabcap_training.data.cutouts import pick
from tabcap_training.data.nuisance import change_season, disturb, smooth_noise
from tabcap_training.data.pairs import Pair

SCENES = 60
OWN_PICTURES = 32


def rehearsal_scenes(own: Sequence[Pair], size: int, folder: Path) -> list[list[str]]:
    """Each scene's views as files in `folder`. Any two views of a scene make a pair."""
    rng = np.random.default_rng(0)
    photographs = [[read_image(path) for path in pair] for pair in example_pairs().values()]
    pictures = [_ground_of(own[index]) for index in rng.permutation(len(own))[:OWN_PICTURES]]
    textures = [*pictures, *(picture for pair in photographs for picture in pair)]
    folder.mkdir(parents=True, exist_ok=True)
    scenes = []
    for index in range(SCENES):
        if index % 3 < 2:
            real = [pick(pictures, rng)] if index % 3 else pick(photographs, rng)
            views = _cropped(real, size, rng)
            views = _recoloured(views, rng) if rng.random() < 0.6 else views
        else:
            views = [_with_shapes(_texture(textures, size, rng), textures, 25, rng)]
        while len(views) < 3:
            later = change_season(views[0], rng) if rng.random() < 0.5 else views[0]
            views.append(_with_shapes(later, textures, rng.integers(4), rng))
        scenes.append([_stored(disturb(view, rng.random(), rng), folder) for view in views])
    return scenes


def _ground_of(pair: Pair) -> np.ndarray:
    """Without the labelled things, since the starting model's answer about those is the one to be changed."""
    before, after = (cv2.resize(read_image(path), pair.size) for path in (pair.before, pair.after))
    for change in pair.changes:
        if change.before and change.event != "appeared":
            where = change.before.pixels(pair.size) > 0
            before[where] = after[where]
    return before


def _cropped(pictures: list[np.ndarray], size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """One square of them all, perhaps mirrored."""
    height, width = pictures[0].shape[:2]
    side = max(1, round(min(height, width) * rng.uniform(0.4, 1)))
    top, left = rng.integers(height - side + 1), rng.integers(width - side + 1)
    step = rng.choice([1, -1])
    return [cv2.resize(each[top : top + side, left : left + side][:, ::step], (size, size)) for each in pictures]


def _recoloured(views: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """All alike: other hues or none, and another brightness and contrast."""
    mixing = np.eye(3)[rng.permutation(3)] if rng.random() < 0.7 else np.full((3, 3), 1 / 3)
    mixing = mixing * np.exp(rng.normal(0, 0.3)) + rng.normal(0, 0.1, (3, 3))
    mean, level = views[0].mean(axis=(0, 1)), rng.uniform(50, 180) + rng.normal(0, 12, 3)
    return [((view - mean) @ mixing + level).clip(0, 255).astype(np.uint8) for view in views]


def _texture(textures: list[np.ndarray], size: int, rng: np.random.Generator) -> np.ndarray:
    """A piece of a picture, or a nearly plain surface such as water or a wall."""
    if rng.random() < 0.35:
        grain = rng.uniform(0, 20) * smooth_noise(rng, size, int(rng.choice([4, 16, 64])))
        return (rng.uniform(20, 230) + rng.normal(0, 25, 3) + grain).clip(0, 255).astype(np.uint8)
    piece = _cropped([np.rot90(pick(textures, rng), rng.integers(4))], size, rng)
    return (_recoloured(piece, rng) if rng.random() < 0.5 else piece)[0]


def _with_shapes(ground: np.ndarray, textures: list[np.ndarray], count: int, rng: np.random.Generator) -> np.ndarray:
    """Rectangles, strips and blobs, from the size of a figure to that of a flood."""
    size, ground = len(ground), ground.copy()
    for _ in range(count):
        extent = size * np.exp(rng.uniform(np.log(0.06), np.log(0.8), 2))
        box = (tuple(rng.uniform(0, size, 2)), tuple(extent), rng.choice([0, rng.uniform(0, 180)]))
        mask = np.zeros((size, size), np.uint8)
        if rng.random() < 0.5:
            cv2.fillConvexPoly(mask, cv2.boxPoints(box).astype(np.int32), (1,))
        else:
            cv2.ellipse(mask, box, (1,), cv2.FILLED)
            mask &= smooth_noise(rng, size, 10)[..., 0] > -0.8
        ground[mask > 0] = _texture(textures, size, rng)[mask > 0]
    return ground


def _stored(pixels: np.ndarray, folder: Path) -> str:
    path = folder / f"{hashlib.sha256(pixels.tobytes()).hexdigest()[:32]}.jpg"
    if not path.exists():
        with replacing(path, durable=False) as draft:
            Image.fromarray(pixels).save(draft, quality=90)
    return str(path)
