"""What a fixed camera sees by day and night: its own footage and photographs, with things taken out and pasted in."""

from functools import cached_property

import cv2
import numpy as np

from tabcap.errors import SetupError
from tabcap_training.data.conditions import weathered
from tabcap_training.data.cutouts import Cutout, Window, cut_out, grow, log_uniform, paste, pick
from tabcap_training.data.labelled import Labelled, of_one_date, things_in
from tabcap_training.data.scene import VIEWS, Scene, Thing, View
from tabcap_training.data.sources.camera import track
from tabcap_training.data.sources.objects import Layers, cast, place

CLEAR = 0.0015  # a bag at the far end of a hall
PHOTOGRAPHS = 0.3  # the share of scenes whose ground is a photograph
PASTED_KEYS = 1_000_000  # above any tracked identity
_HEIGHTS = {"item": (0.06, 0.32), "animal": (0.07, 0.45)}  # as shares of the image; anything else may fill it


class _Footage:
    """One camera's frames. Its empty view lets any thing be taken out of any frame."""

    def __init__(self, frames: list[Labelled]) -> None:
        self.frames, self.tracks = frames, track(frames)

    @cached_property
    def empty(self) -> tuple[np.ndarray, np.ndarray]:
        """The median of each pixel where nothing covers it, and the pixels that are always covered."""
        some = self.frames[:: max(1, len(self.frames) // 20)]
        covered = np.array([grow(frame.mask > 0, 4) for frame in some])
        ordered = np.sort(np.where(covered[..., None], 255, [frame.pixels for frame in some]), axis=0)
        middle = (np.maximum(1, (~covered).sum(axis=0)) - 1) // 2
        return np.take_along_axis(ordered, middle[None, ..., None], axis=0)[0].astype(np.uint8), covered.all(axis=0)

    def view(self, index: int, kept: float, window: Window, size: int, rng: np.random.Generator) -> View:
        """A frame in which each thing is left with odds `kept`."""
        frame = self.frames[index]
        pixels, things = window.cut(frame.pixels, size), things_in(window.cut(frame.objects[0], size), frame.objects[1])
        empty, hidden = window.cut(self.empty[0], size), window.cut(self.empty[1].astype(np.uint8), size) > 0
        gone = [number for number, thing in things.items() if rng.random() >= kept and not hidden[thing.mask].any()]
        if gone:
            hole = grow(np.any([things.pop(number).mask for number in gone], axis=0), 2 + size // window.height * 2)
            ring = grow(hole, 5) & ~hole & ~hidden
            gain = (pixels[ring].mean(axis=0) + 1) / (empty[ring].mean(axis=0) + 1) if ring.any() else 1
            alpha = cv2.GaussianBlur((grow(hole, 2) & ~hidden).astype(np.float32), (0, 0), 1.5)
            for thing in things.values():
                alpha[thing.mask] = 0
            pixels = (pixels + alpha[..., None] * (empty * gain - pixels)).clip(0, 255).astype(np.uint8)
        return View(pixels, {self.tracks[index][number]: thing for number, thing in things.items()})


class Surveillance:
    """A folder whose images are all of one size and much alike is a camera; any other holds photographs."""

    def __init__(self, folders: list[list[Labelled]]) -> None:
        images = of_one_date(folders)
        footage = {id(folder[0]): _Footage(folder) for folder in folders if _is_one_camera(folder)}
        self.cameras = [footage[id(folder[0])] for folder in folders if id(folder[0]) in footage]
        self.photographs = [image for folder in folders if id(folder[0]) not in footage for image in folder]
        # One camera shows one figure a hundred times, which must not drown the photographs' variety.
        few = [frame for camera in footage.values() for frame in camera.frames[:: 1 + len(camera.frames) // 30]]
        self.cutouts = cut_out([*{id(image): image for image in self.photographs}.values(), *few], smallest=500)
        if alone := [one for one in self.cutouts.get("person", []) if one.rgba.shape[1] < 0.7 * len(one.rgba)]:
            self.cutouts["person"] = alone  # masks merge people who touch, and a wide one is mostly several
        if not self.cutouts:
            raise SetupError(f"{images[0].path.parent.parent} has no whole object of 500 pixels in a named class")

    def scene(self, size: int, rng: np.random.Generator) -> Scene:
        if self.photographs and (not self.cameras or rng.random() < PHOTOGRAPHS):
            image = pick(self.photographs, rng)
            height = min(image.pixels.shape[:2]) * rng.uniform(0.5, 1)
            window = Window.random(image.pixels.shape, height * rng.uniform(1, 1.7), height, rng)
            origin, views, pasting = image.path, [View(window.cut(image.pixels, size)) for _ in range(VIEWS)], True
        else:
            camera, pasting = pick(self.cameras, rng), rng.random() < 0.5
            origin, views = camera.frames[0].path, self._filmed(camera, pasting, size, rng)
        views = self._with_things(views, rng) if pasting else views
        return Scene(str(origin), weathered(views, rng), CLEAR, disturbance=(0.4, 0.35, 0.25))

    def _filmed(self, camera: _Footage, emptied: bool, size: int, rng: np.random.Generator) -> list[View]:
        count = len(camera.frames)
        first = int(rng.integers(count))
        later = int(np.clip(first + rng.choice([-1, 1]) * round(log_uniform(1, 30, rng)), 0, count - 1))
        numbers = camera.frames[first].objects[0]
        rows, columns = np.nonzero(numbers)
        around = pick(list(zip(columns[::32], rows[::32], strict=True)), rng) if len(rows) else None
        height = len(numbers) * min(1, log_uniform(0.45, 1.5, rng))
        window = Window.random(numbers.shape, height * rng.uniform(0.95, 1.8), height, rng, around=around)
        plan = [(first, 0.0 if emptied and rng.random() < 0.6 else 1.0), (later, 0.0 if emptied else 0.7)]
        plan += [(int(index), 0.0) for index in rng.integers(count, size=VIEWS - 2)]
        return [camera.view(index, kept, window, size, rng) for index, kept in plan]

    def _with_things(self, views: list[View], rng: np.random.Generator) -> list[View]:
        """Each thing is in some of the views, and now and then elsewhere in one. Companions come side by side."""
        ground, nouns = views[0].pixels, sorted(self.cutouts)
        size, company = len(ground), rng.random() < 0.3
        noun = "person" if company and "person" in nouns and rng.random() < 0.7 else pick(nouns, rng)
        count = int(
            rng.choice([2, 3, 6], p=[0.6, 0.25, 0.15]) if company else rng.choice([1, 2, 3], p=[0.45, 0.4, 0.15])
        )
        filmed = np.any(
            [np.zeros((size, size), bool), *(t.mask for view in views for t in view.things.values())], axis=0
        )
        taken: Layers = {-1: np.dstack([filmed] * 4).astype(np.float32)} if filmed.any() else {}
        canvases = [view.pixels.astype(np.float32) for view in views]
        scale, present, last = 0.0, np.ones(VIEWS, bool), None
        for key in range(PASTED_KEYS, PASTED_KEYS + count):
            if not company or last is None:
                noun = noun if company else pick([*nouns, *({"item"} & set(nouns))], rng)
                scale = size * log_uniform(*_HEIGHTS.get(noun, (0.1, 0.3 if count > 3 else 0.75)), rng)
            if not company or last is None or rng.random() < 0.3:
                present = rng.random(VIEWS) < (1 if key > PASTED_KEYS and rng.random() < 0.25 else 0.5)
            actor = cast(self._cutout(noun, rng), scale, ground, rng)
            if (layer := place(actor, taken, last if company else None, ground, rng, 0.85)) is None:
                continue
            taken[key] = last = layer
            elsewhere = place(actor, taken, layer, ground, rng) if rng.random() < 0.2 else None
            shadow, darkness = (
                (rng.normal(0, 0.05) * scale, rng.uniform(0, 0.06) * scale),
                max(0, rng.uniform(-0.3, 0.5)),
            )
            for index in np.flatnonzero(present):
                shown = layer if elsewhere is None or rng.random() < 0.5 else elsewhere
                paste(canvases[index], shown, shadow, darkness)
                views[index].things[key] = Thing(noun, shown[..., 3] > 0.5)
        return [View(x.clip(0, 255).astype(np.uint8), view.things) for x, view in zip(canvases, views, strict=True)]

    def _cutout(self, noun: str, rng: np.random.Generator) -> Cutout:
        cutout = pick(self.cutouts[noun], rng)
        if noun == "item" and rng.random() < 0.35:
            return _bundle(pick(self.cutouts[pick(sorted(self.cutouts), rng)], rng), rng)
        if noun == "person" and rng.random() < 0.2:  # behind a counter or a bench, or sitting
            return Cutout(noun, cutout.rgba[: round(len(cutout.rgba) * rng.uniform(0.3, 0.65))])
        return cutout


def _is_one_camera(folder: list[Labelled]) -> bool:
    some = [image.pixels for image in folder[:: 1 + len(folder) // 8]]
    if len({pixels.shape for pixels in some}) > 1:
        return False
    edges = [
        cv2.Laplacian(cv2.resize(pixels, (48, 48), interpolation=cv2.INTER_AREA).mean(axis=2), -1).ravel()
        for pixels in some
    ]
    return len(some) > 1 and float(np.median(np.corrcoef(edges)[np.triu_indices(len(some), 1)])) > 0.2


def _bundle(cloth: Cutout, rng: np.random.Generator, side: int = 48) -> Cutout:
    """A bag or a box, cut from another thing's surface: photographs hold few of what people leave behind."""
    height, width = cloth.rgba.shape[:2]
    surface = cv2.resize(cloth.rgba[height // 4 : height // 2 + 1, width // 3 : 2 * width // 3 + 1, :3], (side, side))
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    power, taper = log_uniform(2.2, 9, rng), rng.uniform(0, 0.3)
    radius = (np.abs(x / (1 - taper * (1 - y) / 2)) ** power + np.abs(y) ** power) ** (1 / power)
    shading = log_uniform(0.25, 1.2, rng) * (1.15 - 0.35 * radius**2 + rng.normal(0, 0.15) * x - 0.15 * y)
    rgba = np.dstack([surface * shading[..., None], 255 * (radius < 0.97)]).clip(0, 255).astype(np.uint8)
    return Cutout("item", cv2.resize(rgba, (round(side * log_uniform(0.6, 1.5, rng)), side)))
