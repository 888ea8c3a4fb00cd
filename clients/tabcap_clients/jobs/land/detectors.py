"""Finding the changes in one tile: by the model alone, or by the spectrum with the model to name them."""

from contextlib import suppress
from itertools import product

import cv2
import numpy as np
import shapely
from scipy import ndimage

from tabcap import Captioner, Change, Edit, InputError, ModelInfo, Result
from tabcap.images import resize
from tabcap.results import Attention, Box
from tabcap.wording import label
from tabcap_clients.jobs.land.grid import clip, shape_of, slices
from tabcap_clients.jobs.land.irmad import Alteration
from tabcap_clients.jobs.land.shapes import geometry_of, outline_of, trace
from tabcap_clients.jobs.land.stack import Stack
from tabcap_clients.jobs.land.tiles import TileChange, TileRow
from tabcap_clients.jobs.tiling import FILL, visible_patches

SAMPLE_SIDE, SAMPLES = 128, 64  # the windows that IR-MAD is fitted on
FEWEST_PIXELS = 4  # of a spectral change
MOST_KINDS = 6  # that the model names in one tile
SAME_KIND = 0.8  # the distance between two changes' spectra, in standard deviations of the scene
UNNAMED = Change(caption="the ground has changed", box=(0, 0, 0, 0), score=0, event="changed")


class ModelDetector:
    def __init__(self, stack: Stack, model: ModelInfo, threshold: float | None) -> None:
        self._stack, self._model, self._threshold = stack, model, threshold
        self._least = np.inf if threshold is None else threshold

    def answer(self, row: TileRow, captioner: Captioner) -> TileRow:
        """Its status and caption are settled once all tiles are in."""
        side = min(shape_of(row.window)[0], 2 * self._model.size)
        box = clip(row.window, self._stack.grid.box)
        rows, columns = (max(1, round(length * side / shape_of(row.window)[0])) for length in shape_of(box))
        seen = self._stack.read(row.interval, box, (rows, columns))
        shares = {"no_data": round(float(seen.missing.mean()), 4), "cloud": round(float(seen.clouded.mean()), 4)}
        row = row.model_copy(update=shares)

        # A square, even where the grid is narrower than a tile: squeezing would change the scale of things.
        padding = ((0, side - rows), (0, side - columns))
        before, after = (np.pad(pixels, (*padding, (0, 0))) for pixels in (seen.before, seen.after))
        hidden, visible = np.pad(seen.blank, padding, constant_values=True), None
        if hidden.any():
            # The last valid pixels of a scene are often blended with its padding. Lone missing pixels, such as deep
            # shadow at the no-data value, get no such margin: a few in a hundred would blank the tile.
            solid = cv2.erode(hidden.astype(np.uint8), np.ones((3, 3), np.uint8))
            hidden |= cv2.dilate(solid, np.ones((7, 7), np.uint8)) > 0
        hidden |= np.pad(seen.clouded, padding)
        if hidden.any():
            visible = visible_patches(hidden, self._model.grid)
            if not visible.any():
                return row.model_copy(update={"status": "no_data", "changed": None})
            before[hidden] = after[hidden] = FILL
        sent = min(side, self._model.detail_size)
        pictures = resize(before, sent), resize(after, sent)
        row = self._detect(row, captioner, pictures, visible)
        return row.model_copy(update={"size": shape_of(row.window)})

    def _detect(
        self, row: TileRow, captioner: Captioner, pictures: tuple[np.ndarray, np.ndarray], visible: np.ndarray | None
    ) -> TileRow:
        is_masked = self._model.editable and visible is not None and not visible.all()
        result = captioner.caption(*pictures, edit=Edit(visible=np.asarray(visible).tolist()) if is_masked else None)
        changes, attention = result.changes, result.attention
        if not changes and attention and self._model.editable and result.score >= self._least:
            # Below its own threshold the model names nothing, unless its attention is made sure.
            before, after = (np.array(values) for values in (attention.before, attention.after))
            least = max(before.max(), after.max()) / 2
            forced = captioner.caption(*pictures, edit=Edit(before=_even(before >= least), after=_even(after >= least)))
            changes = [change.model_copy(update={"score": result.score}) for change in forced.changes]
        placed = [self._placed(change, result, row.window) for change in changes]
        return row.answered(result).model_copy(update={"changes": placed})

    def _placed(self, change: Change, result: Result, window: Box) -> TileChange:
        scale = np.divide(shape_of(window)[::-1], result.size)
        fields = change.model_dump()
        for name in ("box", "before_box", "after_box"):
            if fields[name]:
                corners = np.rint(window[:2] + scale * np.reshape(fields[name], (2, 2)))
                fields[name] = clip(corners.ravel().tolist(), self._stack.grid.box)
        if change.outline:
            geometry = shapely.transform(geometry_of(change), lambda points: window[:2] + scale * points)
            fields |= {"outline": outline_of(geometry), "area": round(geometry.area, 1)}
        return TileChange.model_validate(fields | {"label": label(change)})


