"""Objects pasted into photographs, moved about, or painted out, as the TAB paper's OpenImages-I removes them."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from tabcap.errors import SetupError
from tabcap_training.data.cutouts import Cutout, Window, cut_out, grow, log_uniform, paste, pick
from tabcap_training.data.labelled import Labelled, of_one_date, things_in
from tabcap_training.data.scene import VIEWS, Scene, Thing, View

REMOVED, CROWDED = 0.08, 0.25  # shares of scenes
NEAR = 0.4  # the share of moves that are short
CONTRAST = 24  # grey levels


@dataclass(frozen=True)
class Actor:
    cutout: Cutout
    extent: tuple[float, float]
    tint: np.ndarray


Layers = dict[int, np.ndarray]  # each actor that is present, as a layer


class Objects:
    def __init__(self, folders: list[list[Labelled]]) -> None:
        self.images = of_one_date(folders)
        self.cutouts = cut_out(self.images)
        if not self.cutouts:
            raise SetupError(f"{self.images[0].path.parent.parent} has no whole object of 400 pixels in a named class")
        self.nouns = sorted(self.cutouts)
        counts = np.array([len(self.cutouts[noun]) for noun in self.nouns]) ** 0.35
        self.odds = counts / counts.sum()

    def scene(self, size: int, rng: np.random.Generator) -> Scene:
        image = pick(self.images, rng)
        numbers, nouns = image.objects
        height = min(numbers.shape) * rng.uniform(0.45, 1)
        window = Window.random(numbers.shape, height * rng.uniform(0.9, 1.6), height, rng)
        ground = window.cut(image.pixels, size)
        own = [
            thing for thing in things_in(window.cut(numbers, size), nouns).values() if 0.008 < thing.mask.mean() < 0.12
        ]
        if own and rng.random() < REMOVED:
            thing = pick(own, rng)
            without = cv2.inpaint(ground, grow(thing.mask, 3).astype(np.uint8), 3, cv2.INPAINT_TELEA)
            return Scene(str(image.path), [View(ground, {0: thing}), View(without)] * (VIEWS // 2))
        return Scene(str(image.path), self._pasted(ground, rng))

    def _pasted(self, ground: np.ndarray, rng: np.random.Generator) -> list[View]:
        size, crowded = len(ground), rng.random() < CROWDED
        scale = size * (log_uniform(0.12, 0.24, rng) if crowded else log_uniform(0.14, 0.65, rng))
        usual = str(rng.choice(self.nouns, p=self.odds))
        if crowded and "person" in self.nouns and rng.random() < 0.6:
            usual = "person"
        actors: list[Actor] = []

        def alter(stage: Layers, count: int) -> Layers:
            stage = dict(stage)
            for _ in range(count):
                action = rng.choice(["add", "remove", "move"], p=[0.42, 0.22, 0.36]) if stage else "add"
                key = len(actors) if action == "add" else pick(list(stage), rng)
                if action == "add":
                    noun = (
                        usual if rng.random() < (0.9 if crowded else 0.5) else str(rng.choice(self.nouns, p=self.odds))
                    )
                    actors.append(cast(pick(self.cutouts[noun], rng), scale, ground, rng))
                earlier = stage.pop(key, None)
                if action != "remove" and (layer := place(actors[key], stage, earlier, ground, rng)) is not None:
                    stage[key] = layer
            return stage

        stages = [alter({}, int(rng.integers(0, 7 if crowded else 3)))]
        while len(stages) < VIEWS:
            count = rng.choice([0, 1, 3, 6, 9]) if crowded else rng.choice(4, p=[0.33, 0.55, 0.1, 0.02])
            stages.append(alter(pick(stages, rng), int(count)))
        return _views(stages, actors, ground, scale, rng)


class Groups(Objects):
    """None, one, two or three of a kind, often side by side: what it takes to learn "a person" from "people"."""

    beside = NEAR  # how often the next one is placed near the last

    def _pasted(self, ground: np.ndarray, rng: np.random.Generator) -> list[View]:
        scale = len(ground) * log_uniform(0.18, 0.7, rng)
        noun = str(rng.choice(self.nouns, p=self.odds))
        actors = self._actors(self.cutouts[noun], scale, ground, rng)
        stages: list[Layers] = [{}]
        for key, actor in enumerate(actors):
            layer = place(actor, stages[-1], stages[-1].get(key - 1), ground, rng, self.beside)
            stages.append(stages[-1] if layer is None else stages[-1] | {key: layer})
        return _views(stages, actors, ground, scale, rng)

    def _actors(self, cutouts: list[Cutout], scale: float, ground: np.ndarray, rng: np.random.Generator) -> list[Actor]:
        return [cast(pick(cutouts, rng), scale, ground, rng) for _ in range(VIEWS - 1)]


class Companions(Groups):
    """Look-alikes side by side. Cutouts differ more than neighbours in real footage, and so are too easy to count."""

    beside = 0.85

    def _actors(self, cutouts: list[Cutout], scale: float, ground: np.ndarray, rng: np.random.Generator) -> list[Actor]:
        first, *others = super()._actors(cutouts, scale, ground, rng)
        return [first, *(first if rng.random() < 0.7 else replace(other, tint=first.tint) for other in others)]


def _views(
    stages: list[Layers], actors: list[Actor], ground: np.ndarray, scale: float, rng: np.random.Generator
) -> list[View]:
    shadow, darkness = (rng.normal(0, 0.05) * scale, rng.uniform(0, 0.06) * scale), max(0, rng.uniform(-0.3, 0.5))
    views = []
    for stage in stages:
        canvas = ground.astype(np.float32)
        for key in sorted(stage):
            paste(canvas, stage[key], shadow, darkness)
        things = {key: Thing(actors[key].cutout.name, layer[..., 3] > 0.5) for key, layer in stage.items()}
        views.append(View(canvas.clip(0, 255).astype(np.uint8), things))
    return views


def cast(cutout: Cutout, scale: float, ground: np.ndarray, rng: np.random.Generator) -> Actor:
    height, width = cutout.rgba.shape[:2]
    factor = scale * rng.uniform(0.8, 1.2) / max(height, width, 1.3 * (height * width) ** 0.5)
    squeeze = rng.uniform(0.65, 1.1)  # frames are squeezed to a square
    light = (ground.mean(axis=(0, 1)) / 115) ** 0.4 * log_uniform(0.6, 1.25, rng)
    return Actor(cutout, (width * factor * squeeze, height * factor), light.astype(np.float32))


def place(
    actor: Actor,
    others: Layers,
    earlier: np.ndarray | None,
    ground: np.ndarray,
    rng: np.random.Generator,
    near: float = NEAR,
) -> np.ndarray | None:
    """A layer that shows against the ground and hides little of the others; a move is often a short one."""
    size = len(ground)
    for _ in range(8):
        centre = rng.uniform(0.05, 0.95, 2) * size
        if earlier is not None and earlier[..., 3].any() and rng.random() < near:
            rows, columns = np.nonzero(earlier[..., 3])
            step = rng.normal(0, 1, 2) * (1.5 * actor.extent[0], 0.3 * actor.extent[1])
            centre = np.clip((columns.mean() + step[0], rows.mean() + step[1]), 0.05 * size, 0.95 * size)
        zoom = rng.uniform(0.85, 1.15)
        extent = (actor.extent[0] * zoom * rng.choice([-1, 1]), actor.extent[1] * zoom)
        layer = actor.cutout.placed(size, (centre[0], centre[1]), extent, rng.normal(0, 4))
        layer[..., :3] *= actor.tint * np.float32(rng.uniform(0.9, 1.1))
        solid = layer[..., 3] > 0.5
        shows = solid.any() and np.abs(layer[solid][:, :3] - ground[solid]).mean() > CONTRAST
        if shows and all(
            other[solid][:, 3].sum() <= 0.1 * min(solid.sum(), other[..., 3].sum()) for other in others.values()
        ):
            return cv2.GaussianBlur(layer, (0, 0), rng.uniform(0.3, 0.9))
    return None
