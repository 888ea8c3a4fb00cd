"""Asking the model how a frame differs from the settled picture: in the whole view, in its tiles, or in one crop."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import numpy as np
from PIL import Image

from tabcap import Captioner, Change, Edit, Result, SetupError
from tabcap.results import Attention, Box, centre
from tabcap.wording import label
from tabcap_clients.jobs.boxes import longer_side, share_inside, shifted
from tabcap_clients.jobs.cameras.scene.areas import ignored_pixels
from tabcap_clients.jobs.rows import heat
from tabcap_clients.jobs.tiling import (
    FILL,
    OVERLAP,
    Sighting,
    group_sightings,
    merge_changes,
    mosaic,
    placed,
    tile_starts,
    visible_patches,
)
from tabcap_clients.reports.pictures import shrink

MOST_MAGNIFIED = 2.5  # a crop is enlarged by no more than this, since blur is nothing that the model knows


class Layout:
    """Where the tiles and the ignored areas lie. The first frame fixes it, and others are scaled to that size."""

    def __init__(self, size: tuple[int, int], tiles: int, ignore: list[str], grid: int) -> None:
        self.size, self.tiles = size, tiles
        self.ignored = ignored_pixels(ignore, size) if ignore else None
        width, height = (math.ceil(length / (tiles - (tiles - 1) * OVERLAP)) for length in size)
        corners = product(tile_starts(size[1], height), tile_starts(size[0], width))
        windows = [(x, y, x + width, y + height) for y, x in corners]
        self.windows = [window for window in windows if self.visible(window, grid).any()]
        if not self.windows:
            raise SetupError("--ignore leaves too little of the picture to watch")

    def visible(self, window: Box, grid: int) -> np.ndarray:
        if self.ignored is None:
            return np.ones((grid, grid), bool)
        x0, y0, x1, y1 = window
        return visible_patches(self.ignored[y0:y1, x0:x1], grid)

    def fitted(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.shape[1::-1] == self.size:
            return pixels
        return np.asarray(Image.fromarray(pixels).resize(self.size, Image.Resampling.BICUBIC))

    def blanked(self, pixels: np.ndarray, window: Box | None = None) -> np.ndarray:
        x0, y0, x1, y1 = window or (0, 0, *self.size)
        if self.ignored is None:
            return pixels[y0:y1, x0:x1]
        return np.where(self.ignored[y0:y1, x0:x1, None], np.uint8(FILL), pixels[y0:y1, x0:x1])

    def picture(self, pixels: np.ndarray) -> Image.Image:
        """For the report. What is ignored is faded, but a burnt-in clock can still be read."""
        return (
            shrink(pixels) if self.ignored is None else Image.blend(shrink(pixels), shrink(self.blanked(pixels)), 0.55)
        )


class Detector:
    """Every box and outline that it returns is in the frame's pixels."""

    def __init__(self, captioner: Captioner, layout: Layout, concurrency: int) -> None:
        self._captioner, self._layout, self._concurrency = captioner, layout, concurrency
        self.calls = 0

    def survey(
        self, before: np.ndarray, after: np.ndarray, followed: Sequence[Box], differs: Callable[[Box], bool]
    ) -> Result | None:
        """One result from the tiles in which something differs: the strongest one's caption, and every change once."""
        size, windows = self._layout.size, list(filter(differs, self._layout.windows))
        if not windows:
            return None
        ask = partial(self._caption, before, after, followed)
        if windows == [(0, 0, *size)]:
            return ask(windows[0])
        with ThreadPoolExecutor(self._concurrency) as pool:
            answers = list(zip(windows, pool.map(ask, windows), strict=True))
        sightings = [Sighting(window, change) for window, result in answers for change in result.changes]
        changes = [merge_changes([sightings[at].change for at in group]) for group in group_sightings(sightings)]
        window, strongest = max(answers, key=lambda tile: tile[1].score)
        fields = {
            "caption_window": window,
            "changes": sorted(changes, key=lambda change: -change.score),
            "warnings": list({notice.code: notice for _, result in answers for notice in result.warnings}.values()),
        }
        if strongest.attention:
            cells, sides = round(self._captioner.info().grid * size[0] / (window[2] - window[0])), {}
            for side in ("before", "after"):
                maps = [(one, heat(getattr(result.attention, side))) for one, result in answers if result.attention]
                values = mosaic(maps, (0, 0, *size), (cells, cells)).astype(np.float64)
                # As in one tile's map, the cells add up to the patch mass, which `heat` made the peak.
                sides[side] = (values * values.max() / max(values.sum(), 1e-9)).tolist()
            return strongest.model_copy(update=fields | {"attention": Attention(**sides)})
        return strongest.model_copy(update=fields)

    def look_closer(
        self, before: np.ndarray, after: np.ndarray, followed: Sequence[Box], box: Box, zoom: float
    ) -> list[Change]:
        """The changes in a square that is `zoom` times as large as the box."""
        model = self._captioner.info()
        side = round(max(zoom * longer_side(box), zoom / 3 * model.size / MOST_MAGNIFIED, model.grid))
        (width, height), (x, y) = (min(side, length) for length in self._layout.size), centre(box)
        x0 = min(max(0, round(x - width / 2)), self._layout.size[0] - width)
        y0 = min(max(0, round(y - height / 2)), self._layout.size[1] - height)
        others = [one for one in followed if share_inside(box, one) < 0.5]
        changes = self._caption(before, after, others, (x0, y0, x0 + width, y0 + height)).changes
        return [change.model_copy(update={"caption": label(change)}) for change in changes]

    def _caption(self, before: np.ndarray, after: np.ndarray, followed: Sequence[Box], window: Box) -> Result:
        # A settled picture is sent as the same pixels each time, so the model encodes it only once.
        # It is not resized here, since the model needs its true shape to take undistorted close-ups.
        first, second = (np.ascontiguousarray(self._layout.blanked(pixels, window)) for pixels in (before, after))
        model = self._captioner.info()
        visible = self._layout.visible(window, model.grid)
        self.calls += 1
        edit = None if visible.all() or not model.editable else Edit(visible=visible.tolist())
        within = [shifted(box, -window[0], -window[1]) for box in followed if share_inside(box, window)]
        result = self._captioner.caption(first, second, edit=edit, followed=within or None)
        changes = [placed(change, result.size, window) for change in result.changes]
        return result.model_copy(update={"changes": changes, "size": self._layout.size})
