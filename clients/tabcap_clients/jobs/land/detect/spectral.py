"""Finding and naming the changes in one tile by the spectrum."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from tabcap import Captioner, Change, Edit, ModelInfo
from tabcap.categories import COVERS
from tabcap.results import UNNAMED, Attention
from tabcap.wording import label
from tabcap_clients.jobs.land.detect.covers import NEEDED, Evidence, Naming, name_change
from tabcap_clients.jobs.land.detect.masks import MARGIN, SpectralMasks
from tabcap_clients.jobs.land.detect.model import ModelDetector, TilePair, evenly
from tabcap_clients.jobs.land.grid import clip, shape_of, slices, widened
from tabcap_clients.jobs.land.prepare.stack import Stack
from tabcap_clients.jobs.land.shapes import trace, with_geometry
from tabcap_clients.jobs.land.tiles import TileChange, TileRow, clouded_side

FEWEST_PIXELS = 4  # of a change
AT_ONCE = 3  # tiles; each holds about 70 MB of features, whatever --concurrency says
MOST_KINDS = 6  # that the model names in one tile
SAME_KIND = 0.8  # the distance between two changes' spectra, in standard deviations of the scene
MODEL_NAMES = {"event", "category", "object", "object_score", "before_object", "after_object"}


@dataclass
class _Patch:
    change: TileChange
    number: int
    """Its label among the tile's pixels."""
    spectrum: np.ndarray
    evidence: Evidence


class SpectralDetector(ModelDetector):
    """The model is asked only for names that the bands cannot give."""

    def __init__(self, stack: Stack, model: ModelInfo, threshold: float | None) -> None:
        super().__init__(stack, model, threshold)
        self._masks = [SpectralMasks.fit(stack, interval) for interval in stack.intervals]
        self._turns = threading.Semaphore(AT_ONCE)

    def _detect(self, row: TileRow, captioner: Captioner, pair: TilePair) -> TileRow:
        masks = self._masks[row.interval]
        if masks is None:
            return row.model_copy(update={"status": "no_data", "changed": None, "no_data": 1 - (row.cloud or 0)})
        labels = np.zeros(shape_of(row.window), np.int32)
        with self._turns:
            patches = list(self._patches(row, masks, labels))
        if not patches:
            return row.model_copy(update={"status": "unchanged", "score": 0.0})

        is_named = masks.reflectance.has(*NEEDED)
        for patch in patches:
            naming = Naming()
            if is_named:
                area_m2 = (patch.change.area or 0) * self._stack.selection.metres**2
                naming = name_change(*masks.reflectance.ground(patch.spectrum), patch.evidence, area_m2)
            patch.change = naming.given_to(patch.change)
        if self._model.editable and (self.has_classes or not is_named):
            kinds = _kinds(np.array([patch.spectrum for patch in patches]) / masks.spreads, patches)
            names = {kind: self._ask(labels == patches[kind].number, captioner, pair) for kind in sorted(set(kinds))}
            for patch, kind in zip(patches, kinds, strict=True):
                patch.change = _renamed(patch.change, names[kind], nouns_only=is_named)

        changes = [patch.change.model_copy(update={"label": label(patch.change)}) for patch in patches]
        shown = self._shares(labels > 0)
        maps = np.round(shown / shown.sum(), 5).tolist()
        fields = {"score": max(change.score for change in changes), "attention": Attention(before=maps, after=maps)}
        return row.model_copy(update=fields | {"status": "changed", "changed": True, "changes": changes})

    def _patches(self, row: TileRow, masks: SpectralMasks, labels: np.ndarray) -> Iterator[_Patch]:
        """It numbers their pixels in `labels`."""
        # With a margin, so that two tiles give a pixel that they share the same score.
        wider = clip(widened(row.window, MARGIN), self._stack.grid.box)
        box = clip(row.window, wider)
        values = self._stack.spectra(row.interval, wider, through_clouds=True)
        clouded = self._stack.taken_for_cloud(row.interval, wider, shape_of(wider))
        inside, number = slices(box, wider), 0
        for evidence, scores in masks.find(values, clouded, 0.5 if self._threshold is None else self._threshold):
            parts, _ = ndimage.label(scores[inside] > 0)
            places = ndimage.find_objects(parts)
            for polygon, part in trace(parts, box):
                if polygon.area < FEWEST_PIXELS:
                    continue
                place, number = places[part - 1], number + 1
                own = parts[place] == part
                labels[place][own] = number
                change = TileChange(caption="", box=box, score=round(float(scores[inside][place][own].mean()), 4))
                spectrum = values[:, *inside][:, *place][:, own].mean(axis=1)
                yield _Patch(with_geometry(change, polygon), number, spectrum, evidence)

    def _ask(self, mask: np.ndarray, captioner: Captioner, pair: TilePair) -> Change | None:
        """What the model says when its attention is put on the mask."""
        shares = self._shares(mask)
        attention = evenly(shares >= shares.max() / 2)
        result = captioner.caption(pair.before, pair.after, edit=Edit(before=attention, after=attention))
        # The spectrum has shown that something changed, so an answer with no noun, or a cloud, names nothing.
        named = [change for change in result.changes if change.object and clouded_side(change) is None]
        return max(named, key=lambda change: change.area or 0, default=None)

    def _shares(self, mask: np.ndarray) -> np.ndarray:
        """Of each of the model's patches."""
        return cv2.resize(mask.astype(np.float32), (self._model.grid,) * 2, interpolation=cv2.INTER_AREA)


def _renamed(change: TileChange, named: Change | None, nouns_only: bool) -> TileChange:
    if named is None or (nouns_only and named.object in (*COVERS, UNNAMED)):
        return change
    return change.model_copy(update=named.model_dump(include={"object", "object_score"} if nouns_only else MODEL_NAMES))


def _kinds(spectra: np.ndarray, patches: list[_Patch]) -> list[int]:
    """For each change, the one that stands for it: few, large, and unlike each other before or after."""
    sizes = np.array([patch.change.area for patch in patches])
    leaders = [int(sizes.argmax())]
    while True:
        distances = np.sqrt(((spectra[:, None] - spectra[leaders]) ** 2).mean(axis=2))
        nearest = distances.min(axis=1)
        if len(leaders) == MOST_KINDS or nearest.max() < SAME_KIND:
            return [leaders[at] for at in distances.argmin(axis=1)]
        leaders.append(int((sizes * nearest * (nearest >= SAME_KIND)).argmax()))
