"""The parts of a spec that several families have."""

from pydantic import Field, PositiveInt

from tabcap.documents import Strict


class LanguageSpec(Strict):
    width: PositiveInt = 512
    heads: PositiveInt = 8
    hidden: PositiveInt = 2048
    layers: PositiveInt = 3
    vocabulary: PositiveInt = 49408
    positions: PositiveInt = 77
    dropout: float = 0.1


class Backbone(Strict):
    """Frozen weights that a checkpoint names instead of storing."""

    source: str = "facebook/dinov2-small"  # a hub id or a folder
    sha256: str | None = None  # of model.safetensors; filled in when training starts
    blocks: PositiveInt = 9


class Regions(Strict):
    """How the attention splits into changes, for checkpoints trained to describe one region at a time."""

    limit: int = Field(default=16, ge=1, le=255)
    odds: float = 0.25  # a patch belongs to a region if it has this share of the attention of CLS …
    floor: float = 0.002  # … and of its map's peak
    same_object: float = 0.6  # the cosine of appearance from which two parts are one object that moved
