"""Finding the changes in one tile by asking the model."""

from dataclasses import dataclass

import cv2
import numpy as np

from tabcap import Captioner, Edit, ModelInfo
from tabcap.images import resize
from tabcap_clients.jobs.land.grid import clip, shape_of
from tabcap_clients.jobs.land.prepare.stack import Reading, Stack
from tabcap_clients.jobs.land.tiles import TileChange, TileRow
from tabcap_clients.jobs.tiling import FILL, placed, visible_patches

ALIKE = 6  # levels of 255 by which two dates may differ anywhere, over 3 × 3 pixels, and show nothing


@dataclass(frozen=True)
class TilePair:
    """As the model is shown it."""

    before: np.ndarray
    after: np.ndarray
    visible: np.ndarray
    """By patch."""


class ModelDetector:
    has_classes = False
    """Whether the job was given --classes."""

    def __init__(self, stack: Stack, model: ModelInfo, threshold: float | None) -> None:
        """`threshold` is given if it is below the usual one."""
        self._stack, self._model, self._threshold = stack, model, threshold

    def answer(self, row: TileRow, captioner: Captioner) -> TileRow:
        """Its status and caption in the results are settled once all tiles are in."""
        tile = shape_of(row.window)[0]
        side = min(tile, 2 * self._model.size)
        box = clip(row.window, self._stack.grid.box)
        rows, columns = (max(1, round(length * side / tile)) for length in shape_of(box))
        seen = self._stack.read(row.interval, box, (rows, columns))
        shares = {"no_data": round(float(seen.missing.mean()), 4), "cloud": round(float(seen.clouded.mean()), 4)}
        row = row.model_copy(update=shares)
        pair = self._pair(seen, side)
        if not pair.visible.any():
            return row.model_copy(update={"status": "no_data", "changed": None})
        return self._detect(row, captioner, pair).model_copy(update={"size": (tile, tile)})

    def _pair(self, seen: Reading, side: int) -> TilePair:
        # A square, even where the grid is narrower than a tile: squeezing would change the scale of things.
        padding = [(0, side - length) for length in seen.blank.shape]
        before, after = (np.pad(pixels, (*padding, (0, 0))) for pixels in (seen.before, seen.after))
        hidden = np.pad(seen.blank, padding, constant_values=True)
        # The last valid pixels of a scene are often blended with its padding. Lone missing pixels, such as deep
        # shadow at the no-data value, get no such margin: a few in a hundred would blank the tile.
        solid = cv2.erode(hidden.astype(np.uint8), np.ones((3, 3), np.uint8))
        hidden |= cv2.dilate(solid, np.ones((7, 7), np.uint8)) > 0
        clouded = np.pad(seen.clouded, padding)
        if self._stack.overview.has_snow:
            # The model knows a thing by its surroundings, so both dates show the ground that the snow hides.
            before[clouded] = after[clouded] = np.minimum(before, after)[clouded]
        else:
            hidden |= clouded
        before[hidden] = after[hidden] = FILL
        sent = min(side, self._model.detail_size)
        return TilePair(resize(before, sent), resize(after, sent), visible_patches(hidden, self._model.grid))

    def _detect(self, row: TileRow, captioner: Captioner, pair: TilePair) -> TileRow:
        if cv2.blur(cv2.absdiff(pair.before, pair.after), (3, 3)).max() <= ALIKE:
            return row.model_copy(update={"status": "unchanged", "changed": False, "score": 0.0})
        is_masked = self._model.editable and not pair.visible.all()
        edit = Edit(visible=pair.visible.tolist()) if is_masked else None
        result = captioner.caption(pair.before, pair.after, edit=edit)
        changes = result.changes
        is_wanted = self._threshold is not None and result.score >= self._threshold
        if is_wanted and not changes and result.attention and self._model.editable:
            # Below its own threshold the model names nothing, unless its attention is made sure.
            before, after = np.array(result.attention.before), np.array(result.attention.after)
            least = max(before.max(), after.max()) / 2
            edit = Edit(before=evenly(before >= least), after=evenly(after >= least))
            forced = captioner.caption(pair.before, pair.after, edit=edit)
            changes = [change.model_copy(update={"score": result.score}) for change in forced.changes]
        on_grid = [TileChange(**dict(placed(change, result.size, row.window))) for change in changes]
        return row.answered(result).model_copy(update={"changes": on_grid})


def evenly(patches: np.ndarray) -> list[list[float]]:
    """Attention that is shared equally among these patches."""
    return (patches / max(1, patches.sum())).tolist()
