"""Objects that were drawn one by one, in whichever format, and the map that they make."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pycocotools import mask as rle
from pydantic import Field

from tabcap.errors import SetupError
from tabcap.images import MAX_SIDE
from tabcap_training.data.labels.notes import OTHERS, Notes, counted

# pycocotools walks along every edge, also far outside the image.
Coordinate = Annotated[float, Field(ge=-MAX_SIDE, le=2 * MAX_SIDE)]
Polygons = list[list[float]]


@dataclass(frozen=True)
class Instance:
    origin: str
    """Where a user finds it, such as "annotation 3"."""
    labels: tuple[str, ...]
    """What --class may call it, its name first."""
    shape: Polygons | dict[str, Any]
    """Each polygon is x, y, x, y, …; a dict holds COCO's run lengths."""
    in_fractions: bool = False
    nameless: str = ""
    """Why its file gives it no name, as the end of a sentence about it."""


@dataclass(frozen=True)
class Drawing:
    path: Path
    instances: list[Instance]
    size: tuple[int, int] | None = None
    """Of the image as it was labelled, if the labels say."""


def corners(x: float, y: float, width: float, height: float, degrees: float = 0) -> Polygons:
    """A box, turned clockwise about its centre."""
    points = [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]
    if degrees:
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        centre = np.mean(points, axis=0)
        points = ((np.array(points) - centre) @ np.array([[cos, sin], [-sin, cos]]) + centre).tolist()
    return [[value for point in points for value in point]]


def name_instances(
    drawings: list[Drawing], classes: dict[str, str], folder: Path, notes: Notes
) -> list[list[tuple[str, Instance]]]:
    """Each drawing's instances that are taught, with their nouns."""
    nameless = [instance for drawing in drawings for instance in drawing.instances if instance.nameless]
    if nameless and not classes:
        raise SetupError(
            f"{folder}: {nameless[0].origin} {nameless[0].nameless} ({counted(len(nameless), 'label')} without a name "
            "in all); name them there, or say with --class what to teach"
        )

    def noun_of(instance: Instance) -> str:
        label = instance.labels[0]
        noun = next((classes[key] for key in (*instance.labels, OTHERS) if key in classes), "") if classes else label
        if noun:
            notes.teach(label or "no category", noun)
        elif instance.nameless:
            notes.add("left out {} without a name", "label", f"{instance.origin} {instance.nameless}")
        else:
            notes.passed_over[label] += 1
        return noun

    return [[(noun, one) for one in drawing.instances if (noun := noun_of(one))] for drawing in drawings]


def paint(instances: list[Instance], size: tuple[int, int], image: Path, notes: Notes) -> np.ndarray:
    """A map of their numbers, from 1. A later one covers an earlier one."""
    width, height = size
    numbers = np.zeros((height, width), np.uint16)
    for number, instance in enumerate(instances, 1):
        shape = instance.shape
        if isinstance(shape, dict) and shape["size"] != [height, width]:
            raise SetupError(
                f"{instance.origin}: segmentation.size is {shape['size']}, but {image} has a height and width of "
                f"{[height, width]}"
            )
        if instance.in_fractions:
            shape = [(np.reshape(polygon, (-1, 2)) * size).ravel().tolist() for polygon in shape]
        try:
            compressed = isinstance(shape, dict) and isinstance(shape["counts"], str)
            runs = shape if compressed else rle.frPyObjects(shape, height, width)
            numbers[np.atleast_3d(rle.decode(runs)).any(axis=2)] = number
        except ValueError as error:
            raise SetupError(f"{instance.origin}, on {image}: segmentation cannot be drawn: {error}") from error
    for index in np.flatnonzero(np.bincount(numbers.ravel(), minlength=len(instances) + 1)[1:] == 0):
        notes.add("left out {} with no area, outside the image or under later labels", "label", instances[index].origin)
    return numbers
