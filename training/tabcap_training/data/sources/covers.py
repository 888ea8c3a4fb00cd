"""Land on which one cover is laid over another: clearings, woods, ponds, floods, roads and clouds."""

from collections import defaultdict
from dataclasses import dataclass

import cv2
import numpy as np

from tabcap.categories import CLOUD
from tabcap.errors import SetupError
from tabcap_training.data.cutouts import Window, log_uniform, paste, pick
from tabcap_training.data.labelled import Labelled
from tabcap_training.data.nuisance import change_season, smooth_noise
from tabcap_training.data.scene import VIEWS, Parcel, Scene, View
from tabcap_training.data.sources.land import CLEAR, land_window, main_cover, registered

OPEN_GROUND = ("field", "vegetation", "bare ground")
_LAID = {"bare ground": 0.16, "vegetation": 0.1, "field": 0.13, "water": 0.33, "road": 0.14, CLOUD: 0.14}
_WATERS: tuple[tuple[int, int, int], ...] = (
    (25, 45, 45),
    (45, 70, 60),
    (70, 95, 80),
    (120, 105, 80),
    (145, 125, 95),
    (30, 55, 90),
    (85, 100, 105),
)
_WATERS += ((60, 105, 75), (85, 125, 105), (50, 95, 105), (110, 115, 90), (160, 145, 120))
FLOODED = 0.3  # the share of laid water that covers most of the tile


@dataclass(frozen=True)
class Ground:
    """Land on which nothing changed, at each view's date."""

    origin: str
    dates: list[np.ndarray]
    covers: np.ndarray
    classes: dict[str, str]


