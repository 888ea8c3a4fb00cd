"""Finding the changes in one tile by the spectrum, with the model to name them."""

from contextlib import suppress
from itertools import product

import cv2
import numpy as np
from scipy import ndimage

from tabcap import Captioner, Change, Edit, InputError, ModelInfo
from tabcap.results import Attention
from tabcap.wording import label
from tabcap_clients.jobs.land.detect.irmad import Alteration
from tabcap_clients.jobs.land.detect.model import ModelDetector, TilePair, evenly
from tabcap_clients.jobs.land.grid import clip, shape_of, slices
from tabcap_clients.jobs.land.prepare.stack import Stack
from tabcap_clients.jobs.land.shapes import outline_of, trace
from tabcap_clients.jobs.land.tiles import TileChange, TileRow

SAMPLE_SIDE, SAMPLES = 128, 64  # the windows that IR-MAD is fitted on
FEWEST_PIXELS = 4  # of a spectral change
MOST_KINDS = 6  # that the model names in one tile
SAME_KIND = 0.8  # the distance between two changes' spectra, in standard deviations of the scene
UNNAMED = Change(caption="the ground has changed", box=(0, 0, 0, 0), score=0, event="changed")


class SpectralDetector(ModelDetector):
    def __init__(self, stack: Stack, model: ModelInfo, threshold: float | None) -> None:
        super().__init__(stack, model, threshold)
        self._alterations, self._spreads = [], []
        for interval in stack.intervals:
            windows = self._samples(interval)
            self._alterations.append(Alteration.fit(windows, stack.selection.metres) if windows else None)
            pixels = np.hstack([window.reshape(len(window), -1) for window in windows]) if windows else np.ones((1, 1))
            self._spreads.append(np.nanstd(pixels, axis=1) + 1e-12 if self._alterations[-1] else np.ones(1))

    def _samples(self, interval: int) -> list[np.ndarray]:
        """The whole grid if it is small, and otherwise windows spread over the clear part of it."""
        grid, stack, windows = self._stack.grid, self._stack, []
        clear = stack.overview.clear(interval)
        corners = product(range(0, grid.height, SAMPLE_SIDE), range(0, grid.width, SAMPLE_SIDE))
        boxes = [clip((x, y, x + SAMPLE_SIDE, y + SAMPLE_SIDE), grid.box) for y, x in corners]
        boxes = [box for box in boxes if stack.overview.enlarged(clear, box, (8, 8)).any()]
        for at in np.sort(np.random.default_rng(0).permutation(len(boxes))[:SAMPLES]):
            with suppress(InputError):  # the tile that holds the damage reports it
                windows.append(stack.spectra(interval, boxes[at]))
        return windows

    def _detect(self, row: TileRow, captioner: Captioner, pair: TilePair) -> TileRow:
        alteration = self._alterations[row.interval]
        if alteration is None:
            return row.model_copy(update={"status": "no_data", "changed": None, "no_data": 1 - (row.cloud or 0)})
        # With a margin, so that two tiles give a pixel that they share the same score.
        wider = clip((row.window + alteration.margin * np.array([-1, -1, 1, 1])).tolist(), self._stack.grid.box)
        box, values = clip(row.window, wider), self._stack.spectra(row.interval, wider)
        changed, scores = layers = np.zeros((2, *shape_of(row.window)), np.float32)
        found = np.array(alteration.changes(values, 0.5 if self._threshold is None else self._threshold))
        layers[:, *slices(box, row.window)] = found[:, *slices(box, wider)]
        parts, _ = ndimage.label(changed)
        sizes = np.bincount(parts.ravel())
        numbers = np.flatnonzero(sizes[1:] >= FEWEST_PIXELS) + 1
        row = row.model_copy(update={"status": "unchanged", "score": min(0.49, round(float(scores.max()), 4))})
        if not numbers.size:
            return row

        inside = parts[slices(box, row.window)]
        spectra = np.array([ndimage.mean(band[slices(box, wider)], inside, numbers) for band in values]).T
        kinds = _kinds(spectra / self._spreads[row.interval], sizes[numbers])
        names = {kind: self._name(parts == numbers[kind], captioner, pair) for kind in sorted(set(kinds))}
        strengths = ndimage.mean(scores, parts, numbers)
        polygons = {
            number: polygon for polygon, number in trace(np.where(np.isin(parts, numbers), parts, 0), row.window)
        }
        changes = [
            TileChange(
                **names[kind].model_dump(include={"event", "category", "object", "object_score"}),
                before_object=names[kind].before_object,
                after_object=names[kind].after_object,
                caption=label(names[kind]),
                label=label(names[kind]),
                box=clip(polygons[number].bounds, box),
                score=round(float(strength), 4),
                outline=outline_of(polygons[number]),
                area=int(sizes[number]),
            )
            for number, kind, strength in zip(numbers, kinds, strengths, strict=True)
        ]
        shown = self._patches(np.isin(parts, numbers))
        maps = np.round(shown / shown.sum(), 5).tolist()
        fields = {"score": max(change.score for change in changes), "attention": Attention(before=maps, after=maps)}
        return row.model_copy(update=fields | {"status": "changed", "changed": True, "changes": changes})

    def _name(self, mask: np.ndarray, captioner: Captioner, pair: TilePair) -> Change:
        """What the model says when its attention is put on the mask."""
        if not self._model.editable:
            return UNNAMED
        shares = self._patches(mask)
        attention = evenly(shares >= shares.max() / 2)
        result = captioner.caption(pair.before, pair.after, edit=Edit(before=attention, after=attention))
        # The spectrum has shown that something changed, so an answer with no noun, or a cloud, names nothing.
        named = [
            change for change in result.changes if change.object and TileChange(**dict(change)).clouded_side() is None
        ]
        return max(named, key=lambda change: change.area or 0, default=UNNAMED)

    def _patches(self, mask: np.ndarray) -> np.ndarray:
        return cv2.resize(mask.astype(np.float32), (self._model.grid,) * 2, interpolation=cv2.INTER_AREA)


def _kinds(spectra: np.ndarray, sizes: np.ndarray) -> list[int]:
    """For each change, the one that stands for it: few, large, and unlike each other before or after."""
    leaders = [int(sizes.argmax())]
    while True:
        distances = np.sqrt(((spectra[:, None] - spectra[leaders]) ** 2).mean(axis=2))
        nearest = distances.min(axis=1)
        if len(leaders) == MOST_KINDS or nearest.max() < SAME_KIND:
            return [leaders[at] for at in distances.argmin(axis=1)]
        leaders.append(int((sizes * nearest * (nearest >= SAME_KIND)).argmax()))
