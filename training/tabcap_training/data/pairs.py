"""The one training-set format: a folder with `dataset.json` and `pairs.jsonl`. docs/training.md describes it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pycocotools import mask as rle
from pydantic import StringConstraints, ValidationError, field_validator

from tabcap.documents import Document, Strict
from tabcap.errors import SetupError, explain
from tabcap.files import file_hash, replacing
from tabcap.results import Box

HEADER, PAIRS = "dataset.json", "pairs.jsonl"
Split = Literal["train", "val", "test"]
Words = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]  # as captions are


class Part(Strict):
    """Where a changed object is in one image, in the pixels of the pair's `size`."""

    box: Box
    mask: str | None = None  # COCO's compressed run lengths

    @field_validator("box")
    @classmethod
    def _is_two_corners(cls, box: Box) -> Box:
        if box[0] > box[2] or box[1] > box[3]:
            raise ValueError("a box is two corners, x0, y0, x1, y1, not a corner and a size")
        return box

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> Self:
        encoded = rle.encode(np.asfortranarray(mask, np.uint8))
        x, y, width, height = (int(value) for value in rle.toBbox(encoded))
        return cls(box=(x, y, x + width, y + height), mask=encoded["counts"].decode())

    def pixels(self, size: tuple[int, int]) -> np.ndarray:
        """The mask, or else the box, as 0 and 1 in an image of this width and height."""
        width, height = size
        if self.mask is not None:
            return rle.decode({"size": [height, width], "counts": self.mask.encode()})
        mask = np.zeros((height, width), np.uint8)
        x0, y0, x1, y1 = (max(0, edge) for edge in self.box)
        mask[y0:y1, x0:x1] = 1
        return mask


class LabelledChange(Strict):
    event: Words  # appeared, disappeared, moved, or a data set's own, such as replaced
    object: Words = ""
    before: Part | None = None
    after: Part | None = None
    before_object: Words = ""  # on land, the covers of the two dates, where they are known
    after_object: Words = ""


class Pair(Strict):
    id: str
    before: str  # absolute, or relative to the set's folder
    after: str
    split: Split
    size: tuple[int, int]  # width and height that boxes and masks refer to
    scene: str = ""
    domain: str = ""
    changes: tuple[LabelledChange, ...] = ()  # empty when nothing changed
    captions: tuple[str, ...] = ()  # references, each for the whole pair; if empty they are worded from `changes`

    @property
    def changed(self) -> bool:
        return bool(self.changes)


class Header(Document):
    name: str
    pairs: int
    made_by: str = ""
    made_from: dict[str, str] = {}
    """Each labelled folder, with a hash of its files."""


def write_pairs(folder: Path, pairs: Iterable[Pair], name: str, made_by: str = "") -> int:
    """Write a set and return its size. The header comes last, so a set that has one is complete."""
    folder.mkdir(parents=True, exist_ok=True)
    count = 0
    with replacing(folder / PAIRS) as draft, draft.open("w", encoding="utf-8") as file:
        for pair in pairs:
            file.write(pair.model_dump_json(exclude_defaults=True) + "\n")
            count += 1
    Header(name=name, pairs=count, made_by=made_by).write(folder / HEADER)
    return count


def read_header(folder: Path) -> Header:
    if not (folder / HEADER).is_file() or not (folder / PAIRS).is_file():
        raise SetupError(f"{folder} is not a training set: it needs {HEADER} and {PAIRS}, which `tabcap data` writes")
    return Header.read(folder / HEADER)


def set_hash(folder: Path) -> str:
    read_header(folder)
    return file_hash(folder / PAIRS)


def read_pairs(folder: Path, split: Split | None = None) -> list[Pair]:
    """The pairs of one split, or all, with their image paths made absolute."""
    read_header(folder)
    root, pairs = folder.resolve(), []
    for number, line in enumerate((folder / PAIRS).read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        if not line.strip():
            continue
        try:
            pair = Pair.model_validate_json(line)
        except ValidationError as error:
            raise SetupError(f"{folder / PAIRS}, line {number}: {explain(error)}") from error
        if split in (None, pair.split):
            paths = {side: os.fspath(root / getattr(pair, side)) for side in ("before", "after")}
            pairs.append(pair.model_copy(update=paths))
    return pairs
