"""Real pairs of dates from above, with what each changed parcel was and became where `cover_a/` and `cover_b/` say."""

from dataclasses import replace

import cv2
import numpy as np

from tabcap.errors import SetupError
from tabcap_training.data.conditions import shake
from tabcap_training.data.cutouts import Window, grow, log_uniform, pick
from tabcap_training.data.labelled import Labelled
from tabcap_training.data.scene import Parcel, Scene, View

CLEAR = 0.004
STEADY = (0.65, 0.3, 0.05)  # two real dates differ enough by themselves


class Land:
    """Besides the two dates, a third view is one of them with the other's changes laid in.

    Nearly every published pair holds a change. That view gives an unchanged pair of the same ground and seasons.
    """

    def __init__(self, folders: list[list[Labelled]]) -> None:
        self.images = [image for folder in folders for image in folder]
        if single := next((image for image in self.images if image.later_path is None), None):
            raise SetupError(f"{single.path.parent.parent} has one date; land needs A/, B/ and label/")

    def scene(self, size: int, rng: np.random.Generator) -> Scene:
        image = pick(self.images, rng)
        window = land_window(image, size, rng)
        for _ in range(12 if rng.random() < 0.2 else 0):
            if window.inside(image.mask).any():
                window = land_window(image, size, rng)
        changed = window.cut(image.mask, size) > 0
        count, labels = cv2.connectedComponents(changed.astype(np.uint8))
        masks = {number: labels == number for number in range(1, count)}
        views = []
        for state, (pixels, covers) in enumerate(zip((image.pixels, image.later), image.covers, strict=True)):
            cut = window.cut(covers, size)
            parcels = {key: Parcel(main_cover(cut[mask], image.classes), mask, state) for key, mask in masks.items()}
            views.append(View(window.cut(pixels, size), parcels=parcels))
        if 0 < changed.mean() < 0.35 and rng.random() < 0.6:
            ground, patches = (views[index] for index in rng.permutation(2))
            views.append(View(laid_in(ground.pixels, patches.pixels, changed), parcels=patches.parcels))
        return Scene(str(image.path), [registered(view, rng) for view in views], CLEAR, STEADY)


def land_window(image: Labelled, size: int, rng: np.random.Generator) -> Window:
    side = min(*image.mask.shape, 1.6 * size) * min(1, log_uniform(0.55, 1.3, rng))
    return Window.random(image.mask.shape, side, side, rng, turn=True)


def main_cover(values: np.ndarray, classes: dict[str, str]) -> str:
    """The cover of most of these mask values, or nothing if none has most."""
    counts = np.bincount(values, minlength=1)
    return classes.get(str(counts.argmax()), classes.get("*", "")) if counts.max() > 0.6 * len(values) else ""


def laid_in(ground: np.ndarray, patches: np.ndarray, where: np.ndarray) -> np.ndarray:
    """`ground` with the pixels of `patches` around `where`, brought to its light."""
    inside = grow(where, 3)
    if inside.all():
        return patches
    (mean, spread), (own_mean, own_spread) = (
        (x[~inside].mean(axis=0), x[~inside].std() + 3) for x in (ground, patches)
    )
    matched = (patches - own_mean) * np.clip(spread / own_spread, 0.6, 1.6) + mean
    alpha = cv2.GaussianBlur(inside.astype(np.float32), (0, 0), 1.5)[..., None]
    return (ground + alpha * (matched - ground)).clip(0, 255).astype(np.uint8)


def registered(view: View, rng: np.random.Generator, reach: float = 1.5) -> View:
    """A view as far out of register as rasters are after co-registration."""
    warp = shake(size := len(view.pixels), reach, rng)
    pixels = cv2.warpAffine(view.pixels, warp, (size, size), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    return replace(view, pixels=pixels, warp=warp)
