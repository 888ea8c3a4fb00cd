"""A labelled folder as images with numbered objects: class masks, drawn objects, or two dates and what changed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from pydantic import PositiveInt

from tabcap.documents import Strict
from tabcap.errors import SetupError
from tabcap.files import natural_key
from tabcap.images import (
    Stretch,
    image_orientation,
    image_size,
    is_sideways,
    read_image,
    read_pair,
    series_stretch,
    upright,
)
from tabcap_training.data.labels import READERS
from tabcap_training.data.labels.instances import Instance, name_instances, paint
from tabcap_training.data.labels.listing import files_under, images_in, partners
from tabcap_training.data.labels.masks import FIRST_COLOUR_VALUE, Colour, name_colours, read_mask
from tabcap_training.data.labels.notes import OTHERS, Notes
from tabcap_training.data.scene import Thing

HELD_BACK = 0.15
_SPECK = 12  # pixels


class Folder(Strict):
    """Images with masks or with COCO, YOLO or VOC labels, or two dates in `A/` and `B/` with `label/`."""

    path: Path
    classes: dict[str, str] = {}
    """A mask value, a colour or a class → its noun, with "*" for all others. The labels' own names serve if empty."""
    split: Literal["train", "held-back"] | None = None
    """By default the last 15% by name is held back: neighbours in time or space then stay on one side."""
    plain: bool = False
    """The folder holds nothing but tiles of one land cover, which is the class of "*", or unchanged pairs."""
    max_side: PositiveInt | None = None
    """Larger images are shrunk to this, since all are held in memory."""


@dataclass(frozen=True)
class Labelled:
    path: Path
    classes: dict[str, str]
    held_back: bool
    mask_path: Path | None = None
    later_path: Path | None = None  # the second date
    instances: list[tuple[str, Instance]] = field(default_factory=list)
    labelled_size: tuple[int, int] | None = None
    max_side: int | None = None
    colours: dict[Colour, int] = field(default_factory=dict)  # the mask's colours that have a value of their own
    stretch: Callable[[], Stretch | None] = field(default=lambda: None)  # the folder's, for deep images of one date
    notes: Notes = field(default_factory=Notes)

    @property
    def pixels(self) -> np.ndarray:
        return self._dates[0]

    @property
    def later(self) -> np.ndarray:
        assert self.later_path is not None
        return self._dates[1]

    @cached_property
    def _dates(self) -> list[np.ndarray]:
        if self.later_path is None:
            return [self._shrunk(read_image(self.path, stretch=self.stretch()))]
        first, second = read_pair(self.path, self.later_path)
        first = self._shrunk(first)
        return [first, self._fitted(second, first, self.later_path, cv2.INTER_AREA)]

    @cached_property
    def mask(self) -> np.ndarray:
        if self.mask_path is None:
            return np.zeros(self.pixels.shape[:2], np.uint8)
        return self._laid_on(read_mask(self.mask_path, self.colours), self.mask_path)

    @cached_property
    def covers(self) -> list[np.ndarray]:
        """The land cover of each date, from `cover_a/` and `cover_b/` beside the labels; 0 without them."""
        if self.mask_path is None:
            return [self.mask, self.mask]
        paths = (self.mask_path.parent.with_name(f"cover_{side}") / self.mask_path.name for side in "ab")
        return [self._laid_on(read_mask(path), path) if path.exists() else 0 * self.mask for path in paths]

    @cached_property
    def objects(self) -> tuple[np.ndarray, list[str]]:
        """A map of object numbers, from 1, and each object's noun."""
        numbers, nouns = np.zeros(self.pixels.shape[:2], np.uint16), [noun for noun, _ in self.instances]
        if self.instances:
            size = self.labelled_size or image_size(self.path)
            drawn = paint([instance for _, instance in self.instances], size, self.path, self.notes)
            numbers = self._laid_on(drawn, "the image that the labels describe", bool(self.labelled_size))
        for value in np.unique(self.mask[self.mask > 0]):
            if not (name := self.classes.get(str(value), self.classes.get(OTHERS))):
                self.notes.add(
                    f"left out the value {value}, to which --class gives no noun, in {{}}", "mask", self._name
                )
                continue
            if value < FIRST_COLOUR_VALUE or not self.colours:
                self.notes.teach(f"value {value}", name)
            count, labels, stats, _ = cv2.connectedComponentsWithStats((self.mask == value).astype(np.uint8))
            large = stats[1:, cv2.CC_STAT_AREA] >= _SPECK
            for x, y, *_ in stats[1:][~large]:
                self.notes.add(f"left out {{}} of under {_SPECK} pixels", "speck", f"{self._name} at ({x}, {y})")
            kept = np.flatnonzero(large) + 1
            renumber = np.zeros(count, np.uint16)
            renumber[kept] = len(nouns) + 1 + np.arange(len(kept))
            numbers += renumber[labels]
            nouns += [name] * len(kept)
        return numbers, nouns

    @property
    def _name(self) -> str:
        return (self.mask_path or self.path).name

    def _shrunk(self, pixels: np.ndarray) -> np.ndarray:
        factor = (self.max_side or np.inf) / max(pixels.shape)
        return cv2.resize(pixels, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA) if factor < 1 else pixels

    def _laid_on(self, labels: np.ndarray, origin: object, has_own_size: bool = True) -> np.ndarray:
        """Some programs show a photograph upright and some as it is stored. Only a quarter turn tells which it was."""
        if (orientation := image_orientation(self.path)) != 1:
            as_stored = _same_shape(labels.T, self.pixels)
            if not is_sideways(orientation) or not has_own_size or (as_stored and _same_shape(labels, self.pixels)):
                self.notes.add(
                    "turned {} upright by the EXIF orientation, but not the labels, which could follow either; if they "
                    "miss on the contact sheet, remove that tag",
                    "image",
                    self.path.name,
                )
            elif as_stored:
                self.notes.add("turned the labels of {} by the EXIF orientation too", "image", self.path.name)
                labels = upright(labels, orientation)
        return self._fitted(labels, self.pixels, origin, cv2.INTER_NEAREST)

    def _fitted(self, values: np.ndarray, pixels: np.ndarray, origin: object, interpolation: int) -> np.ndarray:
        """At the image's size. Labels survive a resize of the image, but not a crop."""
        if not _same_shape(values, pixels):
            raise SetupError(f"{origin} is {values.shape[1]}×{values.shape[0]}, which is not the shape of {self.path}")
        return cv2.resize(values, pixels.shape[1::-1], interpolation=interpolation)


