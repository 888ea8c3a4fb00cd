"""Which band is which: what each one measures, and the ones that all dates have in common."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest

from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from tabcap import SetupError
from tabcap_clients.jobs.land.open.alpha import Alpha
from tabcap_clients.jobs.land.open.names import path_of

COLOURS = ("red", "green", "blue")
WAVELENGTHS = {
    "blue": (0.48, 0.04),
    "green": (0.56, 0.04),
    "red": (0.66, 0.04),
    "nir": (0.84, 0.06),
    "swir1": (1.62, 0.08),
    "swir2": (2.2, 0.1),
}
"""The bands that Sentinel-2 and every Landsat since 4 share: their centres and leeway, in micrometres."""
MOST_BANDS = 16  # of a hyperspectral cube, that are compared

_ALIASES = {"near infrared": "nir", "nir08": "nir", "swir16": "swir1", "swir22": "swir2"}
_OTHERS = ("red edge", "rededge", "rededge1", "rededge2", "rededge3", "coastal", "nir09", "cirrus", "pan", "yellow")
_ALIASES |= {name: name for name in (*_OTHERS, *WAVELENGTHS)}
SENTINEL_CLUES = r"\bs2[a-d]?\b|\bt\d\d[a-z]{3}\b|\bb0\d\b|\bb8a\b|\bb1[12]\b"
_SENSORS = {
    r"\bl[cot]0?[89](\b|\d)|\bhls l30\b": {
        "b2": "blue", "b3": "green", "b4": "red", "b5": "nir", "b6": "swir1", "b7": "swir2",
    },
    r"\bl[te]0?[457](\b|\d)": {"b1": "blue", "b2": "green", "b3": "red", "b4": "nir", "b5": "swir1", "b7": "swir2"},
    r"\blm0?[45]": {"b1": "green", "b2": "red", "b3": "nir"},
    r"\blm0?[123]": {"b4": "green", "b5": "red", "b6": "nir"},
    SENTINEL_CLUES: {
        "b2": "blue", "b3": "green", "b4": "red", "b8": "nir", "b11": "swir1", "b12": "swir2",
    },
}  # fmt: skip
"""By what its files' names hold: Landsat's OLI, its TM and ETM+, its two numberings of MSS, and Sentinel-2."""
_USUAL = {"b2": "blue", "b3": "green", "b4": "red"}  # Sentinel-2 and Landsat 8 and 9 agree on these
NOT_LIGHT = re.compile(
    r"\b(scl|aot|wvp|pvi|msk|qa|qa\d\d|bqa|st|saa|sza|vaa|vza|udm2?|fmask|mask|alpha|quality|ang|angles?"
    r"|cld(prb)?|snw(prb)?|clouds?|snow|shadow|prob(ability)?|clp|clm|lwir\d*|[tud]rad|atran|emis|emsd|cdist|nd[vw]i)\b"
)
"""Masks, probabilities, angles, temperatures and indices, as providers name them."""


@dataclass(frozen=True)
class Band:
    dataset: DatasetReader
    index: int
    name: str
    colour: ColorInterp
    """Noted on opening: after a failed read, `colorinterp` raises that read's error again."""
    scale: float = 1
    offset: float = 0
    nodata: float | None = None
    alpha: Alpha | None = None

    @cached_property
    def number(self) -> str:
        """`b4` for `T31UDQ_B04_10m`, or nothing."""
        found = re.findall(r"\bb\d\d?a?\b", words_of(self.name))
        return found[-1] if found else ""

    @cached_property
    def role(self) -> str:
        """A key of `WAVELENGTHS`, `other` for a band that is known to be none of those, or nothing."""
        named = [role for alias, role in _ALIASES.items() if self._is_named(alias)]
        if named:
            return named[0] if named[0] in WAVELENGTHS else "other"
        if self.wavelength:
            near = (role for role, (centre, leeway) in WAVELENGTHS.items() if abs(self.wavelength - centre) < leeway)
            return next(near, "other")
        if self.sensor:
            return _SENSORS[self.sensor].get(self.number, "other")
        return self.colour.name if self.colour.name in COLOURS else _USUAL.get(self.number, "")

    @cached_property
    def sensor(self) -> str | None:
        """A key of `_SENSORS`. A sensor's name is in the file's, and the zero of B04 is itself a sign of Sentinel-2."""
        clues = re.sub(r"[\W_]+", " ", f"{path_of(self.dataset.name).name} {self.name}".casefold())
        return next((pattern for pattern in _SENSORS if self.number and re.search(pattern, clues)), None)

    @cached_property
    def wavelength(self) -> float:
        """In micrometres, or 0 if the file does not say."""
        tags = {name.casefold(): value for name, value in self.dataset.tags(self.index).items()}
        number = re.match(r"\d+\.?\d*", tags.get("wavelength", ""))
        value = float(number[0]) if number else 0
        return value / 1000 if value > 100 else value

    @property
    def is_light(self) -> bool:
        """Not a mask, an angle or a temperature."""
        is_other = self.role not in WAVELENGTHS and NOT_LIGHT.search(words_of(self.name))
        return self.colour != ColorInterp.alpha and not is_other

    def answers_to(self, name: str) -> bool:
        """`B4` finds `T31UDQ_B04_10m.jp2`, and `red` whichever band is red on its sensor."""
        return self._is_named(name) or _ALIASES.get(words_of(name)) == self.role

    def _is_named(self, name: str) -> bool:
        return f" {words_of(name)} " in f" {words_of(self.name)} "