class Grounds:
    """Folders with two dates give real seasons; those with masks, or plain tiles of one class, give known covers."""

    def __init__(self, folders: list[list[Labelled]]) -> None:
        self.dated = [image for folder in folders for image in folder if image.later_path]
        self.single = [folder for folder in folders if not folder[0].later_path]
        self.tiles = defaultdict(list)
        for image in (image for folder in self.single for image in folder if image.mask_path is None):
            self.tiles[image.classes.get("*", "")].append(image)
        if missing := [cover for cover in OPEN_GROUND if cover not in self.tiles]:
            raise SetupError(f'drawn land needs a folder of plain tiles of the class "{missing[0]}"')

    def texture(self, cover: str, size: int, rng: np.random.Generator) -> np.ndarray:
        if cover == "water":
            colour = np.array(pick(list(_WATERS), rng)) * log_uniform(0.75, 1.3, rng)
            return (colour * np.exp(0.05 * smooth_noise(rng, size, 4) + 0.015 * smooth_noise(rng, size, 60))).astype(
                np.float32
            )
        pixels = pick(self.tiles[cover], rng).pixels
        if rng.random() < 0.5:  # seen from higher up
            pixels = np.pad(pixels, ((0, len(pixels)), (0, len(pixels)), (0, 0)), "symmetric")
        side = len(pixels) * rng.uniform(0.7, 1)
        return Window.random(pixels.shape, side, side, rng, turn=True).cut(pixels, size).astype(np.float32)

    def ground(self, size: int, rng: np.random.Generator, *, open_only: bool = False) -> Ground:
        for _ in range(40 if self.dated and rng.random() < 0.45 else 0):
            image = pick(self.dated, rng)
            window = land_window(image, size, rng)
            if not window.inside(image.mask).any():
                dates = [window.cut(pixels, size) for pixels in (image.pixels, image.later)]
                return Ground(str(image.path), dates * (VIEWS // 2), np.zeros((size, size), np.uint8), {})
        image = pick(self.tiles[pick(list(OPEN_GROUND), rng)] if open_only else pick(self.single, rng), rng)
        window = land_window(image, size, rng)
        pixels = window.cut(image.pixels, size)
        dates = [change_season(pixels, rng) for _ in range(VIEWS)]
        return Ground(str(image.path), dates, window.cut(image.mask, size), image.classes)


class Covers(Grounds):
    def scene(self, size: int, rng: np.random.Generator) -> Scene:
        ground = self.ground(size, rng)
        canvases = [date.astype(np.float32) for date in ground.dates]
        parcels: list[dict[int, Parcel]] = [{} for _ in canvases]
        taken = np.zeros((size, size), bool)
        for key in range(rng.integers(1, 4)):
            cover = str(rng.choice(list(_LAID), p=list(_LAID.values())))
            alpha = (
                _cloud(size, rng)
                if cover == CLOUD
                else _road(size, rng)
                if cover == "road"
                else _plot(size, cover, rng)
            )
            mask = alpha > 0.5
            under = main_cover(ground.covers[mask], ground.classes)
            # One crop after another is no change. Any other cover on its like, or on unknown ground, is debatable.
            doubtful = cover == under != "field" or (not under and cover in ("field", "vegetation"))
            if doubtful or mask.mean() < CLEAR or (taken & (alpha > 0.2)).any():
                continue
            taken |= alpha > 0.2
            surface = self._surface(cover, ground.dates[0], size, rng)
            if cover == "water" and rng.random() < 0.5:
                surface = _banked(surface, alpha, rng)
            shadow = (
                rng.normal(0, 0.08 * size, 2),
                (rng.uniform(0.2, 0.6) if cover == CLOUD and rng.random() < 0.5 else 0),
            )
            for canvas, labels, laid in zip(
                canvases, parcels, rng.permutation([True, False, *(rng.random(VIEWS - 2) < 0.5)]), strict=True
            ):
                labels[key] = Parcel(cover if laid else under, mask)
                if laid:
                    shown = surface * np.float32(np.exp(rng.normal(0, 0.06)))
                    paste(canvas, np.dstack([shown, alpha]), (shadow[0][0], shadow[0][1]), shadow[1])
        views = [View(x.clip(0, 255).astype(np.uint8), parcels=own) for x, own in zip(canvases, parcels, strict=True)]
        return Scene(ground.origin, [registered(view, rng, 3) for view in views], CLEAR)

    def _surface(self, cover: str, ground: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
        if cover in (CLOUD, "road"):
            level = (
                rng.uniform(215, 260) if cover == CLOUD else pick([rng.uniform(70, 120), rng.uniform(150, 225)], rng)
            )
            grain = 0.03 * smooth_noise(rng, size, 12) + 0.015 * smooth_noise(rng, size, 40)
            return (
                level * np.array([1, 0.99, rng.uniform(0.9 if cover == "road" else 0.98, 1.03)]) * np.exp(grain)
            ).astype(np.float32)
        texture = self.texture(cover, size, rng)
        cast = ground.mean(axis=(0, 1)) - texture.mean(axis=(0, 1))  # both lie under one haze
        return texture + np.float32(rng.uniform(0, 0.3)) * cast.astype(np.float32)


def _banked(water: np.ndarray, alpha: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With the pale rim of a dug pond."""
    depth = cv2.distanceTransform((alpha > 0.1).astype(np.uint8), cv2.DIST_L2, 3)[..., None]
    bank = rng.uniform(120, 200) * np.array([1, 0.95, 0.8])
    return water + np.clip(rng.uniform(2, 5) - depth / 1.2, 0, 1) * (bank - water)


def _fractal(size: int, rng: np.random.Generator, roughness: float) -> np.ndarray:
    return np.sum([roughness**octave * smooth_noise(rng, size, 3 * 2**octave)[..., 0] for octave in range(5)], axis=0)


def _cloud(size: int, rng: np.random.Generator) -> np.ndarray:
    """From a wisp to an overcast tile, with a ragged or a round edge, soft or sharp."""
    y, x = np.indices((size, size), np.float32) - rng.uniform(0, size, (2, 1, 1)).astype(np.float32)
    radius = size * log_uniform(0.12, 1.3, rng)
    depth = 1 - np.hypot(x * log_uniform(0.7, 1.4, rng), y) / radius + rng.uniform(0, 0.35) * _fractal(size, rng, 0.55)
    return (np.clip(0.5 + depth * radius / log_uniform(3, 45, rng), 0, 1) * rng.uniform(0.85, 1)).astype(np.float32)


def _road(size: int, rng: np.random.Generator) -> np.ndarray:
    alpha, width = np.zeros((size, size), np.uint8), round(size * log_uniform(0.018, 0.1, rng))
    through, heading = rng.uniform(0.2, 0.8, 2) * size, rng.uniform(0, np.pi)
    for branch in range(rng.integers(1, 3)):
        along = np.linspace(0 if branch else -1.4, 1.4, 40)
        angles = heading + branch * np.pi / 2 + rng.normal(0, 0.25) * along
        course = through + size * along[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        cv2.polylines(alpha, [course.astype(np.int32)], False, (255,), width, cv2.LINE_AA)
    return cv2.GaussianBlur(alpha.astype(np.float32) / 255, (0, 0), rng.uniform(0.5, 1.2))


def _plot(size: int, cover: str, rng: np.random.Generator) -> np.ndarray:
    """A surveyed parcel, or a shore or a wood's edge."""
    if cover == "water" and rng.random() < FLOODED:
        field = _fractal(size, rng, rng.uniform(0.5, 1))
        shape = (field >= np.quantile(field, max(0, rng.uniform(-0.1, 0.35)))).astype(np.float32)
    elif cover != "field" and rng.random() < 0.5:
        field = _fractal(size, rng, rng.uniform(0.3, 0.55))
        shape = (field > np.quantile(field, 1 - log_uniform(0.04, 0.6, rng))).astype(np.float32)
    else:
        shape, extent = np.zeros((size, size), np.float32), size * log_uniform(0.1, 0.7, rng)
        centre = (rng.uniform(0.1, 0.9, 2) * size).tolist()
        corners = cv2.boxPoints((centre, (extent, extent * rng.uniform(0.4, 1)), rng.uniform(0, 180)))
        cv2.fillPoly(shape, [(corners + rng.normal(0, 0.06 * extent, (4, 2))).astype(np.int32)], (1,))
    return cv2.GaussianBlur(shape, (0, 0), rng.uniform(0.5, 1.5))
