"""Overhead imagery in which buildings come and go, while seasons, fields and roads change without counting."""

from dataclasses import dataclass

import cv2
import numpy as np

from tabcap.errors import SetupError
from tabcap_training.data.cutouts import Window, cut_out, grow, log_uniform, paste, pick
from tabcap_training.data.labelled import Labelled, things_in
from tabcap_training.data.nuisance import change_season, smooth_noise
from tabcap_training.data.scene import VIEWS, Scene, Thing, View
from tabcap_training.data.sources.estates import lay_out


@dataclass(frozen=True)
class _Site:
    origin: str
    dates: list[np.ndarray]
    buildings: list[Thing]  # labelled, and so removable


class Overhead:
    """Folders with masks give buildings and land; folders with two dates give real seasons, where nothing changed."""

    def __init__(self, folders: list[list[Labelled]]) -> None:
        self.masked = [folder for folder in folders if folder[0].later_path is None]
        self.dated = [folder for folder in folders if folder[0].later_path is not None]
        cutouts = cut_out([image for folder in self.masked for image in folder], smallest=250)
        self.cutouts = [
            cutout for group in cutouts.values() for cutout in group if (cutout.rgba[..., 3] > 0).mean() > 0.55
        ]
        if not self.cutouts:
            raise SetupError("overhead scenes need a folder with images/ and masks/ that holds whole buildings")

    def scene(self, size: int, rng: np.random.Generator) -> Scene:
        kind = rng.choice(["dated", "built", "land"], p=[0.36, 0.38, 0.26])
        if kind == "built":
            site = self._built(size, rng)
        else:
            site = (self._dated(size, rng) if kind == "dated" else None) or _Site("land", [self._land(size, rng)], [])
        streets, plots = lay_out(size, self.cutouts, rng)
        plots = [] if site.buildings else [plot for plot in plots if rng.random() < 0.9]
        things = site.buildings or [Thing(plot.name, plot.roof[..., 3] > 0.5) for plot in plots]
        paved = rng.choice(["never", "always", "sometimes", "when built"], p=[0.25, 0.25, 0.3, 0.2])
        other_land = self._land(size, rng)

        views = []
        for index, standing in enumerate(building_stages(things, size, rng)):
            ground = site.dates[index % len(site.dates)]
            if len(site.dates) == 1:
                land = other_land if rng.random() < 0.5 else self._land(size, rng)
                ground = _cleared(ground, land, site.buildings, standing, rng)
            canvas = change_season(ground, rng).astype(np.float32)
            if not site.buildings and {"always": True, "sometimes": rng.random() < 0.5, "when built": standing}.get(
                paved
            ):
                paste(canvas, streets)
            if plots:
                shadow, darkness = rng.normal(0, 2.5, 2), rng.uniform(0.3, 0.75)
                for key in standing:
                    paste(canvas, plots[key].garden)
                lean = rng.integers(-1, 2, 2)  # roofs shift against the ground with the viewing angle
                for key in standing:
                    roof = np.roll(plots[key].roof, lean, axis=(0, 1))
                    roof[..., :3] *= np.exp(rng.normal(0, 0.12) + 0.06 * smooth_noise(rng, size, 24))
                    paste(canvas, roof, (shadow[0], shadow[1]), darkness)
            views.append(View(canvas.clip(0, 255).astype(np.uint8), {key: things[key] for key in standing}))
        return Scene(site.origin, views)

    def _built(self, size: int, rng: np.random.Generator) -> _Site:
        folder = pick(self.masked, rng) if rng.random() < 0.4 else max(self.masked, key=len)
        image = pick(folder, rng)
        pixels, (numbers, nouns) = image.pixels, image.objects
        tiles = [image, *(pick(folder, rng) for _ in range(3))]
        if max(numbers.shape) < 1.5 * size and len({tile.pixels.shape for tile in tiles}) == 1:  # a wider view
            offsets = np.cumsum([0, *(len(tile.objects[1]) for tile in tiles)])
            parts = [np.where(tile.objects[0], tile.objects[0] + offsets[i], 0) for i, tile in enumerate(tiles)]
            numbers, nouns = _mosaic(parts).astype(np.uint16), [noun for tile in tiles for noun in tile.objects[1]]
            pixels, side = _mosaic([tile.pixels for tile in tiles]), size * log_uniform(1, 2.3, rng)
        else:
            side = size * log_uniform(0.55, 1.3, rng)
        window = Window.random(numbers.shape, side, side, rng, turn=True)
        buildings = list(things_in(window.cut(numbers, size), nouns).values())
        return _Site(str(image.path), [window.cut(pixels, size)], buildings)

    def _dated(self, size: int, rng: np.random.Generator) -> _Site | None:
        for _ in range(60 if self.dated else 0):
            image = pick([image for folder in self.dated for image in folder], rng)
            side = size * log_uniform(0.4, 1.3, rng)
            window = Window.random(image.mask.shape, side, side, rng, turn=True)
            if not window.inside(image.mask).any():
                return _Site(str(image.path), [window.cut(image.pixels, size), window.cut(image.later, size)], [])
        return None

    def _land(self, size: int, rng: np.random.Generator) -> np.ndarray:
        """Ground with no building on it. Where buildings are not labelled, it is ground with no bright spots."""
        for _ in range(500):
            image = pick(pick(self.masked + self.dated, rng), rng)
            side = size * log_uniform(0.45, 1.2, rng)
            window = Window.random(image.mask.shape, side, side, rng, turn=True)
            if not window.inside(image.mask).any():
                land = window.cut(image.later if image.later_path and rng.random() < 0.5 else image.pixels, size)
                grey = land.mean(axis=2)
                if image.later_path is None or (grey > np.median(grey) + 55).mean() < 0.003:
                    return land
        raise SetupError("overhead scenes need some land with no label on it, and none was found")


