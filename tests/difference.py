"""A captioner that subtracts pixels. Its answers can be worked out by hand, so tests of geometry have a known truth."""

import threading

import numpy as np
from PIL import Image

from tabcap import Change, Edit, ModelInfo, Result
from tabcap.edits import complete_edit
from tabcap.images import read_image

SIZE, GRID = 64, 16
LEAST = 20  # grey levels by which a patch must differ


class DifferenceCaptioner:
    """What got brighter has appeared, and what got darker has disappeared. It ignores the patch mask if `heedless`."""

    def __init__(self, version=1, heedless=False):
        self.version, self.heedless, self.calls, self._lock = version, heedless, 0, threading.Lock()

    def info(self):
        return ModelInfo(
            name="difference",
            version=self.version,
            fingerprint=f"weights-{self.version}",
            size=SIZE,
            grid=GRID,
            threshold=0.5,
            ground_resolution=(1.5, 3),  # a 256-pixel tile at 0.5 m gives 2
        )

    def caption(self, before, after, *, edit=None, id=""):
        with self._lock:
            self.calls += 1
        pixels = read_image(before, "before image"), read_image(after, "after image")
        height, width = pixels[1].shape[:2]
        first, second = (np.asarray(Image.fromarray(one).resize((GRID, GRID), Image.Resampling.BOX)) for one in pixels)
        difference = (second.astype(np.float32) - first).mean(axis=2)
        tensors = complete_edit((edit or Edit()).tensors(GRID, (width, height)), GRID**2 + 1)
        if not self.heedless:
            difference *= tensors["patch_mask"][0, 1:].reshape(GRID, GRID)
        score = min(0.99, 0.5 + float(np.abs(difference).max()) / 512)
        maps = np.array([difference < -LEAST, difference > LEAST], np.float32)
        maps *= score / np.maximum(1, maps.sum(axis=(1, 2), keepdims=True))
        for side in np.flatnonzero(tensors["override_weight"]):
            maps[side] = tensors["attention_override"][side, 1:].reshape(GRID, GRID)

        score, changes = float(maps.sum(axis=(1, 2)).max()), []
        for name, verb, values in zip(("before_box", "after_box"), ("disappeared", "appeared"), maps, strict=True):
            for cells in _blobs(values > 0):
                (top, left), (bottom, right) = np.min(cells, axis=0), np.max(cells, axis=0) + 1
                box = np.rint(np.array([left, top, right, bottom]) * ([width, height] * 2) / GRID).astype(int).tolist()
                caption = f"an object has {verb} on the {'left' if left + right < GRID else 'right'}"
                changes.append(Change(caption=caption, box=box, score=score, **{name: box}))
        return Result(
            id=id,
            changed=bool(changes),
            score=score,
            caption=changes[0].caption if changes else "there is no change",
            confidence=1,
            changes=changes,
            attention={"before": maps[0].tolist(), "after": maps[1].tolist()},
            size=(width, height),
            model={"name": "difference", "version": self.version},
        )


def _blobs(mask):
    left = set(map(tuple, np.argwhere(mask).tolist()))
    while left:
        blob = [min(left)]
        left.remove(blob[0])
        for row, column in blob:
            near = left & {(row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)}
            left -= near
            blob.extend(near)
        yield blob


def ground(height, width, seed=0):
    """A colourful, textured, fairly dark scene, on which white stands out."""
    cells = np.random.default_rng(seed).integers(30, 130, (height // 12 + 1, width // 12 + 1, 3), dtype=np.uint8)
    return np.array(Image.fromarray(cells).resize((width, height), Image.Resampling.BICUBIC))


def with_block(pixels, *boxes, level=255):
    pixels = pixels.copy()
    for x0, y0, x1, y1 in boxes:
        pixels[y0:y1, x0:x1] = level
    return pixels
