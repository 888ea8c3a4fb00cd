"""A real town in place of open ground. Everything differs, yet only its buildings and roads are changes.

Published pairs mark a whole building site as one blob. These scenes teach where a roof ends and its garden begins.
"""

import cv2
import numpy as np

from tabcap.errors import SetupError
from tabcap_training.data.cutouts import Window, log_uniform, pick
from tabcap_training.data.labelled import Labelled
from tabcap_training.data.nuisance import change_season
from tabcap_training.data.scene import Parcel, Scene, Thing, View
from tabcap_training.data.sources.covers import Grounds
from tabcap_training.data.sources.footprints import reroofed
from tabcap_training.data.sources.land import main_cover, registered


class Towns(Grounds):
    def __init__(self, folders: list[list[Labelled]]) -> None:
        super().__init__(folders)
        masked = ([image for image in folder if _where(image, "building").mean() > 0.02] for folder in self.single)
        self.towns = list(filter(None, masked))
        if not self.towns:
            raise SetupError("towns need a folder with images/ and masks/ that holds buildings")

    def scene(self, size: int, rng: np.random.Generator) -> Scene:
        image = pick(pick(self.towns, rng), rng)
        side, roofs = size * log_uniform(0.55, 1.4, rng), np.argwhere(_where(image, "building"))
        y, x = roofs[rng.integers(len(roofs))].tolist()
        side = min(side, *image.mask.shape)
        window = Window.random(image.mask.shape, side, side, rng, around=(x, y), turn=True)
        town = window.cut(image.pixels, size).astype(np.float32)
        built, paved = (window.cut(_where(image, cover).astype(np.uint8), size) for cover in ("building", "road"))
        count, numbers = cv2.connectedComponents(built, connectivity=4)
        if rng.random() < 0.3:
            town = reroofed(town, [Thing("building", numbers == key) for key in range(1, count)], rng).astype(
                np.float32
            )
        ground = self.ground(size, rng, open_only=True)
        under, old_roads = main_cover(ground.covers.ravel(), ground.classes), rng.random() < 0.4

        def parcels(standing: bool) -> dict[int, Parcel]:
            found = {key: Parcel("building" if standing else under, numbers == key) for key in range(1, count)}
            return found | {0: Parcel("road" if standing or old_roads else under, paved > 0)}

        views = [View(change_season(town.astype(np.uint8), rng), parcels=parcels(True))]
        for date in ground.dates[: 1 + int(rng.random() < 0.4)]:
            land = date + rng.uniform(0, 0.7) * (town.mean(axis=(0, 1)) - date.mean(axis=(0, 1)))
            alpha = old_roads * cv2.GaussianBlur(paved.astype(np.float32), (0, 0), 1)[..., None]
            shown = land + alpha * (town * log_uniform(0.9, 1.6, rng) - land)
            views.append(View(shown.clip(0, 255).astype(np.uint8), parcels=parcels(False)))
        return Scene(str(image.path), [registered(view, rng) for view in views])


def _where(image: Labelled, cover: str) -> np.ndarray:
    return np.isin(image.mask, [int(value) for value, name in image.classes.items() if name == cover and value != "*"])
