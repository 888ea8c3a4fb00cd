"""Single tiles from above with every building, or every vehicle, outlined. They teach an outliner's footprints."""

import cv2
import numpy as np

from tabcap_training.data.cutouts import Cutout, cut_out, log_uniform, paste, pick
from tabcap_training.data.labelled import Labelled, of_one_date
from tabcap_training.data.labels.notes import OTHERS
from tabcap_training.data.nuisance import change_season
from tabcap_training.data.scene import Scene, Thing, View
from tabcap_training.data.sources.estates import build, lay_out

UNSURE, UNSURE_VALUE = "unsure", 255
_SHRINKING = {"vehicle": (1.1, 3.0)}  # tiles of vehicles are finer than what is served
_ROOF_TINTS = ((1, 1, 1), (1, 1, 1), (0.95, 1, 1.08), (1.08, 1, 0.9), (1.35, 0.9, 0.8), (0.75, 0.95, 1.3))


class Footprints:
    def __init__(self, folders: list[list[Labelled]]) -> None:
        images = {image.path: image for image in of_one_date(folders)}
        self.folders, self.roofs = folders, whole_roofs(list(images.values()))

    def scene(self, size: int, rng: np.random.Generator) -> Scene:
        image = pick(pick(self.folders, rng), rng)
        pixels, mask = turned_tile(image, size, rng)
        things = things_of(mask, image.classes)
        if image.mask_path is None and self.roofs and rng.random() < 0.65:
            pixels, things = _with_estate(pixels, self.roofs, rng)
        elif rng.random() < 0.3:
            pixels = reroofed(pixels, things, rng)
        if (mask == UNSURE_VALUE).any():
            things.append(Thing(UNSURE, mask == UNSURE_VALUE))
        view = View(change_season(pixels, rng), dict(enumerate(things)), warp=np.eye(2, 3))
        return Scene(str(image.path), [view], clear=1e-4, disturbance=(0.25, 0.4, 0.35))


def whole_roofs(images: list[Labelled]) -> list[Cutout]:
    """Compact buildings, from the tiles whose labels are all sure."""
    sure = [image for image in images if "building" in image.classes.values() and UNSURE_VALUE not in image.mask]
    return [roof for roof in cut_out(sure, smallest=350).get("building", []) if (roof.rgba[..., 3] > 0).mean() > 0.6]


def _with_estate(ground: np.ndarray, roofs: list[Cutout], rng: np.random.Generator) -> tuple[np.ndarray, list[Thing]]:
    """Published tiles hold few new estates, whose houses stand close together on bare soil."""
    streets, plots = lay_out(len(ground), roofs, rng)
    plots = [plot for plot in plots if rng.random() < 0.9]
    canvas = ground.astype(np.float32)
    paste(canvas, streets)
    build(canvas, plots, rng)
    return canvas.clip(0, 255).astype(np.uint8), [Thing(plot.name, plot.roof[..., 3] > 0.5) for plot in plots]


def turned_tile(image: Labelled, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Its pixels and its mask at any angle and a random scale. The tile is mirrored beyond its edges."""
    kind = next(iter(image.classes.values()), "")
    shrinking = log_uniform(*_SHRINKING.get(kind, (0.5, 1.9)), rng)
    height, width = image.mask.shape
    centre = rng.uniform(0.3, 0.7, 2) * (width, height)
    angle = rng.uniform(0, 360) if rng.random() < 0.7 else 90 * rng.integers(4)
    matrix: np.ndarray = cv2.getRotationMatrix2D(centre.tolist(), float(angle), 1 / shrinking)
    matrix[:, 2] += size / 2 - centre
    smooth = cv2.GaussianBlur(image.pixels, (0, 0), 0.35 * shrinking) if shrinking > 1.3 else image.pixels
    pixels, mask = (
        cv2.warpAffine(values, matrix, (size, size), flags=flags, borderMode=cv2.BORDER_REFLECT)
        for values, flags in ((smooth, cv2.INTER_CUBIC), (image.mask, cv2.INTER_NEAREST))
    )
    return pixels, mask


def things_of(mask: np.ndarray, classes: dict[str, str]) -> list[Thing]:
    """Each connected area of a named mask value."""
    things = []
    for value in np.unique(mask):
        noun = classes.get(str(value), classes.get(OTHERS))
        if noun and value not in (0, UNSURE_VALUE):
            count, numbers = cv2.connectedComponents((mask == value).astype(np.uint8), connectivity=4)
            things += [Thing(noun, numbers == number) for number in range(1, count)]
    return things


def reroofed(pixels: np.ndarray, things: list[Thing], rng: np.random.Generator) -> np.ndarray:
    """Some roofs in another material, from dark shingle to smooth white sheet."""
    x = pixels.astype(np.float32)
    for thing in things:
        if thing.name == "building" and rng.random() < 0.6:
            grey = x[thing.mask].mean(axis=1, keepdims=True)
            level = rng.uniform(205, 250) if rng.random() < 0.3 else rng.uniform(55, 170)
            relief = (grey - grey.mean()) * rng.uniform(0.3, 1)
            x[thing.mask] = (level + relief) * _ROOF_TINTS[rng.integers(3 if level > 200 else len(_ROOF_TINTS))]
    return x.clip(0, 255).astype(np.uint8)
