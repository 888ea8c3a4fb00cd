"""Attention edits, and the tensors that carry them to the bottleneck."""

import math
from typing import Self

import numpy as np
from pydantic import Field, field_validator

from tabcap.documents import Document, Strict
from tabcap.errors import InputError
from tabcap.results import PatchValues

Rectangle = tuple[float, float, float, float]
SUM_TOLERANCE = 1e-3  # a map that came back from the service, rounded, must be accepted as an override


class MadeFor(Strict):
    """The pair on which an edit was drawn."""

    names: tuple[str, str]
    pixels: str
    """A hash of both images."""


class Edit(Document):
    """Masks (`focus`, `ignore`, `visible`) narrow the model's choice; overrides (`before`, `after`, `zero`) force it.

    Boxes are in the after image's pixels and apply to both images. Grids hold one value per patch, rows first.
    A patch that a mask hides is taken out of an override too.
    """

    focus: tuple[Rectangle, ...] = ()
    ignore: tuple[Rectangle, ...] = ()
    visible: list[list[bool]] | None = None
    before: PatchValues | None = None
    after: PatchValues | None = None
    zero: bool = False
    made_for: MadeFor | None = Field(default=None, exclude_if=lambda value: value is None)

    @field_validator("focus", "ignore")
    @classmethod
    def _have_area(cls, boxes: tuple[Rectangle, ...]) -> tuple[Rectangle, ...]:
        if any(x0 >= x1 or y0 >= y1 for x0, y0, x1, y1 in boxes):
            raise ValueError("a box is x0,y0,x1,y1 with x0 < x1 and y0 < y1")
        return boxes

    def with_boxes(self, focus: list[Rectangle], ignore: list[Rectangle]) -> Self:
        return self.model_copy(update={"focus": (*self.focus, *focus), "ignore": (*self.ignore, *ignore)})

    def tensors(self, grid: int, size: tuple[int, int]) -> dict[str, np.ndarray]:
        """The ensemble's optional inputs for one row, given the after image's width and height."""
        tensors = {}
        if self.focus or self.ignore or self.visible is not None:
            visible = (
                np.ones((grid, grid), bool) if self.visible is None else _square(self.visible, grid, "visible") > 0
            )
            if self.focus:
                visible &= np.any([touched_patches(box, grid, size) for box in self.focus], axis=0)
            for box in self.ignore:
                visible &= ~touched_patches(box, grid, size)
            tensors["patch_mask"] = np.tile(np.append(1, visible), (2, 1)).astype(np.float32)
        maps = [[[0.0] * grid] * grid] * 2 if self.zero else [self.before, self.after]
        if any(values is not None for values in maps):
            override = np.zeros((2, grid * grid + 1), np.float32)
            for side, values in enumerate(maps):
                if values is not None:
                    override[side, 1:] = _square(values, grid, ("before", "after")[side]).ravel()
            override[:, 0] = np.maximum(0, 1 - override.sum(axis=1))
            if "patch_mask" in tensors and override.sum(axis=1).max() <= 1 + SUM_TOLERANCE:
                override = _masked(override, tensors["patch_mask"])
            tensors["attention_override"] = override
            tensors["override_weight"] = np.array([values is not None for values in maps], np.float32)
        return tensors


def parse_box(text: str) -> Rectangle:
    """Read `x0,y0,x1,y1` as it is typed on a command line or in a manifest."""
    try:
        x0, y0, x1, y1 = (float(part) for part in text.strip(" ()[]").replace(",", " ").split())
    except ValueError:
        raise InputError(f'box "{text}" is not four numbers x0,y0,x1,y1', "invalid_box") from None
    if not (x0 < x1 and y0 < y1 and math.isfinite(x0 + y0 + x1 + y1)):
        raise InputError(f'box "{text}" must be two corners x0,y0,x1,y1 with x0 < x1 and y0 < y1', "invalid_box")
    return x0, y0, x1, y1


def touched_patches(box: Rectangle, grid: int, size: tuple[int, int]) -> np.ndarray:
    """The patches that a box overlaps, as a grid of booleans."""
    x0, y0, x1, y1 = box
    width, height = size
    if x0 >= width or y0 >= height or x1 <= 0 or y1 <= 0:
        raise InputError(f"box {x0:g},{y0:g},{x1:g},{y1:g} lies outside the {width}×{height} image", "invalid_box")
    # Result boxes are patch edges rounded to pixels; without this slack they would touch their neighbours too.
    slack_x, slack_y = min(0.5, (x1 - x0) / 4), min(0.5, (y1 - y0) / 4)
    xs, ys = np.linspace(0, width, grid + 1), np.linspace(0, height, grid + 1)
    columns = (xs[1:] > x0 + slack_x) & (xs[:-1] < x1 - slack_x)
    rows = (ys[1:] > y0 + slack_y) & (ys[:-1] < y1 - slack_y)
    return np.outer(rows, columns)


def complete_edit(given: dict[str, np.ndarray], tokens: int) -> dict[str, np.ndarray]:
    """Check one row's optional inputs and fill in the absent ones, so that every row has the same tensors."""
    has_override = "attention_override" in given
    defaults = {
        "attention_override": np.zeros((2, tokens), np.float32),
        "override_weight": np.full(2, has_override, np.float32),
        "patch_mask": np.ones((2, tokens), np.float32),
    }
    edit = {name: np.asarray(given.get(name, default), np.float32) for name, default in defaults.items()}
    for name, values in edit.items():
        code = "invalid_patch_mask" if name == "patch_mask" else "invalid_override"
        if values.shape != defaults[name].shape:
            raise InputError(
                f"{name} has shape {list(values.shape)}; this model needs {list(defaults[name].shape)}", code
            )
        if not np.isfinite(values).all():
            raise InputError(f"{name} holds a value that is not finite", code)
        if (values < 0).any():
            raise InputError(f"{name} holds a negative value", code)
        if name != "attention_override" and (values > 1).any():
            raise InputError(f"{name} holds a value above 1", code)
    total = edit["attention_override"].sum(axis=1, dtype=np.float64).max()
    if total > 1 + SUM_TOLERANCE:
        raise InputError(f"attention_override has a map that sums to {total:.4g}; the most is 1", "invalid_override")
    if not has_override and edit["override_weight"].any():
        raise InputError("override_weight is above 0, but there is no attention_override", "invalid_override")
    return edit


def _masked(maps: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """As a mask does to the model's own softmax: hidden patches get nothing, and the rest share what they had."""
    kept = maps * mask
    kept[kept[:, 1:].sum(axis=1) == 0, 0] = 1
    return kept / kept.sum(axis=1, keepdims=True)


def _square(values: PatchValues | list[list[bool]], grid: int, name: str) -> np.ndarray:
    if len(values) != grid or any(len(row) != grid for row in values):
        raise InputError(f'the edit\'s "{name}" is not {grid}×{grid}, the grid of this model', "invalid_override")
    return np.array(values, np.float32)
