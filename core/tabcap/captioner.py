"""The one interface that reports and evaluation know. The gRPC client and the in-process pipeline implement it."""

from typing import Protocol, Unpack

from pydantic import BaseModel

from tabcap.categories import DRIVING, LIVING
from tabcap.images import ImageSource
from tabcap.request import RequestOptions
from tabcap.results import Result


class ModelInfo(BaseModel, frozen=True):
    name: str
    version: int
    fingerprint: str
    """Identifies the weights and the precision, across repositories."""
    size: int
    """Images are resized to this many pixels a side."""
    grid: int
    threshold: float
    editable: bool = True
    regions: bool = False
    """It gives a change for each region, with its `event`."""
    categories: tuple[str, ...] = ()
    """What a change's `category` can be; empty if it gives none."""
    names: bool = False
    """It takes `classes`, and names changes with nouns that it was not trained on."""
    outlines: bool = False
    views: bool = False
    """It takes `view`."""
    embeds: bool = False
    """It gives each change an `embedding` on request."""
    follows: bool = False
    """It takes `followed`."""
    aligns: bool = False
    """It brings a pair into line, unless `align` is off."""
    living: tuple[str, ...] = LIVING
    driving: tuple[str, ...] = DRIVING
    """The categories that live, and those that drive. On a camera any other is left and removed."""
    ground_resolution: tuple[float, float] | None = None
    """The range of metres per pixel, at `size`, of the overhead imagery that it was trained on."""
    terms: str | None = None
    """The weights' terms of use, in a sentence."""
    derived_from: str | None = None
    """The checkpoint that the weights started from."""

    @property
    def detail_size(self) -> int:
        """The most pixels a side that it can use. A model that names changes looks closer at them than `size`."""
        return 2 * self.size if self.names else self.size


class Captioner(Protocol):
    """Safe to call from several threads; concurrent calls are batched."""

    def info(self) -> ModelInfo: ...

    def caption(
        self, before: ImageSource, after: ImageSource, *, id: str = "", **options: Unpack[RequestOptions]
    ) -> Result:
        """Describe one pair, or raise a `TabcapError`."""
        ...
