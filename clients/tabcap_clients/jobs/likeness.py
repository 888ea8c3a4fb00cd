"""How alike two findings are: by their look, their size, their spectrum and, on a camera, their place."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from tabcap import Change
from tabcap.categories import LIVING, Viewpoint
from tabcap.results import Box, centre
from tabcap_clients.jobs import boxes
from tabcap_clients.jobs.findings import Finding

SWATCH = 32  # pixels a side at which a change's colour is measured
DARKEST = 8  # grey levels that are added before a logarithm, so that noise in the dark counts for little


class Scales(NamedTuple):
    """For each trait, the difference that by itself makes a distance of 1. Below that, two are very like."""

    look: float = np.inf
    """1 minus the cosine of the embeddings."""
    size: float = np.inf
    """The logarithm of the ratio of the areas."""
    spectrum: float = np.inf
    """The root mean square over the bands and dates, in logarithms."""
    place: float = np.inf
    """Between the centres, in lengths of the larger box."""
    score: float = np.inf


SPECTRAL_LAND = Scales(size=0.9, spectrum=0.06, score=0.045)
PICTURED_LAND = Scales(look=0.1, size=1.5, spectrum=0.2)
THINGS = Scales(look=0.28, size=2.5, spectrum=0.35, place=2)
COLOURLESS_THINGS = THINGS._replace(look=0.18)
LIVING_THINGS = Scales(look=0.12, size=0.7, spectrum=0.2, place=0.3)
"""People look alike, and missing one costs most. Only the same figure on the same spot counts, such as a poster."""


class Kind(NamedTuple):
    """Findings are compared only within their kind."""

    view: Viewpoint
    living: str | None
    embedding_length: int
    spectrum_length: int

    @property
    def is_spectral(self) -> bool:
        """The spectrum found it, and the model never saw it."""
        return not self.embedding_length and self.spectrum_length > 2 * 3

    @property
    def scales(self) -> Scales:
        if self.view == "land":
            return SPECTRAL_LAND if self.is_spectral else PICTURED_LAND
        if self.living:
            return LIVING_THINGS
        return THINGS if self.spectrum_length else COLOURLESS_THINGS


@dataclass(frozen=True)
class Traits:
    kind: Kind
    point: np.ndarray
    """Its traits but the place, each divided by its scale."""
    place: tuple[float, float, float]
    """Its centre and its longer side."""
    called: tuple[str | None, str | None]
    """Its category, and on land its event."""


def traits_of(finding: Finding, view: Viewpoint) -> Traits | None:
    """None if too little is known of it to compare it."""
    change = finding.change
    if change is None:
        return None
    embedding, spectrum = np.array(change.embedding or ()), np.array(finding.spectrum or ())
    kind = Kind(view, change.category if change.category in LIVING else None, len(embedding), len(spectrum))
    if not np.isfinite(spectrum).all() or not (embedding.any() or kind.is_spectral):
        return None
    if view == "cameras" and embedding.any():
        # A thing that goes is the thing that came, so the dates count by which of them shows it.
        embedding = embedding.reshape(2, -1).sum(axis=0)
        spectrum = np.roll(spectrum, len(spectrum) // 2) if change.event == "disappeared" else spectrum
    scales = kind.scales
    look = embedding / max(np.linalg.norm(embedding), 1e-9) / np.sqrt(2 * scales.look)
    size = np.log(max(change.area or boxes.area(change.box), 1)) / scales.size
    spectrum = spectrum / scales.spectrum / np.sqrt(max(len(spectrum), 1))
    point = np.concatenate([look, spectrum, [size, change.score / scales.score]])
    place = *centre(change.box), boxes.longer_side(change.box)
    return Traits(kind, point, place, (change.category, change.event if view == "land" else None))


class Group:
    """Findings of one kind, as arrays."""

    def __init__(self, members: Sequence[Traits]) -> None:
        self.kind, self.called = members[0].kind, [member.called for member in members]
        self._points = np.array([member.point for member in members])
        self._lengths = (self._points**2).sum(axis=1)
        self._places = np.array([member.place for member in members], np.float32)

    def distances(self, others: "Group", anywhere: bool = False) -> np.ndarray:
        """Squared, with a row for each of these and a column for each of the others."""
        distances = self._lengths[:, None] + others._lengths - 2 * self._points @ others._points.T
        if self.kind.view == "cameras" and not anywhere:
            (x, y, side), (other_x, other_y, other_side) = self._places.T[..., None], others._places.T
            reach = self.kind.scales.place * np.maximum(side, other_side)
            distances += ((x - other_x) ** 2 + (y - other_y) ** 2) / reach**2
        return distances


def colours(
    before: np.ndarray | Image.Image, after: np.ndarray | Image.Image, change: Change, window: Box | None = None
) -> list[float]:
    """A change's `spectrum` from two colour pictures, which show `window` or else have the change's own pixels."""
    inside = np.asarray(mask_of(change, change.box, (SWATCH, SWATCH)))
    spectrum = []
    for pixels in (before, after):
        picture = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else pixels
        left, top, right, bottom = window or (0, 0, *picture.size)
        zoom = np.array([picture.width / (right - left), picture.height / (bottom - top)] * 2)
        box = (np.array(change.box) - (left, top, left, top)) * zoom
        swatch = picture.transform((SWATCH, SWATCH), Image.Transform.EXTENT, tuple(box)).convert("RGB")
        values = np.log(np.asarray(swatch, np.float64) + DARKEST)
        spectrum += (values[inside] if inside.any() else values.reshape(-1, 3)).mean(axis=0).round(3).tolist()
    return spectrum


def mask_of(change: Change, window: Box, size: tuple[int, int]) -> np.ndarray:
    """Which pixels it covers in a picture of this width and height that shows `window`."""
    x0, y0, x1, y1 = change.box
    fine = 2 * size[0], 2 * size[1]  # Pillow also fills the pixels that an edge only touches
    zoom = np.divide(fine, (max(window[2] - window[0], 1), max(window[3] - window[1], 1)))
    mask = Image.new("1", fine)
    for polygon in change.outline or [[[(x0, y0), (x1, y0), (x1, y1), (x0, y1)]]]:
        for index, ring in enumerate(polygon):
            corners = (np.array(ring) - window[:2]) * zoom
            ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), fill=index == 0)
    return np.array(mask.resize(size, Image.Resampling.NEAREST))
