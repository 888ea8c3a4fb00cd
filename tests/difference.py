"""A captioner that subtracts pixels. Its answers can be worked out by hand, so tests of geometry have a known truth."""

import threading

import cv2
import numpy as np
from PIL import Image

from tabcap import Change, Edit, InputError, ModelInfo, Result
from tabcap.edits import complete_edit
from tabcap.images import read_pair
from tabcap.results import UNNAMED
from tabcap.wire import unpack_pixels
from tabcap.wording import one

SIZE, GRID = 64, 16
LEAST = 20  # grey levels by which a patch must differ
COLOURS = {
    "white": ((255, 255, 255), "item", "box"),
    "red": ((255, 40, 40), "person", "person"),
    "blue": ((40, 40, 255), "vehicle", "car"),
    "yellow": ((255, 255, 40), "animal", "dog"),
    "magenta": ((255, 40, 255), "item", "suitcase"),
    "green": ((40, 255, 40), "vegetation", "vegetation"),
    "cyan": ((40, 255, 255), "water", "water"),
}
"""A block's level, category and object."""
ON_LAND = {
    "white": ("building", "building"),
    "red": ("road", "road"),
    "blue": ("water", "water"),
    "yellow": ("bare ground", "bare ground"),
    "magenta": ("other", "cloud"),
}
"""What differs when `view` is `land`. The ground itself is then a field."""
LEVEL = {name: level for name, (level, _, _) in COLOURS.items()}
CATEGORIES = (
    "person",
    "vehicle",
    "animal",
    "item",
    "building",
    "road",
    "water",
    "vegetation",
    "field",
    "bare ground",
    "other",
)


class DifferenceCaptioner:
    """What got brighter has appeared, and what got darker has disappeared; its colour says what it is.

    It ignores the patch mask if `heedless`. If `plain`, it gives no more than the papers' models: a caption and boxes
    on the patch grid.
    """

    def __init__(self, version=1, heedless=False, plain=False):
        self.version, self.heedless, self.plain = version, heedless, plain
        self.calls, self.classes, self._lock = 0, None, threading.Lock()

    def info(self):
        abilities = dict.fromkeys(("regions", "names", "outlines", "views", "embeds", "aligns"), not self.plain)
        return ModelInfo(
            name="difference",
            version=self.version,
            fingerprint=f"weights-{self.version}",
            size=SIZE,
            grid=GRID,
            threshold=0.5,
            ground_resolution=(1.5, 3),  # a 256-pixel tile at 0.5 m gives 2
            categories=() if self.plain else CATEGORIES,
            **abilities,
        )

    def caption(self, before, after, *, id="", edit=None, classes=None, view=None, embeddings=None, align=None):
        with self._lock:
            self.calls, self.classes, self.view, self.align = self.calls + 1, classes, view, align
        if classes and self.plain:
            raise InputError("this model takes no classes", "invalid_classes")
        pixels = read_pair(_unpacked(before), _unpacked(after))
        height, width = pixels[1].shape[:2]
        first, second = (
            np.asarray(Image.fromarray(side).resize((GRID, GRID), Image.Resampling.BOX)) for side in pixels
        )
        difference = (second.astype(np.float32) - first).mean(axis=2)
        tensors = complete_edit((edit or Edit()).tensors(GRID, (width, height)), GRID**2 + 1)
        if not self.heedless:
            difference *= tensors["patch_mask"][0, 1:].reshape(GRID, GRID)
        score = min(0.99, 0.5 + float(np.abs(difference).max()) / 512)
        maps = np.array([difference < -LEAST, difference > LEAST], np.float32)
        maps *= score / np.maximum(1, maps.sum(axis=(1, 2), keepdims=True))
        for side in np.flatnonzero(tensors["override_weight"]):
            maps[side] = tensors["attention_override"][side, 1:].reshape(GRID, GRID)

        score, changes = float(maps.sum(axis=(1, 2)).max()), []
        pixels = _stretched(pixels[0], (width, height)), pixels[1]
        taken = np.zeros((height, width), bool)
        for side, event in enumerate(("disappeared", "appeared")):
            count, blobs = cv2.connectedComponents((maps[side] > 0).astype(np.uint8), connectivity=4)
            for patches in (blobs == number for number in range(1, count)):
                left, top, columns, rows = cv2.boundingRect(patches.astype(np.uint8))
                box = np.rint(np.array([left, top, left + columns, top + rows]) * ([width, height] * 2) / GRID)
                fields = {"box": box.astype(int).tolist()}
                if not self.plain:
                    forced = tensors["override_weight"][side] > 0
                    mask = _mask(patches, pixels[side], pixels[1 - side], forced) & ~taken
                    if not mask.any():
                        continue
                    taken |= mask
                    fields = _outlined(mask) | _named(pixels[side][mask].mean(axis=0), event, classes, view)
                    if embeddings:
                        fields["embedding"] = _embedding(pixels[side][mask].mean(axis=0), side)
                place = "left" if 2 * left + columns < GRID else "right"
                caption = f"{one(fields.get('object', UNNAMED))} has {event} on the {place}"
                changes.append(
                    Change(caption=caption, score=score, **fields, **{("before_box", "after_box")[side]: fields["box"]})
                )
        return Result(
            id=id,
            changed=bool(changes),
            score=score,
            caption=changes[0].caption if changes else "there is no change",
            confidence=1,
            changes=changes,
            attention={"before": maps[0].tolist(), "after": maps[1].tolist()},
            size=(width, height),
            model={"name": "difference", "version": self.version},
        )


