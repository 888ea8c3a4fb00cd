"""Clouds and their shadows in plain pictures, from how one date differs from another. It works on the overviews."""

import cv2
import numpy as np
from scipy import ndimage

LEAST_AREA, LEAST_PIXELS = 5_000, 400  # square metres, and pixels of the grid; smaller clouds are left to the model
WHITE, BRIGHTER, GREY, SMOOTH = 175, 45, 25, 6  # levels of 255
OPAQUE, VEILED = 0.5, 0.33  # how far the ground has gone towards white
SHARP_EDGE, RIGHT_ANGLES = 0.6, 0.5
FINE = 2  # metres for each pixel, up to which no cloud has a sharp edge
SHADED, DIMMED = 0.72, 0.85  # of the usual light: on average over a shadow, and at its edge
MARGIN = 6  # pixels of the grid, by which a cloud's fringe outreaches what can be measured


def find_clouds(picture: np.ndarray, other: np.ndarray, valid: np.ndarray, step: float, metres: float) -> np.ndarray:
    """Where `picture` is widely much whiter than `other`, and smooth, and is no roof.

    A pixel here is `step` of the grid's, which are `metres` wide.
    """
    # The darkest colour nearby: on real ground that is a shadow or a leaf, and only a veil lifts it everywhere.
    reach = _disc(2 / metres / step)
    dark, usual = (
        cv2.morphologyEx(_darkest(one), cv2.MORPH_OPEN, reach).astype(np.float32) for one in (picture, other)
    )
    grey = _grey(picture)
    roughness = cv2.blur(np.abs(grey - cv2.blur(grey, (5, 5))), (5, 5))
    white = (dark >= WHITE) & (np.maximum.reduce(cv2.split(picture)) - _darkest(picture) <= GREY) & valid
    if not white.any():
        return white
    ground = valid & ~white
    haze = max(0.0, float(np.median((dark - usual)[ground]))) if ground.mean() > 0.3 else 0
    lifted = dark - usual - haze
    opacity = lifted / np.maximum(240 - usual - haze, 40)
    core = white & (lifted >= BRIGHTER) & (opacity >= OPAQUE) & (roughness <= SMOOTH)

    least = max(LEAST_AREA / metres**2, LEAST_PIXELS) / step**2
    thick = _disc(np.sqrt(least) / 10)
    parts, _ = ndimage.label(_opened(white, thick))
    sizes = np.bincount(parts[core], minlength=parts.max() + 1)
    clouds = np.zeros(valid.shape, bool)
    for number, around in enumerate(ndimage.find_objects(parts), 1):
        near = _around(around)
        if sizes[number] >= least and not _is_roof(ndimage.binary_fill_holes(parts[near] == number), grey[near]):
            clouds[near] |= parts[near] == number
    if not clouds.any():
        return clouds
    veiled = _opened((cv2.blur(opacity, reach.shape) >= VEILED) & valid, thick)
    return _reached(veiled & _within(clouds, 0.4) | clouds, clouds)


