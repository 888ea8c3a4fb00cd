"""The scene's settled state, and what pixels alone can tell of a new frame: where it differs, and what holds still.

Pixels are compared in cells a few pixels wide, after the camera's exposure is taken out, and against the frame's own
noise. That costs a few milliseconds, so the model is needed only when something has moved.
"""

import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

import numpy as np
from PIL import Image, ImageFilter
from scipy import ndimage

from tabcap.results import Box
from tabcap_clients.jobs.boxes import padded, span

CELLS = 256  # at most, along the frame's longer side
LEAST_DIFFERENCE, MOST_NOISE = 8.0, 25.0  # grey levels: the range of the threshold, which follows the noise
LEAST_CELLS = 6  # a smaller speck is noise
EXPOSURE_DRIFT = 0.1  # the change of brightness from which the settled picture is brought up to date
REFRESH = 600.0  # seconds after which it is brought up to date anyway
SLOW_CHANGE = 3600.0  # seconds for which a small difference is kept out of it, since it may be growing into a thing
LARGEST_SLOW_CHANGE = 0.1  # of the frame; a larger one is light
SAME_TEXTURE = 0.8  # the correlation of edges from which two patches show the same things, perhaps in another light

Region = tuple[slice, slice]


class Background:
    WRITTEN_TO = ("still_since", "inspections", "taken_in", "doubted")
    STORED = ("picture", "bare", "previous", "compared", "differs_since", "refreshed", *WRITTEN_TO)

    def __init__(self, pixels: np.ndarray, time: float, ignored: np.ndarray | None, tiles: int = 1) -> None:
        self.size = pixels.shape[1], pixels.shape[0]
        self._cell = math.ceil(max(self.size) / (CELLS * max(1, tiles / 2)))
        self.picture = pixels
        """The scene with whatever rests in it, and without what moves. It is replaced, never written to."""
        self.bare = pixels
        """The same, without the things that were seen to come to rest."""
        self._frame, self._time = pixels, time
        self._settled = self._bare = self._cells = self.previous = self._reduce(pixels)
        self.compared = self._cells
        """The last frame in which something moved. Slow changes add up against it."""
        shape = self._cells.shape[1:]
        self._watched = np.ones(shape, bool)
        if ignored is not None:
            self._watched = self._reduce(np.uint8(255) * ignored[..., None].repeat(3, axis=2))[0] < 128
        self._probes = np.flatnonzero(self._watched)[:: max(1, self._watched.sum() // 2000) | 1]
        self.foreground = np.zeros(shape, bool)
        """Where the frame differs from the settled picture."""
        self.still_since = np.full(shape, time, np.float64)
        self.differs_since = np.full(shape, np.inf)
        self.inspections = np.zeros(shape, np.uint8)
        """How many closer looks each cell has had since it last moved."""
        self.taken_in = np.full(shape, -np.inf)
        """When each cell was last taken in as ground from a frame that differed there."""
        self.doubted = np.zeros(shape)
        """The seconds for which each cell has differed, but for its present spell, since it was last taken in."""
        self.refreshed = np.array(time, np.float64)

    def copy(self) -> Self:
        other = copy.copy(self)
        for name in self.WRITTEN_TO:
            setattr(other, name, getattr(self, name).copy())
        return other

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in self.STORED} | {"previous": self._cells}

    def restore(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Under another number of tiles the cells differ, and what they knew starts afresh."""
        for name in self.STORED:
            if name in arrays and arrays[name].shape == getattr(self, name).shape:
                setattr(self, name, arrays[name])
        self._cells, self.foreground = self.previous, np.isfinite(self.differs_since)
        self._settled, self._bare = self._reduce(self.picture), self._reduce(self.bare)

    def has_moved(self, pixels: np.ndarray) -> bool:
        """Whether this frame differs from the last one that did. `advance` takes it up."""
        self._next = pixels, (cells := self._reduce(pixels))
        return self._has_drifted(self.compared, cells) or bool(self._difference(self.compared, cells).any())

    def advance(self, time: float, has_moved: bool) -> None:
        self.previous, (self._frame, self._cells), self._time = self._cells, self._next, time
        if has_moved:
            moved = self._difference(self.previous, self._cells)
            self.still_since[moved] = time
            self.inspections[self._difference(self.compared, self._cells)] = 0
            self.compared = self._cells
            self._find_foreground()

    # What the pixels say of a box

    def share_differing(self, box: Box) -> float:
        return float(self.foreground[self._region(box)].mean())

    def watches(self, box: Box) -> bool:
        return bool(self._watched[self._region(box)].mean() > 0.5)

    def differs_in(self, box: Box) -> bool:
        return bool(self.foreground[self._region(box)].any())

    def share_differing_around(self, box: Box, explained: Iterable[Box]) -> float:
        """Of the ring around the box, outside the explained boxes."""
        ring = self._mask([padded(box, 0.6)]) & ~self._mask([padded(box, 0.2), *explained])
        return float(self.foreground[ring].mean()) if ring.any() else 0

    def connects(self, first: Box, second: Box) -> bool:
        """Whether what differs and holds still runs from the one box to the other."""
        patch = self.foreground & (self.still_since < self._time) & self._mask([span([first, second])])
        reached = ndimage.binary_propagation(self._mask([first]) & patch, mask=patch)
        return bool(reached[self._region(second)].any())

    def taken_in_at(self, box: Box) -> float:
        """When most of what differs in the box was taken in as ground; minus infinity if it always was there."""
        region = self._region(box)
        times = self.taken_in[region][self.foreground[region]]
        return float(np.quantile(times, 0.5, method="lower")) if times.size else -math.inf

    def doubted_for(self, box: Box) -> float:
        """For how long what differs in the box had differed earlier on, as the trace of a passer-by mostly has."""
        region = self._region(box)
        seconds = self.doubted[region][self.foreground[region]]
        return float(np.median(seconds)) if seconds.size else 0

    def supports(self, box: Box) -> bool:
        """Whether enough differs in the box for the model to have seen something there."""
        cells = self.foreground[self._region(box)]
        return bool(cells.sum() >= max(min(LEAST_CELLS, cells.size / 2), 0.04 * cells.size))

    def still_from(self, box: Box, share: float = 0.9) -> float:
        """Since when this share of what differs in the box has been there without moving."""
        region = self._region(box)
        times = np.maximum(self.still_since[region], self.differs_since[region])[self.foreground[region]]
        return float(np.quantile(times, share, method="higher")) if times.size else self._time

    def differs_from(self, box: Box) -> float:
        """When the box stopped looking as it does in the settled picture."""
        region = self._region(box)
        times = self.differs_since[region][self.foreground[region]]
        return float(np.quantile(times, 0.25, method="lower")) if times.size else self._time

    def came_gradually(self, box: Box) -> bool:
        """Whether what differs in the box grew there, with no step between any two frames."""
        region = self._region(box)
        grown = (self.still_since[region] < self.differs_since[region])[self.foreground[region]]
        return bool(grown.size and grown.mean() > 0.7)

    def keeps_its_texture(self, box: Box) -> bool:
        """Whether the box shows the same things as in the previous frame, despite a tremor or another light."""
        return self._correlation(self.previous, box) > SAME_TEXTURE

    def is_only_light(self, box: Box) -> bool:
        return self._correlation(self._settled, box) > SAME_TEXTURE

    def outline_gain(self, box: Box) -> float:
        """How much sharper the rim of what differs is in the frame than in the settled picture.

        A thing has an outline, and the ground that it uncovers has none.
        """
        region = self._region(padded(box, 0.2))
        differs = ndimage.binary_fill_holes(self.foreground[region])
        rim = differs & ~ndimage.binary_erosion(differs, iterations=2, border_value=1)
        if min(rim.shape) < 2 or not rim.any():
            return 1
        then, now = (
            np.hypot(*np.gradient(one[:, *region], axis=(1, 2))).max(axis=0)[rim].mean()
            for one in (self._settled, self._cells)
        )
        return float((now + 1) / (then + 1))

    def colour(self, box: Box, settled: bool = False) -> tuple[float, float, float]:
        """The mean colour of what differs in the box, in the frame or in the settled picture."""
        region = self._region(box)
        cells, chosen = (self._settled if settled else self._cells)[:, *region], self.foreground[region]
        if not settled:  # the ground that a thing uncovers as it falls over is no part of it
            chosen = chosen & (np.abs(cells - self._bare[:, *region]).max(axis=0) > MOST_NOISE)
        red, green, blue = (cells[:, chosen] if chosen.any() else cells.reshape(3, -1)).mean(axis=1).tolist()
        return red, green, blue

    def shares_of_resting(self, box: Box) -> tuple[float, float]:
        """Of the thing that rests in this box: the share that is out of sight, and the share that is bare again."""
        region = self._region(box)
        if not self.foreground[region].any():
            return 0, 0
        bare, settled = self._bare[:, *region], self._settled[:, *region]
        cells = self._cells[:, *region] / self._gain(self._settled, self._cells)
        contrast = np.abs(settled - bare).max(axis=0)
        thing = contrast > 2 * LEAST_DIFFERENCE
        if thing.sum() < LEAST_CELLS:
            return self.share_differing(box), 0
        uncovered = np.abs(cells - bare).max(axis=0) < np.clip(contrast / 3, LEAST_DIFFERENCE, MOST_NOISE)
        return float(self.foreground[region][thing].mean()), float(uncovered[thing].mean())

    def remains_of(self, box: Box, explained: Iterable[Box]) -> Box | None:
        """Where the thing that rested in the box lies now, if about as much of its colour holds still around it."""
        cells = self._cells / self._gain(self._settled, self._cells)
        thing = self._mask([box]) & (np.abs(self._settled - self._bare).max(axis=0) > MOST_NOISE)
        near = self._mask([padded(box, 0.7)]) & ~self._mask(explained) & (self.still_since < self._time)
        labels, _ = ndimage.label(near & (np.abs(cells - self._bare).max(axis=0) > MOST_NOISE))
        if not thing.any() or not labels.any():
            return None
        largest = np.bincount(labels.ravel())[1:].argmax()
        patch, region = labels == largest + 1, ndimage.find_objects(labels)[largest]
        is_alike = np.abs(cells[:, patch].mean(axis=1) - self._settled[:, thing].mean(axis=1)).max() < MOST_NOISE
        return self._box(region) if is_alike and 0.5 < patch.sum() / thing.sum() < 2.5 else None

    def unexplained(self, explained: Iterable[Box], still_before: float, most_inspections: int) -> Iterator[Box]:
        """Patches that differ and hold still, outside the given boxes, the largest first."""
        left = self.foreground & (self.inspections < most_inspections)
        if not left.any():
            return
        left &= ~self._mask(padded(box, 0.1) for box in explained)
        labels, _ = ndimage.label(ndimage.binary_dilation(left, iterations=2))
        patches = [(labels[region] == number) & left[region] for number, region in _numbered(labels)]
        for patch, (_, region) in sorted(zip(patches, _numbered(labels), strict=True), key=lambda one: -one[0].sum()):
            if patch.sum() >= 2 * LEAST_CELLS and (self.still_since[region][patch] <= still_before).mean() >= 0.9:
                yield self._box(region)

    def was_inspected(self, box: Box) -> bool:
        return bool(self.inspections[self._region(box)].all())

    def note_inspection(self, box: Box) -> None:
        region = self._region(box)
        self.inspections[region] = np.minimum(self.inspections[region], 254) + 1

    # Changing the settled picture

    def absorb(self, box: Box, spared: Iterable[Box], as_ground: bool = False) -> None:
        """Take in what the frame shows in the box, with its shadow. A thing's ground is remembered under it."""
        inside, near = self._mask([box]), self._mask([padded(box, 0.5)])
        joined = ndimage.binary_propagation(inside, mask=inside | (near & self.foreground))
        taken = ndimage.binary_dilation(joined, iterations=2) & (self.still_since < self._time) & ~self._mask(spared)
        cells = taken | (inside & ~self._mask(spared))
        pixels = self._pixels(cells)
        self.picture = _with(
            self.picture, pixels, _mapped(self._frame[pixels], self._curves(self._cells, self._settled))
        )
        if as_ground:
            self.bare = _with(self.bare, pixels, self.picture[pixels])
            self.taken_in[cells & self.foreground] = self._time
        self._revise()
        self.doubted[cells] = 0

    def uncover(self, box: Box, spared: Iterable[Box]) -> None:
        """Take out the thing that rested in the box, with its shadow."""
        pixels = self._pixels(self._mask([padded(box, 0.5)]) & ~self._mask(spared) | self._mask([box]))
        self.picture = _with(self.picture, pixels, self.bare[pixels])
        self._revise()

    def is_stale(self) -> bool:
        return self._time - float(self.refreshed) >= REFRESH

    def is_in_other_light(self) -> bool:
        return self._has_drifted(self._settled, self._cells)

    def relight(self) -> None:
        """Give the settled picture the frame's light and colour, as after a switch to infrared."""
        settled, cells = (self._sampled(one).T for one in (self._settled, self._cells))
        terms = np.column_stack([settled, np.ones(len(settled))])
        kept = np.ones(len(terms), bool)
        for _ in range(2):  # the second fit leaves out what has changed
            matrix = np.linalg.lstsq(terms[kept], cells[kept], rcond=None)[0]
            errors = np.abs(terms @ matrix - cells).max(axis=1)
            kept = errors <= np.quantile(errors, 0.7)
        for name in ("picture", "bare"):
            relit = Image.fromarray(getattr(self, name)).convert("RGB", tuple(matrix.T.ravel().tolist()))
            setattr(self, name, np.array(relit))
        self._revise()

    def refresh(self, spared: Iterable[Box], resting: Iterable[Box], keep_slow_changes: bool) -> None:
        """Take in the frame, in its light, everywhere but in the spared boxes."""
        kept = self._mask(padded(box, 0.25) for box in spared)
        if keep_slow_changes:
            labels, _ = ndimage.label(self.foreground & (self.differs_since > self._time - SLOW_CHANGE))
            small = np.bincount(labels.ravel()) < LARGEST_SLOW_CHANGE * labels.size
            kept |= ndimage.binary_dilation(small[labels] & (labels > 0), iterations=2)
        under = kept | self._mask(padded(box, 0.5) for box in resting)
        curves = self._curves(self._settled, self._cells)
        for name, cells in (("picture", kept), ("bare", under)):
            pixels = self._pixels(cells)
            setattr(self, name, _with(self._frame, pixels, _mapped(getattr(self, name)[pixels], curves)))
        self.refreshed = np.array(self._time, np.float64)
        self._revise()

    def _revise(self) -> None:
        self._settled, self._bare = self._reduce(self.picture), self._reduce(self.bare)
        self._find_foreground()

    # Cells

    def _reduce(self, pixels: np.ndarray) -> np.ndarray:
        """[3, rows, columns]"""
        small = Image.fromarray(pixels).reduce(self._cell).filter(ImageFilter.BoxBlur(1))
        return np.ascontiguousarray(np.asarray(small).transpose(2, 0, 1)).astype(np.float32)

    def _find_foreground(self) -> None:
        self.foreground = self._difference(self._settled, self._cells)
        ended = ~self.foreground & np.isfinite(self.differs_since)
        self.doubted[ended] += self._time - self.differs_since[ended]
        self.differs_since = np.where(self.foreground, np.minimum(self.differs_since, self._time), np.inf)

    def _sampled(self, cells: np.ndarray) -> np.ndarray:
        return cells.reshape(3, -1)[:, self._probes]

    def _gain(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        ratios = (self._sampled(second) + 1) / (self._sampled(first) + 1)
        return np.median(ratios, axis=1)[:, None, None]

    def _curves(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """For each channel, a table from the grey levels of one frame to those of another."""
        return np.rint(self._gain(first, second)[:, 0] * np.arange(256)).clip(0, 255).astype(np.uint8)

    def _has_drifted(self, first: np.ndarray, second: np.ndarray) -> bool:
        ratios = (self._sampled(second) + 20) / (self._sampled(first) + 20)  # near black, a ratio is all noise
        return bool(np.abs(np.log(np.median(ratios, axis=1))).max() > EXPOSURE_DRIFT)

    def _difference(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        # A cell that has not changed at all, such as a white sky or a burnt-in title, does not follow the exposure.
        exposed = np.abs(second - np.minimum(first * self._gain(first, second), 255)).max(axis=0)
        levels = np.minimum(exposed, np.abs(second - first).max(axis=0))
        noise = 4 * np.median(exposed.ravel()[self._probes])
        differs = (levels > np.clip(noise, LEAST_DIFFERENCE, MOST_NOISE)) & self._watched
        if differs.sum() < LEAST_CELLS:
            return np.zeros_like(differs)
        labels, _ = ndimage.label(differs)
        return differs & (np.bincount(labels.ravel()) >= LEAST_CELLS)[labels]

    def _correlation(self, other: np.ndarray, box: Box) -> float:
        region = self._region(padded(box, 0.1))
        chosen = ndimage.binary_dilation(self.foreground[region])
        if min(chosen.shape) < 2 or not chosen.any():
            return 1
        first, second = (
            np.array(np.gradient(one[:, *region], axis=(1, 2)))[..., chosen] for one in (other, self._cells)
        )
        return float((first * second).sum() / max(np.sqrt((first**2).sum() * (second**2).sum()), 1e-6))

    def _region(self, box: Box) -> Region:
        def cells(start: int, end: int, count: int) -> slice:
            first = min(max(0, start // self._cell), count - 1)
            return slice(first, max(first + 1, math.ceil(end / self._cell)))

        rows, columns = self.foreground.shape
        return cells(box[1], box[3], rows), cells(box[0], box[2], columns)

    def _box(self, region: Region) -> Box:
        rows, columns = region
        x0, y0, x1, y1 = (self._cell * edge for edge in (columns.start, rows.start, columns.stop, rows.stop))
        return x0, y0, min(x1, self.size[0]), min(y1, self.size[1])

    def _mask(self, boxes: Iterable[Box]) -> np.ndarray:
        mask = np.zeros_like(self.foreground)
        for box in boxes:
            mask[self._region(box)] = True
        return mask

    def _pixels(self, cells: np.ndarray) -> np.ndarray:
        return cells.repeat(self._cell, axis=0).repeat(self._cell, axis=1)[: self.size[1], : self.size[0]]


def _numbered(labels: np.ndarray) -> list[tuple[int, Region]]:
    return list(enumerate(ndimage.find_objects(labels), 1))


def _mapped(pixels: np.ndarray, curves: np.ndarray) -> np.ndarray:
    return curves[np.arange(3), pixels]


def _with(picture: np.ndarray, where: np.ndarray, values: np.ndarray) -> np.ndarray:
    picture = picture.copy()
    picture[where] = values
    return picture
