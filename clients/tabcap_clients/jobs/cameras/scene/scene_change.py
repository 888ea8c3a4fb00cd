"""Telling a change of the whole picture from a change in it, by pixel statistics that need no model."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

BLOCKS, BLOCK = 8, 12
DETAIL = 3.0  # the spread of grey levels from which a block, less its slope, shows something
COLOUR = 2.5  # the same of colours, from which a picture has some
MESSAGES = {
    "view_lost": "the view is gone: the lens is covered or blinded, or the scene is dark",
    "view_restored": "the view is back",
    "infrared_on": "the picture has lost its colour, as in a switch to infrared",
    "infrared_off": "the picture has colour again, as in a switch from infrared",
    "view_changed": "the whole view has changed: the camera has moved or is obstructed",
    "lighting": "the lighting of the whole scene has changed",
}
UNSEEING = ("view_lost", "view_changed")


@dataclass(frozen=True)
class FrameStatistics:
    """A frame's statistics, over the blocks that are not ignored."""

    texture: np.ndarray
    """Each block's grey levels without their mean and slope, [blocks, pixels]."""
    brightness: np.ndarray
    colours: np.ndarray
    """How colourful each block's pixels are."""

    @classmethod
    def of(cls, picture: Image.Image, ignored: np.ndarray | None) -> Self:
        side = (BLOCKS * BLOCK, BLOCKS * BLOCK)
        blocks = _blocks(np.asarray(picture.resize(side, Image.Resampling.BOX), np.float32))
        if ignored is not None:
            hidden = _blocks(np.asarray(Image.fromarray(ignored).resize(side))[..., None]).mean(axis=(1, 2))
            blocks = blocks[hidden <= hidden.min()]
        grey = blocks.mean(axis=2)
        # An infrared picture is often tinted, so colour is what one tint for each grey level does not explain.
        colours = blocks.reshape(-1, 3) - grey.reshape(-1, 1)
        powers = np.vander(grey.ravel() / 255, 3)
        untinted = colours - powers @ np.linalg.lstsq(powers, colours, rcond=None)[0]
        # As if at mid grey, since dimming alone shrinks colour differences.
        strengths = np.linalg.norm(untinted, axis=1).reshape(grey.shape) * 128 / max(grey.mean(), 40)
        return cls(grey - grey @ _SLOPES @ _SLOPES.T, grey.mean(axis=1), strengths)

    @property
    def detail(self) -> np.ndarray:
        return self.texture.std(axis=1)


def scene_change(before: FrameStatistics, after: FrameStatistics) -> str | None:
    """A key of `MESSAGES`, or None if the scene as a whole is the same."""
    if len(before.brightness) < BLOCKS:
        return None  # one passer-by could fill all that is watched
    if is_blind(after, before):
        return "view_lost"
    if is_blind(before, after):
        return "view_restored"
    for code, coloured, grey in (("infrared_on", before, after), ("infrared_off", after, before)):
        if has_lost_colour(coloured, grey):
            return code
    shift = after.brightness - before.brightness
    alike = likeness(before, after)
    if alike.size and (alike < 0.3).mean() > 0.7 and np.median(np.abs(shift)) > 3:
        return "view_changed"
    ratio = np.abs(np.log((after.brightness + 10) / (before.brightness + 10)))
    if np.percentile(ratio, 25) > np.log(1.5) and abs(np.median(shift)) > 25:
        return "lighting"
    return None


def has_lost_colour(coloured: FrameStatistics, grey: FrameStatistics) -> bool:
    """Nearly everywhere. In a grey room, one colourful thing that goes takes most of the colour with it."""
    had, has = (np.percentile(frame.colours, 70) for frame in (coloured, grey))
    if had <= COLOUR or has >= min(4, had / 2.5):
        return False
    then, now = coloured.colours.mean(axis=1), grey.colours.mean(axis=1)
    strongest = then >= np.percentile(then, 75)
    return bool((now[strongest] > 0.6 * then[strongest]).mean() < 0.15)


def likeness(first: FrameStatistics, second: FrameStatistics) -> np.ndarray:
    """How well the detail agrees in each block that has any, whatever the light and colour. Empty if few have."""
    detailed = np.maximum(first.detail, second.detail) > DETAIL
    agreement = (first.texture * second.texture).mean(axis=1) / np.maximum(first.detail * second.detail, 1e-6)
    return agreement[detailed & (detailed.mean() > 0.3)]


def is_blind(frame: FrameStatistics, seeing: FrameStatistics) -> bool:
    """Whether nearly all the detail that `seeing` shows is gone from `frame`."""
    detailed = seeing.detail > DETAIL
    gone = frame.detail[detailed] < np.minimum(DETAIL, seeing.detail[detailed] / 4)
    return bool(detailed.mean() > 0.25 and gone.mean() > 0.8)


def _blocks(pixels: np.ndarray) -> np.ndarray:
    return pixels.reshape(BLOCKS, BLOCK, BLOCKS, BLOCK, -1).swapaxes(1, 2).reshape(BLOCKS**2, BLOCK**2, -1)


# An orthonormal basis for a block's mean and its two slopes. A hand over the lens has those, and no more.
_SLOPES = np.linalg.qr(np.column_stack([np.ones(BLOCK**2), *np.indices((BLOCK, BLOCK)).reshape(2, -1)]))[0]