def _unpacked(image):
    packed = isinstance(image, bytes) and unpack_pixels(image)
    return _stretched(*packed) if packed else image


def _stretched(values, size):
    return cv2.resize(values, size, interpolation=cv2.INTER_NEAREST_EXACT)


def _mask(patches, bright, dark, forced):
    """The pixels that differ and are connected to these patches; where the attention was forced, the patches."""
    size = bright.shape[1::-1]
    inside = _stretched(patches.astype(np.uint8), size) > 0
    if forced:
        return inside
    near = _stretched(cv2.dilate(patches.astype(np.uint8), np.ones((3, 3), np.uint8)), size) > 0
    _, parts = cv2.connectedComponents(
        (near & ((bright.astype(np.int16) - dark).mean(axis=2) > LEAST / 2)).astype(np.uint8)
    )
    return np.isin(parts, parts[inside]) & (parts > 0)


def _outlined(mask):
    """Traced along the pixels' edges: at four times the size, a border pixel's centre rounds to the nearest corner."""
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    fine = np.kron(mask[y : y + height, x : x + width], np.ones((4, 4), np.uint8))
    contours, (links,) = cv2.findContours(fine, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings = []
    for contour in contours:
        points = (np.rint((contour[:, 0] + 0.5) / 4) + np.array([x, y])).tolist()
        points = [point for point, previous in zip(points, [points[-1], *points], strict=False) if point != previous]
        rings.append([*points, points[0]])
    outers = np.flatnonzero(links[:, 3] < 0)
    outline = [[rings[outer], *(rings[hole] for hole in np.flatnonzero(links[:, 3] == outer))] for outer in outers]
    return {"box": [x, y, x + width, y + height], "outline": outline, "area": int(mask.sum())}


def _embedding(colour, side):
    """Blocks of one colour are alike."""
    halves = np.zeros((2, 3))
    halves[side] = (colour - 127) / np.linalg.norm(colour - 127)
    return halves.ravel().tolist()


def _named(colour, event, classes, view):
    """By the channels that are lit, so that a dim block is named like a bright one."""
    name = min(COLOURS, key=lambda name: np.abs(colour / max(colour.max(), 1) - np.divide(LEVEL[name], 255)).sum())
    classes, (category, noun), ground = classes or ["cameras"], COLOURS[name][1:], None
    if view == "land":
        (category, noun), ground = ON_LAND.get(name, (category, noun)), "field"
    elif "cameras" not in classes and noun not in classes:
        noun = UNNAMED
    before, after = (ground, noun) if event == "appeared" else (noun, ground)
    return {
        "event": event,
        "category": category,
        "object": noun,
        "object_score": 0.9,
        "before_object": before,
        "after_object": after,
    }


def ground(height, width, seed=0):
    """A colourful, textured, fairly dark scene, on which white stands out."""
    cells = np.random.default_rng(seed).integers(30, 130, (height // 12 + 1, width // 12 + 1, 3), dtype=np.uint8)
    return np.array(Image.fromarray(cells).resize((width, height), Image.Resampling.BICUBIC))


def with_block(pixels, *boxes, level=255):
    pixels = pixels.copy()
    for x0, y0, x1, y1 in boxes:
        pixels[y0:y1, x0:x1] = level
    return pixels
