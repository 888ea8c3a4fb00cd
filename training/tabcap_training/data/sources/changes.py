"""Real pairs from a change-detection folder. A label says where, not which way: it is read as "appeared in B"."""

import numpy as np

from tabcap.errors import SetupError
from tabcap_training.data.cutouts import Window, log_uniform, pick
from tabcap_training.data.labelled import Labelled, things_in
from tabcap_training.data.scene import VIEWS, Scene, View


class Changes:
    def __init__(self, folders: list[list[Labelled]]) -> None:
        self.images = [image for folder in folders for image in folder]
        if single := next((image for image in self.images if image.later_path is None), None):
            raise SetupError(f"{single.path.parent.parent} has one date; changes need A/, B/ and label/")

    def scene(self, size: int, rng: np.random.Generator) -> Scene:
        image = pick(self.images, rng)
        numbers, nouns = image.objects
        rows, columns = np.nonzero(numbers)
        around = (
            pick(list(zip(columns[::16], rows[::16], strict=True)), rng) if len(rows) and rng.random() < 0.8 else None
        )
        side = log_uniform(0.7, 1.6, rng) * min(size, *numbers.shape)
        window = Window.random(numbers.shape, side, side, rng, around=around)
        before = View(window.cut(image.pixels, size))
        after = View(window.cut(image.later, size), things_in(window.cut(numbers, size), nouns))
        return Scene(str(image.path), [before, after] * (VIEWS // 2))