def _mosaic(tiles: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.concatenate(tiles[:2], axis=1), np.concatenate(tiles[2:], axis=1)])


def building_stages(things: list[Thing], size: int, rng: np.random.Generator) -> list[list[int]]:
    """Which buildings stand in each view. Building spreads from one point, with the odd demolition elsewhere."""
    start, scatter = rng.uniform(0, size, 2), rng.choice([0.05, 0.6]) * size
    centres = [np.mean(np.nonzero(thing.mask), axis=1) if thing.mask.any() else start for thing in things]
    order = np.argsort([np.linalg.norm(centre - start) + rng.normal(0, scatter) for centre in centres]).tolist()
    counts = [0 if rng.random() < 0.45 else int(rng.integers(len(order) + 1))]
    while len(counts) < VIEWS:
        step = rng.choice([0, 1, rng.integers(2, 6), len(order)], p=[0.5, 0.17, 0.17, 0.16])
        counts.append(min(len(order), counts[-1] + int(step)))
    stages = [order[:count] for count in counts]
    if rng.random() < 0.08:
        stages[-1] = stages[-1][1:]
    return [stages[index] for index in rng.permutation(VIEWS)]


def _cleared(
    pixels: np.ndarray, land: np.ndarray, buildings: list[Thing], standing: list[int], rng: np.random.Generator
) -> np.ndarray:
    """Lay other land over the buildings that do not stand, and over some or all of the open ground."""
    size = len(pixels)
    kept, gone = np.zeros((2, size, size), bool)
    for key, building in enumerate(buildings):
        (kept if key in standing else gone)[building.mask] = True
    open_ground = smooth_noise(rng, size, 5)[..., 0] > rng.choice([9, 0.5, -9], p=[0.45, 0.3, 0.25])
    alpha = np.maximum(grow(gone, int(rng.integers(5, 14))), open_ground * rng.choice([0.6, 1]))
    alpha = np.maximum(cv2.GaussianBlur(alpha.astype(np.float32), (0, 0), 3), grow(gone, 2))
    alpha *= 1 - cv2.GaussianBlur(grow(kept, 2).astype(np.float32), (0, 0), 1)
    around = pixels[~(kept | gone)] if (~(kept | gone)).any() else pixels.reshape(-1, 3)
    matched = land + rng.uniform(0.3, 1) * (around.mean(axis=0) - land.mean(axis=(0, 1)))
    return (pixels + alpha[..., None] * (matched - pixels)).clip(0, 255).astype(np.uint8)
