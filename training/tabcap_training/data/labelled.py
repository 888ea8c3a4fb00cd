"""Reading the labels that users have: class masks, COCO instances, and change-detection folders."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from PIL import Image, ImageOps
from pycocotools import mask as rle
from pydantic import PositiveInt

from tabcap.documents import Strict
from tabcap.errors import SetupError
from tabcap.files import natural_key
from tabcap.images import image_size, read_image
from tabcap_training.data.scene import Thing

OTHERS = "*"
HELD_BACK = 0.15
_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp"}
_SPECK = 12  # pixels


class Folder(Strict):
    """`images/` with `masks/` or `instances.json`, or two dates in `A/` and `B/` with `label/`."""

    path: Path
    classes: dict[str, str] = {}
    """A mask value or COCO category → its noun, with "*" for all others. COCO's own names serve if this is empty."""
    split: Literal["train", "held-back"] | None = None
    """By default the last 15% by name is held back: neighbours in time or space then stay on one side."""
    max_side: PositiveInt | None = None
    """Larger images are shrunk to this, since all are held in memory."""


@dataclass(frozen=True)
class Labelled:
    path: Path
    classes: dict[str, str]
    held_back: bool
    mask_path: Path | None = None
    later_path: Path | None = None  # the second date
    instances: list[tuple[str, object]] = field(default_factory=list)
    labelled_size: tuple[int, int] | None = None
    max_side: int | None = None

    @cached_property
    def pixels(self) -> np.ndarray:
        pixels = read_image(self.path)
        factor = (self.max_side or np.inf) / max(pixels.shape)
        return cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA) if factor < 1 else pixels

    @cached_property
    def later(self) -> np.ndarray:
        assert self.later_path is not None
        return self._fitted(read_image(self.later_path), self.later_path, cv2.INTER_AREA)

    @cached_property
    def mask(self) -> np.ndarray:
        if self.mask_path is None:
            return np.zeros(self.pixels.shape[:2], np.uint8)
        return self._fitted(read_mask(self.mask_path), self.mask_path, cv2.INTER_NEAREST)

    def _fitted(self, values: np.ndarray, origin: object, interpolation: int) -> np.ndarray:
        """At the image's size. Labels survive a resize of the image, but not a crop or a turn."""
        height, width = self.pixels.shape[:2]
        if not math.isclose(values.shape[1] / values.shape[0], width / height, rel_tol=0.02):
            raise SetupError(f"{origin} is {values.shape[1]}×{values.shape[0]}, which is not the shape of {self.path}")
        return cv2.resize(values, (width, height), interpolation=interpolation)

    @cached_property
    def objects(self) -> tuple[np.ndarray, list[str]]:
        """A map of object numbers, from 1, and each object's noun."""
        width, height = self.labelled_size or image_size(self.path)
        numbers, nouns = np.zeros((height, width), np.uint16), []
        for noun, shape in self.instances:
            compressed = isinstance(shape, dict) and isinstance(shape["counts"], str)
            nouns.append(noun)
            runs = shape if compressed else rle.frPyObjects(shape, height, width)
            numbers[np.atleast_3d(rle.decode(runs)).any(axis=2)] = len(nouns)
        numbers = self._fitted(numbers, "the image that instances.json describes", cv2.INTER_NEAREST)
        for value in np.unique(self.mask):
            if value and (name := self.classes.get(str(value), self.classes.get(OTHERS))):
                count, labels, stats, _ = cv2.connectedComponentsWithStats((self.mask == value).astype(np.uint8))
                kept = np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= _SPECK) + 1
                renumber = np.zeros(count, np.uint16)
                renumber[kept] = len(nouns) + 1 + np.arange(len(kept))
                numbers += renumber[labels]
                nouns += [name] * len(kept)
        return numbers, nouns