def with_shadows(
    clouds: np.ndarray, picture: np.ndarray, other: np.ndarray, valid: np.ndarray, step: float
) -> np.ndarray:
    """The clouds grown a little, and the darkened ground that repeats their shapes at one offset."""
    if not clouds.any():
        return clouds
    margin = _disc(MARGIN / step)
    covered = cv2.dilate(clouds.astype(np.uint8), margin) > 0
    clear = valid & ~covered
    if not clear.any():
        return covered
    light, usual = (cv2.blur(one.mean(axis=2, dtype=np.float32), (9, 9)) + 5 for one in (picture, other))
    dimming = np.log(light / usual)
    dimming = np.where(clear, dimming - np.median(dimming[clear]), 0).clip(-1, 1)
    shaded = dimming < np.log(DIMMED)

    mask, (rows, columns) = clouds.astype(np.float32), clouds.shape
    sums, counts = (
        cv2.matchTemplate(np.pad(one.astype(np.float32), ((rows // 2,), (columns // 2,))), mask, cv2.TM_CCORR)
        for one in (dimming, clear)
    )
    row, column = np.unravel_index(np.argmin(sums / np.sqrt(np.maximum(counts, 0.1 * mask.sum()))), sums.shape)
    cast = ndimage.shift(clouds.astype(np.uint8), (row - rows // 2, column - columns // 2), order=0) > 0
    under, around = cast & clear, _within(cast, 0.3) & ~cast & clear
    # A field that was ploughed is darker too, but does not end where the clouds' shape does.
    if not (under.any() and around.any()) or dimming[under].mean() - min(0, dimming[around].mean()) > np.log(SHADED):
        return covered
    shadows = _reached(cast | (_opened(shaded, margin) & _within(cast, 0.1)), cast)
    return covered | (cv2.dilate(shadows.astype(np.uint8), margin) > 0)


def standing_out(covered: np.ndarray, picture: np.ndarray, metres: float) -> np.ndarray:
    """What has sharp edges amid the white. No cloud lies over that; it stands in snow."""
    found = np.zeros(covered.shape, bool)
    if metres > FINE or not covered.any():
        return found
    white, grey = (_darkest(picture) >= WHITE) & covered, _grey(picture)
    parts, _ = ndimage.label(_opened(~white, _disc(2)))
    for number, around in enumerate(ndimage.find_objects(parts), 1):
        near = _around(around)
        part = parts[near] == number
        if covered[near][part].mean() > 0.5 and _is_sharp(part, grey[near]):
            found[near] |= part
    return found


def is_roof(outlined: np.ndarray, picture: np.ndarray) -> bool:
    """For what the model calls a cloud. Its outline is rough, so the shape is taken from the pixels of like colour."""
    if not outlined.any():
        return False
    alike = np.abs(picture - np.median(picture[outlined], axis=0)).max(axis=2) <= GREY
    part = ndimage.binary_fill_holes(_reached(_opened(alike, _disc(2)), outlined))
    return _is_roof(part, _grey(picture))


def _is_sharp(part: np.ndarray, grey: np.ndarray) -> bool:
    rim = _rim(part)
    if not rim.any():
        return False
    near, far = (np.median(cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _disc(radius))[rim]) for radius in (2, 7))
    return bool(near >= SHARP_EDGE * far)


def _is_roof(part: np.ndarray, grey: np.ndarray) -> bool:
    """A roof ends sharply, in straight sides at right angles. A cloud does one of those at the most."""
    if not _is_sharp(part, grey):
        return False
    soft = cv2.GaussianBlur(part.astype(np.float32), (0, 0), 2)
    slopes = (cv2.Scharr(soft, -1, 1, 0) + 1j * cv2.Scharr(soft, -1, 0, 1))[_rim(part)]
    return bool(abs(np.exp(4j * np.angle(slopes)).mean()) >= RIGHT_ANGLES)


def _rim(part: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(part.astype(np.uint8), cv2.MORPH_GRADIENT, _disc(1)) > 0


def _around(place: tuple[slice, ...]) -> tuple[slice, ...]:
    return tuple(slice(max(0, part.start - 8), part.stop + 8) for part in place)


def _grey(picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY).astype(np.float32)


def _darkest(picture: np.ndarray) -> np.ndarray:
    return np.minimum.reduce(cv2.split(picture))


def _within(mask: np.ndarray, share: float) -> np.ndarray:
    """No further from the mask than this share of its own size."""
    return cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 3) <= share * np.sqrt(mask.sum())


def _reached(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    parts, _ = ndimage.label(mask)
    return mask & np.isin(parts, parts[seeds])


def _opened(mask: np.ndarray, disc: np.ndarray) -> np.ndarray:
    return cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, disc) > 0


def _disc(radius: float) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * min(max(1, round(radius)), 25) + 1,) * 2)
