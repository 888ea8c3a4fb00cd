"""Rows of vehicles that come and go side by side: from a camera on a mast, and from straight above."""

from dataclasses import dataclass

import cv2
import numpy as np

from tabcap.errors import SetupError
from tabcap_training.data.conditions import weathered
from tabcap_training.data.cutouts import Cutout, Window, cut_out, log_uniform, pick
from tabcap_training.data.labelled import Labelled
from tabcap_training.data.nuisance import smooth_noise
from tabcap_training.data.scene import VIEWS, Parcel, Scene, Thing, View
from tabcap_training.data.sources.land import CLEAR, registered
from tabcap_training.data.sources.vehicles import Camera, draw_vehicle

VEHICLE, PAVING = "vehicle", "road"
BAY_LENGTH, AISLE = 5.2, 6  # metres


@dataclass(frozen=True)
class _Parked:
    layer: np.ndarray  # float RGBA, within `box`
    box: tuple[slice, slice]
    mask: np.ndarray
    present: np.ndarray  # in each view


class CarParks:
    """The folders give the surroundings, and vehicles to stand among the drawn ones."""

    most_bays = 40

    def __init__(self, folders: list[list[Labelled]]) -> None:
        self.folders = folders
        some = {image.path: image for folder in folders for image in folder[:: 1 + len(folder) // 100]}
        cutouts = cut_out([image for image in some.values() if not image.later_path], smallest=150).get(VEHICLE, [])
        self.cutouts = [cutout for cutout in cutouts if (cutout.rgba[..., 3] > 0).mean() > 0.6]

    def scene(self, size: int, rng: np.random.Generator) -> Scene:
        metres = log_uniform(10, 48, rng)
        elevation, distance = np.radians(rng.uniform(22, 65)), metres * rng.uniform(1, 3)
        camera = Camera(size, metres, rng.uniform(0, 2 * np.pi), elevation, rng.uniform(0.56, 1), distance)
        origin, pictures, parked = self._staged(camera, rng)
        views = [
            View(pixels, {key: Thing(VEHICLE, one.mask) for key, one in enumerate(parked) if one.present[index]})
            for index, pixels in enumerate(pictures)
        ]
        return Scene(origin, weathered(views, rng, outdoors=True), 0.0015, disturbance=(0.5, 0.35, 0.15))

    def _staged(self, camera: Camera, rng: np.random.Generator) -> tuple[str, list[np.ndarray], list[_Parked]]:
        image = pick(pick(self.folders, rng), rng)
        side = min(image.pixels.shape[:2]) * rng.uniform(0.5, 1)
        ground = Window.random(image.pixels.shape, side, side, rng).cut(image.pixels, camera.size).astype(np.float32)
        bays, width = _bays(camera, self.most_bays, rng)
        _pave(ground, camera, bays, width, rng)
        parked = self._parked(camera, bays, rng)
        return str(image.path), [_picture(ground, parked, view, camera, rng) for view in range(VIEWS)], parked

    def _parked(self, camera: Camera, bays: np.ndarray, rng: np.random.Generator) -> list[_Parked]:
        """The farthest first. A mask leaves out what is hidden in every view that shows the vehicle."""
        photographed = rng.choice([0, 0.3, 1]) if self.cutouts else 0
        vans = rng.choice([0.1, 0.8], p=[0.85, 0.15])
        parked: list[_Parked] = []
        presence = _presence(len(bays), rng)
        for index in np.argsort(-camera.depth(bays)):
            if not presence[index].any():
                continue
            place = bays[index] + [*rng.normal(0, (0.1, 0.25)), 0]
            angle = rng.choice([-1, 1]) * np.pi / 2 + rng.normal(0, 0.04)
            layer = draw_vehicle(camera, place, angle, rng.random() < vans, rng)
            if rng.random() < photographed:
                layer = _in_place_of(layer, self.cutouts, rng)
            mask = layer[..., 3] > 0.5
            x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
            for farther in parked:
                if presence[index][farther.present].all():
                    farther.mask[mask] = False
            box = slice(max(0, y - 1), y + height + 1), slice(max(0, x - 1), x + width + 1)
            parked.append(_Parked(layer[box], box, mask, presence[index]))
        return parked


class Yards(CarParks):
    """The same from above, where a vehicle is a cover of the land."""

    most_bays = 60

    def scene(self, size: int, rng: np.random.Generator) -> Scene:
        camera = Camera(size, log_uniform(35, 100, rng), rng.uniform(0, 2 * np.pi), np.radians(rng.uniform(78, 90)))
        origin, pictures, parked = self._staged(camera, rng)
        views = []
        for index, pixels in enumerate(pictures):
            parcels = {
                key: Parcel(VEHICLE if one.present[index] else PAVING, one.mask) for key, one in enumerate(parked)
            }
            views.append(registered(View(pixels, parcels=parcels), rng))
        return Scene(origin, views, CLEAR)


class Lots(Yards):
    """One view of a yard on open ground, for the footprints: its vehicles are things, and its paving is no roof."""

    def __init__(self, folders: list[list[Labelled]]) -> None:
        super().__init__(folders)
        self.folders = [folder for folder in folders if folder[0].mask_path is None]
        if not self.folders:
            raise SetupError("lots need a folder of open ground, without masks")

    def scene(self, size: int, rng: np.random.Generator) -> Scene:
        camera = Camera(size, log_uniform(45, 130, rng), rng.uniform(0, 2 * np.pi), np.radians(rng.uniform(78, 90)))
        origin, pictures, parked = self._staged(camera, rng)
        things = {key: Thing(VEHICLE, one.mask) for key, one in enumerate(parked) if one.present[0]}
        return Scene(origin, [View(pictures[0], things, warp=np.eye(2, 3))], clear=1e-4)


def _bays(camera: Camera, most: int, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """The centres [bays, 3] of those in view, row by row, and their width."""
    width, rows = rng.uniform(2.3, 2.9), int(rng.integers(1, 6))
    start = rng.uniform(-0.3, 0.3, 2) * camera.metres
    columns = min(most // rows, round(camera.metres * rng.uniform(0.6, 2) / width))
    offsets = np.cumsum([BAY_LENGTH + AISLE * (row % 2) for row in range(rows)])
    bays = np.array(
        [
            (start[0] + width * (at - columns / 2), start[1] + y - offsets.mean(), 0)
            for y in offsets
            for at in range(columns)
        ]
    )
    points = camera.project(bays)
    return bays[((points > 0) & (points < camera.size)).all(axis=1)], width


def _presence(bays: int, rng: np.random.Generator) -> np.ndarray:
    """[bays, views]. From view to view nothing changes, or one bay, or some neighbours, or many."""
    states = [rng.random(bays) < rng.choice([0, 0.25, 0.6, 0.9])]
    while len(states) < VIEWS:
        state, step = states[-1].copy(), rng.choice([0, 1, rng.integers(2, 9), -1], p=[0.35, 0.1, 0.35, 0.2])
        first = rng.integers(max(1, bays))
        if step < 0:
            state ^= rng.random(bays) < rng.uniform(0.2, 0.8)
        elif bays:
            state[first : first + step] = not state[first]
        states.append(state)
    return np.array(states).T


def _pave(ground: np.ndarray, camera: Camera, bays: np.ndarray, width: float, rng: np.random.Generator) -> None:
    """Asphalt or concrete around the bays, with some of the old ground's grain, and mostly with their lines."""
    size = camera.size
    paved, lines = np.zeros((2, size, size), np.uint8)
    corners = np.array([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)])
    for bay in bays:
        cv2.fillPoly(paved, [camera.project(bay + corners * (2 * width, BAY_LENGTH + 1, 0)).astype(np.int32)], (1,))
        edge = camera.project(bay + corners * (width / 2, BAY_LENGTH / 2, 0))
        cv2.polylines(lines, [(16 * edge).astype(np.int32)], False, (255,), 1, cv2.LINE_AA, 4)
    grain = np.exp(0.07 * smooth_noise(rng, size, 6) + 0.04 * smooth_noise(rng, size, 30))
    surface = rng.uniform(60, 185) * np.exp(rng.normal(0, 0.05) * np.array([1, 0, -1])) * grain
    surface += rng.uniform(0, 0.35) * (ground - cv2.GaussianBlur(ground, (0, 0), 2))
    paint = np.array(pick([(235, 235, 235), (230, 200, 80)], rng))
    surface += max(0, rng.uniform(-0.2, 0.8)) * lines[..., None] / 255 * (paint - surface)
    ground += cv2.GaussianBlur(paved.astype(np.float32), (0, 0), 1)[..., None] * (surface - ground)


def _in_place_of(drawn: np.ndarray, cutouts: list[Cutout], rng: np.random.Generator) -> np.ndarray:
    """A photographed vehicle of about the drawn one's shape, in its box."""
    x, y, width, height = cv2.boundingRect((drawn[..., 3] > 0.5).view(np.uint8))
    if min(width, height) < 4:
        return drawn
    some = [pick(cutouts, rng) for _ in range(6)]
    cutout = min(some, key=lambda one: abs(np.log(one.rgba.shape[1] / one.rgba.shape[0] * height / width)))
    layer = cutout.placed(len(drawn), (x + width / 2, y + height / 2), (0.9 * width, 0.9 * height))
    layer[..., :3] *= log_uniform(0.9, 1.8, rng)
    return layer


def _picture(
    ground: np.ndarray, parked: list[_Parked], view: int, camera: Camera, rng: np.random.Generator
) -> np.ndarray:
    """Each view has its own sun, so that even the vehicles that stay throw other shadows."""
    canvas, solid = ground.copy(), np.zeros(ground.shape[:2], np.float32)
    present = [one for one in parked if one.present[view]]
    for one in present:
        solid[one.box] = np.maximum(solid[one.box], one.layer[..., 3])
    reach = rng.normal(0, 0.7, 2) * camera.size / camera.metres
    shifts = (np.column_stack([np.eye(2), share * reach]) for share in (0.3, 0.65, 1))
    shade = np.max([cv2.warpAffine(solid, shift, solid.shape) for shift in shifts], axis=0)
    canvas *= 1 - max(0.1, rng.uniform(-0.2, 0.7)) * cv2.GaussianBlur(shade, (0, 0), 0.8)[..., None]
    for one in present:
        canvas[one.box] += one.layer[..., 3:] * (one.layer[..., :3] * rng.uniform(0.85, 1.15) - canvas[one.box])
    return cv2.GaussianBlur(canvas, (0, 0), 0.45).clip(0, 255).astype(np.uint8)
