"""Buildings that come and go one by one: real ones on cleared land, and estates with their streets."""

import cv2
import numpy as np

from tabcap.errors import SetupError
from tabcap_training.data.cutouts import Window, cut_out, grow, log_uniform, paste, pick
from tabcap_training.data.labelled import Labelled, things_in
from tabcap_training.data.nuisance import change_season
from tabcap_training.data.scene import Parcel, Scene, Thing, View
from tabcap_training.data.sources.covers import OPEN_GROUND, Grounds
from tabcap_training.data.sources.estates import build, lay_out
from tabcap_training.data.sources.land import main_cover, registered
from tabcap_training.data.sources.overhead import building_stages

BUILDING, STREETS = "building", -1


class Settlements(Grounds):
    def __init__(self, folders: list[list[Labelled]]) -> None:
        super().__init__(folders)
        self.towns = [
            folder for folder in self.single if folder[0].mask_path and BUILDING in folder[0].classes.values()
        ]
        roofs = cut_out([image for folder in self.towns for image in folder], smallest=250).get(BUILDING, [])
        self.roofs = [roof for roof in roofs if (roof.rgba[..., 3] > 0).mean() > 0.55]
        if not self.roofs:
            raise SetupError("settlements need a folder with images/ and masks/ that holds whole buildings")

    def scene(self, size: int, rng: np.random.Generator) -> Scene:
        origin, views = (self._town if rng.random() < 0.4 else self._estate)(size, rng)
        return Scene(origin, [registered(view, rng, 3) for view in views])

    def _town(self, size: int, rng: np.random.Generator) -> tuple[str, list[View]]:
        """Open ground is laid over the buildings that do not stand."""
        image = pick(pick(self.towns, rng), rng)
        pixels, (numbers, nouns) = image.pixels, image.objects
        if max(numbers.shape) < 1.5 * size:  # mirrored into a wider view
            wider = ((0, len(numbers)), (0, len(numbers)))
            pixels, numbers = np.pad(pixels, (*wider, (0, 0)), "symmetric"), np.pad(numbers, wider, "symmetric")
        side = size * log_uniform(0.7, 2.3, rng)
        window = Window.random(numbers.shape, side, side, rng, turn=True)
        town, numbers = window.cut(pixels, size), window.cut(numbers, size)
        built = np.array([False, *(noun == BUILDING for noun in nouns)])[numbers]
        count, numbers = cv2.connectedComponents(built.astype(np.uint8), connectivity=4)
        buildings = list(things_in(numbers, [BUILDING] * count).values())
        cover, margin = pick(list(OPEN_GROUND), rng), int(rng.integers(3, 16))
        land = self.texture(cover, size, rng)
        land += rng.uniform(0.2, 0.9) * (town.mean(axis=(0, 1)) - land.mean(axis=(0, 1)))
        views = []
        for standing in building_stages(buildings, size, rng):
            kept = np.any([np.zeros_like(built), *(buildings[key].mask for key in standing)], axis=0)
            alpha = cv2.GaussianBlur(grow(built & ~kept, margin).astype(np.float32), (0, 0), margin / 4)
            alpha = np.maximum(alpha, grow(built & ~kept, 2)) * ~grow(kept, 1)
            shown = (town + alpha[..., None] * (land - town)).clip(0, 255).astype(np.uint8)
            parcels = {key: Parcel(BUILDING if key in standing else cover, b.mask) for key, b in enumerate(buildings)}
            views.append(View(change_season(shown, rng), parcels=parcels))
        return str(image.path), views

    def _estate(self, size: int, rng: np.random.Generator) -> tuple[str, list[View]]:
        ground = self.ground(size, rng, open_only=True)
        under = main_cover(ground.covers.ravel(), ground.classes)
        streets, plots = lay_out(size, self.roofs, rng)
        plots = [plot for plot in plots if rng.random() < 0.9]
        roofs = [Thing(BUILDING, plot.roof[..., 3] > 0.5) for plot in plots]
        paved = (streets[..., 3] > 0.5) & ~np.any(
            [np.zeros((size, size), bool), *(roof.mask for roof in roofs)], axis=0
        )
        paving = rng.choice(["never", "always", "when built"], p=[0.2, 0.35, 0.45])
        views = []
        for date, standing in zip(ground.dates, building_stages(roofs, size, rng), strict=True):
            canvas = date.astype(np.float32)
            has_streets = paving == "always" or (paving == "when built" and bool(standing))
            if has_streets:
                paste(canvas, streets)
            build(canvas, [plots[key] for key in standing], rng)
            parcels = {key: Parcel(BUILDING if key in standing else under, roof.mask) for key, roof in enumerate(roofs)}
            parcels[STREETS] = Parcel("road" if has_streets else under, paved)
            views.append(View(canvas.clip(0, 255).astype(np.uint8), parcels=parcels))
        return ground.origin, views
