"""Clouds and their shadows in satellite imagery with near infrared, by ukis-csmask (Wieland et al., 2019).

Its network sees one date. What it marks counts only where the other date shows that the ground is otherwise.
"""

import os
import warnings
from importlib.util import find_spec

import cv2
import numpy as np
from scipy import ndimage

from tabcap_clients.jobs.land.prepare.reflectance import Bands
from tabcap_clients.jobs.land.shapes import large_parts

ROLES = ("blue", "green", "red", "nir")
METRES = 30  # for each pixel, which it was trained on
CLOUD, SHADOW = 1, 2
LEAST_M2 = 30_000  # a smaller one is as often a new roof
BRIGHTER, DARKER = 0.025, 0.8  # a cloud adds this to the blue, and a shadow leaves this share of the near infrared
HAZY = 0.05  # the darkest blue of imagery whose atmosphere has not been corrected
MARGIN = 60  # metres of fringe


def is_available() -> bool:
    """It runs on ONNX Runtime, which a client that only calls a server may lack."""
    return all(map(find_spec, ("onnxruntime", "ukis_csmask")))


def find_infrared_clouds(date: Bands, other: Bands, metres: float) -> np.ndarray:
    """From reflectance with its haze, and NaN where it is unseen."""
    blue, least = date["blue"] - other["blue"], max(4, LEAST_M2 / metres**2)
    valid = np.isfinite(blue)
    brighter = np.nan_to_num(blue - np.median(blue[valid])) if valid.any() else np.zeros(blue.shape)
    if not large_parts(brighter >= BRIGHTER, least).any():  # which spares the network
        return np.zeros(blue.shape, bool)
    classes = _classes(date, metres) * valid
    clouds = _parts_where(classes == CLOUD, brighter, BRIGHTER, least)
    if not clouds.any():
        return clouds
    dimming = np.nan_to_num(np.log(other["nir"].clip(1e-3) / date["nir"].clip(1e-3)))
    shadows = _parts_where(classes == SHADOW, dimming - np.median(dimming[valid]), -np.log(DARKER), least)
    return ndimage.binary_dilation(clouds | shadows, iterations=max(1, round(MARGIN / metres)))


def _classes(date: Bands, metres: float) -> np.ndarray:
    from ukis_csmask.mask import CSmask

    rows, columns = date["blue"].shape
    size = [max(1, round(length * min(1, metres / METRES))) for length in (columns, rows)]
    bands = np.dstack([np.nan_to_num(date[role], nan=np.nanmedian(date[role])) for role in ROLES])
    image = cv2.resize(bands.clip(0, 1).astype(np.float32), size, interpolation=cv2.INTER_AREA)
    level = "l1c" if np.nanpercentile(date["blue"], 0.5) >= HAZY else "l2a"
    threads = int(os.environ.get("TABCAP_THREADS") or 0)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of images smaller than its tiles
        classes = CSmask(
            image, list(ROLES), level, intra_op_num_threads=threads, providers=["CPUExecutionProvider"]
        ).csm[..., 0]
    return cv2.resize(classes, (columns, rows), interpolation=cv2.INTER_NEAREST_EXACT)


def _parts_where(mask: np.ndarray, values: np.ndarray, least_mean: float, least_size: float) -> np.ndarray:
    parts, count = ndimage.label(large_parts(mask, least_size))
    return np.append(False, ndimage.mean(values, parts, np.arange(1, count + 1)) >= least_mean)[parts]