def choose_picture(dates: Sequence[list[Band]], wanted: Sequence[str], names: Sequence[str]) -> list[list[Band]]:
    """For each date three bands, or one for grey. Bands that are known to be unlike are never paired."""
    if wanted and len(wanted) not in (1, 3):
        raise SetupError(f"--bands takes three bands, R,G,B, or one for grey; got {','.join(wanted)}")
    chosen = []
    for bands, name in zip(dates, names, strict=True):
        if wanted:
            chosen.append([_find(bands, one, name) for one in wanted])
            continue
        light = [band for band in bands if band.is_light] or bands
        colours = [_best([band for band in light if band.role == role], role, name) for role in COLOURS]
        chosen.append([band for band in colours if band] if all(colours) else light[: 3 if len(light) >= 3 else 1])
    known = [date for date, picture in enumerate(chosen) if all(band.role or band.number for band in picture)]
    # The dates in true colour set the standard, so that a message names the band that is missing.
    known.sort(key=lambda date: tuple(band.role for band in chosen[date]) != COLOURS)
    for date in known[1:]:
        standard, theirs = chosen[known[0]], names[known[0]]
        for band, own in zip_longest(standard, chosen[date]):
            if band and not (own and _alike(band, own)):
                raise SetupError(_unlike(own if wanted else None, dates[date], names[date], band, theirs))
    return chosen


def is_guess(bands: list[Band], picture: list[Band]) -> bool:
    return tuple(band.role for band in picture) != COLOURS and sum(band.is_light for band in bands) > len(picture)


def choose_spectrum(dates: Sequence[list[Band]], names: Sequence[str]) -> list[list[Band]]:
    """The bands of light that every date has, in one order."""
    lights = [[band for band in bands if band.is_light and band.colour != ColorInterp.palette] for bands in dates]
    roles = [role for role in WAVELENGTHS if all(any(band.role == role for band in bands) for bands in lights)]
    chosen = [
        [best for role in roles if (best := _best([band for band in bands if band.role == role], role, name))]
        for bands, name in zip(lights, names, strict=True)
    ]
    if {*COLOURS, "nir"} <= set(roles):  # what lies beside those under an unknown name is seldom light
        return chosen
    # Bands of unknown meaning are paired by their places, if every date has the same ones.
    unknown = [[band for band in bands if not band.role] for bands in lights]
    if len({tuple(band.number for band in bands) for bands in unknown}) == 1:
        step = len(unknown[0]) // MOST_BANDS + 1
        chosen = [known + rest[::step] for known, rest in zip(chosen, unknown, strict=True)]
    return chosen