def _same_shape(first: np.ndarray, second: np.ndarray) -> bool:
    return math.isclose(first.shape[1] / first.shape[0], second.shape[1] / second.shape[0], rel_tol=0.02)


def things_in(numbers: np.ndarray, nouns: list[str]) -> dict[int, Thing]:
    return {int(number): Thing(nouns[number - 1], numbers == number) for number in np.unique(numbers) if number}


def read_folder(folder: Folder, notes: Notes | None = None) -> list[Labelled]:
    """`notes` is told of every label that is left out or merged, now or when an image's `objects` are first read."""
    if not folder.path.is_dir():
        raise SetupError(f"the folder {folder.path} does not exist")
    notes = notes or Notes()
    inside = {path.name.lower(): path for path in folder.path.iterdir()}
    first, second, labels, images, masks = (
        next((inside[name] for name in names if name in inside and inside[name].is_dir()), None)
        for names in (
            ("a", "before"),
            ("b", "after"),
            ("label", "labels", "mask", "masks"),
            ("images", "jpegimages"),
            ("masks", "labels", "segmentationclass"),
        )
    )
    records: list[dict]
    if first and second and labels:
        records = [{"path": a, "later_path": b, "mask_path": m} for a, b, m in partners(first, second, labels)]
    elif first and second and folder.plain:
        records = [{"path": a, "later_path": b} for a, b in partners(first, second)]
    elif images and masks and images_in(masks) and "instances.json" not in inside:
        records = _masked(images, masks, notes)
        if "annotations" in inside:
            notes.add("read the masks, and left out {} of other labels", "folder", inside["annotations"].name)
    elif folder.plain:
        records = [{"path": image} for (image,) in partners(folder.path)]
    else:
        records = _drawn(folder, notes)
    if not records:
        raise SetupError(f"{folder.path} holds no images")
    mask_paths = [record["mask_path"] for record in records if "mask_path" in record]
    colours, classes = name_colours(mask_paths, folder.classes, inside.get("labelmap.txt"), notes)
    stretch = cache(partial(series_stretch, [record["path"] for record in records]))
    shared = partial(Labelled, classes=classes, max_side=folder.max_side, colours=colours, stretch=stretch, notes=notes)
    kept = {"train": len(records), "held-back": 0, None: len(records) - max(1, round(HELD_BACK * len(records)))}
    return [shared(held_back=index >= kept[folder.split], **record) for index, record in enumerate(records)]


def _masked(images: Path, masks: Path, notes: Notes) -> list[dict]:
    if masks.name.lower() != "segmentationclass":
        return [{"path": image, "mask_path": mask} for image, mask in partners(images, masks)]
    pictures, labels = images_in(images), images_in(masks)  # VOC has masks for only some of its images
    for stem in sorted(pictures.keys() ^ labels.keys()):
        kind, lacking, path = (
            ("image", "a mask", pictures[stem]) if stem in pictures else ("mask", "an image", labels[stem])
        )
        notes.add(f"left out {{}} without {lacking}", kind, path.name)
    stems = sorted(pictures.keys() & labels.keys(), key=natural_key)
    return [{"path": pictures[stem], "mask_path": labels[stem]} for stem in stems]


def _drawn(folder: Folder, notes: Notes) -> list[dict]:
    files = files_under(folder.path)
    for read in READERS.values():
        if drawings := read(folder.path, files, notes):
            named = name_instances(drawings, folder.classes, folder.path, notes)
            return [
                {"path": drawing.path, "instances": instances, "labelled_size": drawing.size}
                for drawing, instances in zip(drawings, named, strict=True)
            ]
    raise SetupError(
        f"{folder.path} needs A/, B/ and label/, or images/ with masks/, or images with labels in one of these "
        f"formats: {', '.join(READERS)}. From CVAT, Label Studio or VIA, export as COCO"
    )


def of_one_date(folders: list[list[Labelled]]) -> list[Labelled]:
    images = [image for folder in folders for image in folder]
    if dated := next((image for image in images if image.later_path), None):
        raise SetupError(f"{dated.path.parent.parent} holds pairs of dates, which are for `tabcap data changes`")
    return images
