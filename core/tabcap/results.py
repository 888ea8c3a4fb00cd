"""The answer for one pair, as the service returns it and as `results.jsonl` stores it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

Box = tuple[int, int, int, int]
"""x0, y0, x1, y1 in the after image's pixels; the upper edges are exclusive."""

PatchValues = list[list[float]]

Outline = list[list[list[tuple[float, float]]]]
"""GeoJSON MultiPolygon coordinates: polygons, each of an outer ring and its holes, each ring closed."""

Transition = Literal["appeared", "disappeared", "moved", "changed"]

UNNAMED = "an object"
"""The `object` of a change that none of the caller's classes fits; its category is `other`."""


class _Answer(BaseModel):
    # A client keeps the fields that a newer server adds.
    model_config = ConfigDict(extra="allow")


class Change(_Answer):
    """One change. A field that the model cannot give is None, and its `ModelInfo` says which those are."""

    caption: str
    box: Box
    score: float
    before_box: Box | None = None
    """Where the before image's part of the region lies. A move has both parts, and `box` spans them."""
    after_box: Box | None = None
    event: Transition | None = None
    """`changed` when one thing or cover became another and neither leads."""
    category: str | None = None
    object: str | None = None
    """The finest noun that the model is sure of, else the category's own."""
    object_score: float | None = None
    colour: str | None = None
    """A plain colour word for a thing on a camera, when the model is sure of it."""
    before_object: str | None = None
    """What was there; on land, the cover."""
    after_object: str | None = None
    outline: Outline | None = None
    """In the after image's pixels. The outlines of one result do not overlap."""
    area: float | None = None
    """Pixels inside the outline."""
    embedding: list[float] | None = Field(default=None, exclude_if=lambda value: value is None)
    """On request: what it looks like before, then after. Each half has length 1, or 0 on a date that lacks it."""


class Attention(_Answer):
    """Patch values before the gate, rows first. What is missing to 1 is the CLS entry."""

    before: PatchValues
    after: PatchValues


class Alignment(_Answer):
    """How the before image was moved onto the after image."""

    matrix: list[list[float]]
    """3 × 3. It takes (x, y, 1) in the before image's pixels to the after image's, up to a factor."""
    overlap: float
    """The share of the after image that both show. The rest is ignored."""


class ModelRef(_Answer):
    name: str
    version: int


class Notice(_Answer):
    """A warning or an error: a stable code and a sentence."""

    code: str
    message: str


class Result(_Answer):
    format_version: int = 1
    id: str = ""
    changed: bool
    score: float
    caption: str
    confidence: float
    """The geometric mean of the probabilities of the caption's tokens."""
    changes: list[Change]
    """Strongest first; empty when nothing changed."""
    attention: Attention | None = None
    size: tuple[int, int]
    """Width and height of the after image, upright."""
    alignment: Alignment | None = None
    """None if the images were compared as they came."""
    warnings: list[Notice] = []
    model: ModelRef


def centre(box: Box) -> tuple[float, float]:
    return (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