def describe(bands: list[Band], chosen: list[Band]) -> str:
    """By short names, or else by their places among `bands`."""
    return ", ".join(band.name if 0 < len(band.name) <= 12 else str(bands.index(band) + 1) for band in chosen)


def titles(bands: list[Band], chosen: list[Band]) -> str:
    """For people: B04 (red), B03 (green), B02 (blue)."""
    return ", ".join(_title(band) if band.role or band.number else describe(bands, [band]) for band in chosen)


def without_repeats(bands: list[Band]) -> list[Band]:
    """Of a band that a folder holds at several resolutions, the finest."""
    finest: dict[str, int] = {}
    for band in bands:
        finest[band.number] = max(finest.get(band.number, 0), band.dataset.width)
    return [band for band in bands if not band.number or band.dataset.width == finest[band.number]]


def _unlike(own: Band | None, bands: list[Band], name: str, theirs: Band, their_name: str) -> str:
    if own is None and not any(_alike(theirs, band) for band in bands):
        return (
            f"{name} has no {_title(theirs)}, which {their_name} has; add it, or choose bands that both have with "
            f"--bands (its bands are: {_listed(bands)})"
        )
    return (
        f"the dates number their bands differently: {_title(theirs)} of {their_name} would be compared with "
        f"{_title(own) if own else 'another band'} of {name}; choose the bands by name, as in --bands nir,red,green"
    )


def _alike(first: Band, second: Band) -> bool:
    if first.role in WAVELENGTHS and second.role in WAVELENGTHS:
        return first.role == second.role
    return first.number == second.number and (first.role == second.role or not (first.role and second.role))


def _title(band: Band) -> str:
    written = re.findall(r"(?i)(?<![a-z0-9])b\d\d?a?(?![a-z0-9])", band.name)
    known = band.role if band.role in WAVELENGTHS else ""
    return f"{written[-1]} ({known})" if written and known else written[-1] if written else known or band.name


def _best(bands: list[Band], role: str, source: str) -> Band | None:
    """A band's own file goes before a ready-made picture, and of a cube's many the nearest in wavelength."""
    if not bands:
        return None
    own_files = [band for band in bands if band.dataset.count == 1]
    if own_files:  # the finest, and of Sentinel-2's two near infrareds the broad one
        finest = max(band.dataset.width for band in own_files)
        own_files = [band for band in own_files if band.dataset.width == finest]
        own_files = [band for band in own_files if "nir08" not in words_of(band.name)] or own_files
    if len(own_files) > 1:
        raise SetupError(f"{source} holds several {role} bands: {_listed(own_files)}; give each date its own folder")
    return min(own_files or bands, key=lambda band: abs(band.wavelength - WAVELENGTHS[role][0]))


def _find(bands: list[Band], name: str, source: str) -> Band:
    if name.isdecimal():
        # Among the files B02, B03, B04 and B08, 4 means B04 and not the fourth file.
        numbered = bands[0].dataset is not bands[-1].dataset and any(band.number for band in bands)
        matches = (
            [band for band in bands if band.answers_to(f"B{name}")] if numbered else bands[int(name) - 1 : int(name)]
        )
    else:
        matches = [band for band in bands if band.answers_to(name)]
        if (role := _ALIASES.get(words_of(name), "")) in WAVELENGTHS:
            matches = list(filter(None, [_best([band for band in matches if band.role == role], role, source)]))
    if len(matches) != 1:
        cause = f"{len(matches)} bands that match" if matches else "no band"
        raise SetupError(f'{source} has {cause} "{name}"; its bands are: {_listed(bands)}')
    return matches[0]


def _listed(bands: Iterable[Band]) -> str:
    named = (band.name if band.dataset.count == 1 and band.name else f"{band.index} {band.name}" for band in bands)
    return ", ".join(name.strip() for name in list(named)[:30])


def words_of(name: str) -> str:
    return " ".join(re.sub(r"^(?:band|b)0*(?=\d)", "b", word) for word in re.findall(r"[^\W_]+", name.casefold()))
