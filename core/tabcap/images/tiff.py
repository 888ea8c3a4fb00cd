"""TIFFs as sensors and GIS programs write them: deep, float or many-band, with no-data values and masks."""

import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from tabcap.errors import InputError
from tabcap.images.picture import STRIP_PIXELS, Opened, Picture, check_size, find_hidden, is_sideways, upright

TRUE_COLOUR = (("red", "green", "blue"), ("b4", "b3", "b2"))  # the second holds for Sentinel-2 and Landsat 8 and 9
# These are decoded into a buffer of the size that the header states. A JPEG inside a TIFF would state its own.
_BOUNDED = {COMPRESSION[name] for name in ("NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "ZSTD", "LZMA")}
_MEASURED = {PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3}

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # what matters of a damaged file is raised


class Tiff:
    """The first page. An ordinary one is left to `ordinary`, which knows palettes, CMYK and JPEG."""

    def __init__(self, file: tifffile.TiffFile, name: str, ordinary: Callable[[], Opened]) -> None:
        if not file.pages:
            raise ValueError("it is a TIFF that is cut short")
        self._page = page = file.pages.first
        self._name, self._ordinary = name, ordinary
        if page.dtype is None or page.dtype.kind not in "buif" or page.imagedepth > 1 or 0 in page.shaped:
            raise ValueError(f"its shape is {list(page.shape)} and its values are {page.dtype}, which is no picture")
        self._dtype = page.dtype
        _check_page(page, name)
        self.orientation = page.tags.valueof("Orientation", 1)
        self._nodata = None
        with suppress(ValueError):
            self._nodata = float(page.tags.valueof("GDAL_NODATA", ""))
        self._mask = None
        with suppress(IndexError):
            second = file.pages[1].aspage()
            if second.is_mask and second.shape == (page.imagelength, page.imagewidth):
                self._mask = second
        extras = enumerate(page.extrasamples, page.samplesperpixel - len(page.extrasamples))
        self._alpha = next((band for band, kind in extras if kind != EXTRASAMPLE.UNSPECIFIED), None)
        items = ElementTree.fromstring(page.tags.valueof("GDAL_METADATA", "<none/>"))
        self._notes = {(item.get("role"), item.get("sample")): item.text or "" for item in items}
        self._bands, self._unnamed = self._choose_bands()

    @property
    def is_plain(self) -> bool:
        return self._is_ordinary and self._nodata is None and self._mask is None and self._ordinary().is_plain

    @property
    def size(self) -> tuple[int, int]:
        width, height = self._page.imagewidth, self._page.imagelength
        return (height, width) if is_sideways(self.orientation) else (width, height)

    def decode(self) -> Picture:
        picture = self._ordinary().decode() if self._is_ordinary else self._measured()
        hidden = picture.hidden
        if self._mask is not None:
            masked = upright(_read_bands(self._mask, [0], self._name)[..., 0] == 0, self.orientation)
            hidden = masked if hidden is None else masked | hidden
        nodata = self._nodata if self._page.photometric != PHOTOMETRIC.PALETTE else None
        hidden = find_hidden(picture.values, hidden, nodata)
        return replace(picture, values=self._in_declared_units(picture.values), hidden=hidden)

    @property
    def _is_ordinary(self) -> bool:
        page = self._page
        if page.photometric not in _MEASURED:
            return True
        colours = _MEASURED[PHOTOMETRIC(page.photometric)]
        spare = page.samplesperpixel - colours - (self._alpha is not None)
        in_order = self._bands == list(range(colours))
        return self._dtype in (np.uint8, bool) and in_order and not (spare and page.compression in _BOUNDED)

    def _choose_bands(self) -> tuple[list[int], int]:
        bands = [band for band in range(self._page.samplesperpixel) if band != self._alpha]
        if len(bands) < 3:
            return bands[:1], 0
        for role in ("colorinterp", "description"):
            names = {band: self._notes.get((role, str(band)), "").casefold() for band in bands}
            named = {re.sub(r"^(?:sr_)?b0?(?=\d)", "b", name): band for band, name in names.items()}
            for colours in TRUE_COLOUR:
                if all(colour in named for colour in colours):
                    return [named[colour] for colour in colours], 0
        return bands[:3], 0 if self._page.photometric == PHOTOMETRIC.RGB else len(bands)

    def _measured(self) -> Picture:
        alpha = [] if self._alpha is None else [self._alpha]
        bands = upright(_read_bands(self._page, self._bands + alpha, self._name), self.orientation)
        values = bands[..., : len(self._bands)]
        if self._page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE and values.dtype.kind == "u":
            np.subtract(2**self._page.bitspersample - 1, values, out=values)
        return Picture(self._name, values, bands[..., -1] == 0 if alpha else None, self._unnamed)

    def _in_declared_units(self, values: np.ndarray) -> np.ndarray:
        """Two dates of one product can differ in their offset, as Sentinel-2's do."""
        scales, offsets = (
            np.array([self._notes.get((role, str(band)), default) for band in self._bands], np.float32)
            for role, default in (("scale", 1), ("offset", 0))
        )
        if values.dtype == np.uint8 or ((scales == 1).all() and not offsets.any()):
            return values
        scaled = np.multiply(values, scales, dtype=np.float32)
        scaled += offsets
        return scaled


def _check_page(page: tifffile.TiffPage, name: str) -> None:
    depth = page.samplesperpixel * -(-np.max(page.bitspersample).item() // 8)
    check_size(page.imagewidth, page.imagelength, name, depth)
    # A tile is decoded whole, however little of it the picture uses.
    tile = page.tilewidth * page.tilelength * page.tiledepth
    if tile > STRIP_PIXELS + 2 * page.imagewidth * page.imagelength or tile * depth > 2**30:
        raise InputError(
            f"{name} is {page.imagewidth}×{page.imagelength} but has tiles of {page.tilewidth}×{page.tilelength}; "
            "save it with smaller ones",
            "image_too_large",
        )


def _read_bands(page: tifffile.TiffPage, bands: list[int], name: str) -> np.ndarray:
    """Strip by strip or tile by tile, so that the other bands are never held."""
    _check_page(page, name)
    if page.compression not in _BOUNDED:
        raise ValueError(
            f"it has {page.samplesperpixel} {page.dtype} bands in {getattr(page.compression, 'name', 'unknown')} "
            "compression, which only `tabcap raster` reads"
        )
    if any(
        start + count > page.parent.filehandle.size
        for start, count in zip(page.dataoffsets, page.databytecounts, strict=True)
    ):
        raise ValueError("it is a TIFF that is cut short")
    values = np.zeros((page.imagelength, page.imagewidth, len(bands)), page.dtype)
    for segment, (first, _, top, left, _), (_, rows, columns, count) in page.segments(maxworkers=1, buffersize=2**22):
        target = values[top : top + rows, left : left + columns]
        for place, band in enumerate(bands):
            if not first <= band < first + count:
                continue
            if segment is None:  # GDAL leaves out blocks that hold no data
                target[..., place] = page.nodata
            else:
                target[..., place] = segment[0, : len(target), : target.shape[1], band - first]
    return values