class SpectralDetector(ModelDetector):
    def __init__(self, stack: Stack, model: ModelInfo, threshold: float | None) -> None:
        super().__init__(stack, model, threshold)
        self._alterations, self._spreads = [], []
        for interval in stack.intervals:
            windows = self._samples(interval)
            self._alterations.append(Alteration.fit(windows, stack.metres) if windows else None)
            pixels = np.hstack([window.reshape(len(window), -1) for window in windows]) if windows else np.ones((1, 1))
            self._spreads.append(np.nanstd(pixels, axis=1) + 1e-12 if self._alterations[-1] else np.ones(1))

    def _samples(self, interval: int) -> list[np.ndarray]:
        """The whole grid if it is small, and otherwise windows spread over the clear part of it."""
        grid, stack, windows = self._stack.grid, self._stack, []
        clear = stack.overview_valid[interval] & stack.overview_valid[interval + 1] & ~stack.overview_clouds[interval]
        corners = product(range(0, grid.height, SAMPLE_SIDE), range(0, grid.width, SAMPLE_SIDE))
        boxes = [clip((x, y, x + SAMPLE_SIDE, y + SAMPLE_SIDE), grid.box) for y, x in corners]
        boxes = [box for box in boxes if stack.enlarged(clear, box, (8, 8)).any()]
        for at in np.sort(np.random.default_rng(0).permutation(len(boxes))[:SAMPLES]):
            with suppress(InputError):  # the tile that holds the damage reports it
                windows.append(stack.spectra(interval, boxes[at]))
        return windows

    def _detect(
        self, row: TileRow, captioner: Captioner, pictures: tuple[np.ndarray, np.ndarray], visible: np.ndarray | None
    ) -> TileRow:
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
        names = {kind: self._name(parts == numbers[kind], captioner, pictures) for kind in sorted(set(kinds))}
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

    def _name(self, mask: np.ndarray, captioner: Captioner, pictures: tuple[np.ndarray, np.ndarray]) -> Change:
        """What the model says when its attention is put on the mask."""
        if not self._model.editable:
            return UNNAMED
        shares = self._patches(mask)
        attention = _even(shares >= shares.max() / 2)
        result = captioner.caption(*pictures, edit=Edit(before=attention, after=attention))
        # The spectrum has shown that something changed, so an answer with no noun, or a cloud, names nothing.
        named = [
            change for change in result.changes if change.object and TileChange(**dict(change)).clouded_side() is None
        ]
        return max(named, key=lambda change: change.area or 0, default=UNNAMED)

    def _patches(self, mask: np.ndarray) -> np.ndarray:
        return cv2.resize(mask.astype(np.float32), (self._model.grid,) * 2, interpolation=cv2.INTER_AREA)


def _even(patches: np.ndarray) -> list[list[float]]:
    return (patches / max(1, patches.sum())).tolist()


def _kinds(spectra: np.ndarray, sizes: np.ndarray) -> list[int]:
    """For each change, the one that stands for it: few, large, and unlike each other before or after."""
    leaders = [int(sizes.argmax())]
    while True:
        distances = np.sqrt(((spectra[:, None] - spectra[leaders]) ** 2).mean(axis=2))
        nearest = distances.min(axis=1)
        if len(leaders) == MOST_KINDS or nearest.max() < SAME_KIND:
            return [leaders[at] for at in distances.argmin(axis=1)]
        leaders.append(int((sizes * nearest * (nearest >= SAME_KIND)).argmax()))
