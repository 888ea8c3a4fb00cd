"""Masks whose values or colours are classes, and the `labelmap.txt` that names the colours."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from tabcap.errors import SetupError
from tabcap.images import check_size
from tabcap_training.data.labels.listing import class_name, read_lines
from tabcap_training.data.labels.notes import OTHERS, Notes

Colour = tuple[int, ...]
FIRST_COLOUR_VALUE = 1000  # past every value that a colour mask has by its largest channel
_COLOUR = r"(\d{1,3}) *, *(\d{1,3}) *, *(\d{1,3})"
_FRINGE = 0.01  # a colour with less of a value's pixels is taken for a soft edge


def read_mask(path: Path, colours: Mapping[Colour, int] | None = None) -> np.ndarray:
    """A mask's values as stored: palette indices, 16 bits, or a colour's largest channel. A JPEG holds one class.

    `colours` gives some colours a value of their own.
    """
    with _opened(path) as image:
        upright = ImageOps.exif_transpose(image)
        several = len(image.getbands()) > 1
        shown = _shown(upright) if several or (colours and image.mode == "P") else None
        values = shown.max(axis=2) if several and shown is not None else np.asarray(upright)
        if image.format == "JPEG":
            return (255 * (values > 127)).astype(np.uint16)
        values = values.astype(np.uint16)
        if shown is not None:
            for colour, value in (colours or {}).items():
                values[(shown == colour).all(axis=2)] = value
        return values


def name_colours(
    masks: list[Path], classes: dict[str, str], labelmap: Path | None, notes: Notes
) -> tuple[dict[Colour, int], dict[str, str]]:
    """A value for each colour that `classes` names, as R,G,B or through the label map; and every value's noun."""
    names = _read_labelmap(labelmap) if labelmap and masks else {}
    nouns = {colour: classes.get(name, "" if name == "background" else name) for colour, name in names.items()}
    if classes:  # the other colours go by their values
        nouns = {colour: noun for colour, noun in nouns.items() if names[colour] in (*classes, "background")}
    nouns |= {_colour(match): noun for key, noun in classes.items() if (match := re.fullmatch(_COLOUR, key))}
    for colour in sorted(names.keys() - nouns.keys()):
        if not classes.get(str(max(colour)), classes.get(OTHERS)):
            notes.add("left out {} of the label map, to which --class gives no noun", "colour", f'"{names[colour]}"')
    _check_shared_values(masks, set(nouns), names, classes, notes)
    values = {colour: value if noun else 0 for value, (colour, noun) in enumerate(nouns.items(), FIRST_COLOUR_VALUE)}
    for colour, noun in nouns.items():
        if noun:
            notes.teach(_describe(colour, names), noun)
    return values, classes | {str(values[colour]): noun for colour, noun in nouns.items() if noun}


def _check_shared_values(
    masks: list[Path], named: set[Colour], names: dict[Colour, str], classes: dict[str, str], notes: Notes
) -> None:
    """Red and green are both 128 in VOC's colours, and may never meet in one mask."""
    by_value: dict[int, Counter[Colour]] = defaultdict(Counter)
    for path in masks:
        with _opened(path) as image:
            if len(image.getbands()) > 2 and image.format != "JPEG":
                for count, colour in Image.fromarray(_shown(image)).getcolors(2**16) or ():
                    if isinstance(colour, tuple) and colour not in named:
                        by_value[max(colour)][colour] += count
    for value, counts in by_value.items():
        colours = [_describe(colour, names) for colour, count in counts.items() if count >= _FRINGE * counts.total()]
        if len(colours) > 1 and classes.get(str(value)):
            raise SetupError(
                f"{masks[0].parent}: {len(colours)} colours share the value {value}, their largest channel: "
                f"{' and '.join(colours[:6])}. Name each that you mean as --class R,G,B=NOUN"
                + (" or by its name in labelmap.txt" if names else "")
            )
        if len(colours) > 1 and (noun := classes.get(str(value), classes.get(OTHERS))):
            for described in colours:
                notes.add(f'merged {{}} into "{noun}" as the value {value}', "colour", f"({described})")


def _read_labelmap(path: Path) -> dict[Colour, str]:
    """CVAT's lines are NAME:R,G,B:PARTS:ACTIONS."""
    names: dict[Colour, str] = {}
    for number, line in enumerate(read_lines(path), 1):
        name, _, rest = class_name(line).partition(":")
        text = rest.partition(":")[0].strip()
        if not line or line.startswith("#") or (rest and not text):  # CVAT may give a class no colour
            continue
        if not (match := re.fullmatch(_COLOUR, text)):
            raise SetupError(f'{path}, line {number}: "{line[:60]}" is not NAME:R,G,B::')
        if (other := names.setdefault(_colour(match), name.strip())) != name.strip():
            raise SetupError(f'{path}, line {number}: "{name}" has the colour of "{other}", so masks cannot part them')
    return names


def _colour(match: re.Match[str]) -> Colour:
    return tuple(map(int, match.groups()))


def _describe(colour: Colour, names: dict[Colour, str]) -> str:
    return ",".join(map(str, colour)) + (f" ({names[colour]})" if colour in names else "")


def _shown(image: Image.Image) -> np.ndarray:
    """Black where it is fully transparent."""
    rgba = np.asarray(image.convert("RGBA"))
    return rgba[..., :3] * (rgba[..., 3:] > 0)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            check_size(*image.size, f"the mask {path}")
            yield image
    except (OSError, Image.DecompressionBombError) as error:
        raise SetupError(f"the mask {path} cannot be read: {getattr(error, 'strerror', None) or error}") from error