def read_mask(path: Path) -> np.ndarray:
    """A mask's values as stored: palette indices, 16 bits, or a colour's largest channel. A JPEG holds one class."""
    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image)
            values = (
                np.asarray(upright.convert("RGB")).max(axis=2) if len(image.getbands()) > 1 else np.asarray(upright)
            )
            return (255 * (values > 127) if image.format == "JPEG" else values).astype(np.uint16)
    except OSError as error:
        raise SetupError(f"the mask {path} cannot be read: {error.strerror or error}") from error


def things_in(numbers: np.ndarray, nouns: list[str]) -> dict[int, Thing]:
    return {int(number): Thing(nouns[number - 1], numbers == number) for number in np.unique(numbers) if number}


def read_folder(folder: Folder) -> list[Labelled]:
    if not folder.path.is_dir():
        raise SetupError(f"the folder {folder.path} does not exist")
    inside = {path.name.lower(): path for path in folder.path.iterdir()}
    first, second, labels, images, masks = (
        next((inside[name] for name in names if name in inside), None)
        for names in (
            ("a", "before"),
            ("b", "after"),
            ("label", "labels", "mask", "masks"),
            ("images",),
            ("masks", "labels"),
        )
    )
    records: list[dict]
    if first and second and labels:
        records = [{"path": a, "later_path": b, "mask_path": m} for a, b, m in _partners(first, second, labels)]
    elif images and "instances.json" in inside:
        records = _coco(images, inside["instances.json"], folder.classes)
    elif images and masks:
        records = [{"path": image, "mask_path": mask} for image, mask in _partners(images, masks)]
    else:
        raise SetupError(f"{folder.path} needs images/ with masks/ or instances.json, or A/, B/ and label/")
    if not records:
        raise SetupError(f"{folder.path} holds no images")
    kept = {"train": len(records), "held-back": 0, None: len(records) - max(1, round(HELD_BACK * len(records)))}
    return [
        Labelled(classes=folder.classes, max_side=folder.max_side, held_back=i >= kept[folder.split], **r)
        for i, r in enumerate(records)
    ]


def _partners(*folders: Path) -> list[tuple[Path, ...]]:
    """Files with one name in every folder, whatever their case and extension, in natural order."""
    listings = [
        {p.stem.lower(): p for p in folder.iterdir() if p.suffix.lower() in _SUFFIXES and not p.name.startswith(".")}
        for folder in folders
    ]
    names = sorted(set().union(*listings), key=natural_key)
    for folder, listing in zip(folders, listings, strict=True):
        if missing := [name for name in names if name not in listing]:
            raise SetupError(f"{folder} has no file for {', '.join(missing[:5])} ({len(missing)} in all)")
    return [tuple(listing[name] for listing in listings) for name in names]


def _coco(images: Path, file: Path, classes: dict[str, str]) -> list[dict]:
    try:
        coco = json.loads(file.read_bytes())
        names = {category["id"]: category["name"].lower() for category in coco["categories"]}
        instances = defaultdict(list)
        for annotation in coco["annotations"]:
            name = names[annotation["category_id"]]
            noun = classes.get(name, classes.get(OTHERS)) if classes else name
            if noun and not annotation.get("iscrowd"):
                x, y, width, height = annotation["bbox"]
                corners = [[x, y, x + width, y, x + width, y + height, x, y + height]]
                shape = annotation.get("segmentation") or []
                shape = shape if isinstance(shape, dict) else [polygon for polygon in shape if len(polygon) >= 6]
                instances[annotation["image_id"]].append((noun, shape or corners))
        listed = sorted(coco["images"], key=lambda image: natural_key(image["file_name"]))
        return [
            {
                "path": images / image["file_name"],
                "instances": instances[image["id"]],
                "labelled_size": (image["width"], image["height"]) if "width" in image else None,
            }
            for image in listed
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise SetupError(f"{file} is not a COCO instances file: {error!r}") from error


def of_one_date(folders: list[list[Labelled]]) -> list[Labelled]:
    images = [image for folder in folders for image in folder]
    if dated := next((image for image in images if image.later_path), None):
        raise SetupError(f"{dated.path.parent.parent} holds pairs of dates, which are for `tabcap data changes`")
    return images
