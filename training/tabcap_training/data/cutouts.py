"""Cutting windows and objects out of labelled images, and pasting objects elsewhere."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Self, TypeVar

import cv2
import numpy as np

from tabcap_training.data.labelled import Labelled

T = TypeVar("T")


def pick(options: list[T], rng: np.random.Generator) -> T:
    return options[rng.integers(len(options))]


def log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


@dataclass(frozen=True)
class Window:
    """One crop, applied alike to every image and mask of a scene."""

    x: int
    y: int
    width: int
    height: int
    mirrored: bool = False
    turns: int = 0

    @classmethod
    def random(
        cls,
        shape: tuple[int, ...],
        width: float,
        height: float,
        rng: np.random.Generator,
        *,
        around: tuple[float, float] | None = None,
        turn: bool = False,
    ) -> Self:
        width, height = min(round(width), shape[1]), min(round(height), shape[0])
        x, y = rng.integers(shape[1] - width + 1), rng.integers(shape[0] - height + 1)
        if around is not None:
            x = np.clip(round(around[0] - width * rng.uniform(0.1, 0.9)), 0, shape[1] - width)
            y = np.clip(round(around[1] - height * rng.uniform(0.1, 0.9)), 0, shape[0] - height)
        return cls(int(x), int(y), width, height, rng.random() < 0.5, int(rng.integers(4)) if turn else 0)

    def inside(self, image: np.ndarray) -> np.ndarray:
        return image[self.y : self.y + self.height, self.x : self.x + self.width]

    def cut(self, image: np.ndarray, size: int) -> np.ndarray:
        smooth = cv2.INTER_AREA if min(self.width, self.height) > size else cv2.INTER_CUBIC
        square = cv2.resize(
            self.inside(image), (size, size), interpolation=smooth if image.ndim == 3 else cv2.INTER_NEAREST
        )
        return np.ascontiguousarray(np.rot90(square[:, ::-1] if self.mirrored else square, self.turns))


@dataclass(frozen=True)
class Cutout:
    name: str
    rgba: np.ndarray

    def placed(
        self, size: int, centre: tuple[float, float], extent: tuple[float, float], angle: float = 0
    ) -> np.ndarray:
        """A float RGBA layer of the whole image, with the cutout scaled to `extent`; a negative width mirrors it."""
        width, height = max(2, round(abs(extent[0]))), max(2, round(extent[1]))
        small = cv2.resize(self.rgba[:, :: int(np.sign(extent[0]))], (width, height), interpolation=cv2.INTER_AREA)
        matrix: np.ndarray = cv2.getRotationMatrix2D((width / 2, height / 2), angle, 1)
        matrix[:, 2] += (centre[0] - width / 2, centre[1] - height / 2)
        layer = cv2.warpAffine(small, matrix, (size, size), borderMode=cv2.BORDER_REPLICATE).astype(np.float32)
        layer[..., 3] = cv2.warpAffine(small[..., 3], matrix, (size, size)) / 255
        return layer


def cut_out(images: list[Labelled], smallest: int = 400) -> dict[str, list[Cutout]]:
    """Every object that is whole, solid and large enough, by noun."""
    cutouts = defaultdict(list)
    for image in images:
        numbers, nouns = image.objects
        for number in (np.flatnonzero(np.bincount(numbers.ravel())[1:] >= smallest) + 1).tolist():
            mask = (numbers == number).view(np.uint8)
            x, y, width, height = cv2.boundingRect(mask)
            clipped = min(x, y, mask.shape[1] - x - width) <= 0
            if not clipped and cv2.countNonZero(mask) > 0.33 * width * height and 0.2 < width / height < 4:
                window = Window(x, y, width, height)
                rgba = np.dstack([window.inside(image.pixels), window.inside(mask) * 255])
                cutouts[nouns[number - 1]].append(Cutout(nouns[number - 1], rgba))
    return dict(cutouts)


def paste(canvas: np.ndarray, layer: np.ndarray, shadow: tuple[float, float] = (0, 0), darkness: float = 0) -> None:
    """Lay a layer, and the shadow that it throws by this offset, on a float canvas."""
    if darkness:
        offset = np.array([[1, 0, shadow[0]], [0, 1, shadow[1]]], np.float32)
        shade = cv2.GaussianBlur(cv2.warpAffine(layer[..., 3], offset, canvas.shape[1::-1]), (0, 0), 0.8)
        canvas *= 1 - np.float32(darkness) * shade[..., None]
    canvas += layer[..., 3:] * (layer[..., :3] - canvas)


def grow(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(mask.astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)) > 0
