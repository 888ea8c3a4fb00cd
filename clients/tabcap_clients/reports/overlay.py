"""One picture of a result: both images with their attention, each change outlined and named, and the captions."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tabcap.alignment import aligned_before, shown_by_both
from tabcap.images import ImageSource, read_pair
from tabcap.results import Box, Change, Outline, PatchValues, Result

_PAPER, _INK, _MUTED = "#12161d", "#f4f6f8", "#9aa5b1"
_CHANGED, _UNCHANGED, _BOX = "#ffb224", "#4cc38a", "#5ce1ff"
_HEAT = np.array([(120, 28, 160), (235, 60, 80), (255, 150, 30), (255, 235, 110)])  # weak to strong
_STRONG, _FAINT = 0.55, 0.3  # the heat's opacity; outlines say more than it does, and must not be drowned
_PANEL = (560, 560)
_NARROWEST = 300  # a panel's room, so that text fits under a tall image
_MARGIN = 20
_MOST_NAMED = 6  # with more changes than this, their names would cover the picture
_LINE, _HEADING_LINE = 30, 36
_SYSTEM_FONTS = ("DejaVuSans.ttf", "Arial.ttf", "arial.ttf")  # Linux, macOS, Windows


def draw_heat(image: Image.Image, grid: PatchValues, opacity: float = _STRONG) -> Image.Image:
    """Tint each patch by its share of the map's peak, with no smoothing: the model knows nothing finer.

    The tint fades with the map's sum, so that a map resting on CLS leaves the image as it is.
    """
    values = np.asarray(grid, np.float64).clip(min=0)
    share = values / max(values.max(), 1e-12)
    stops = np.linspace(0, 1, len(_HEAT))
    colour = [np.interp(share, stops, channel) for channel in _HEAT.T]
    alpha = 255 * opacity * np.sqrt(share) * min(1, values.sum())
    heat = Image.fromarray(np.rint(np.dstack([*colour, alpha])).astype(np.uint8))
    heat = heat.resize(image.size, Image.Resampling.NEAREST)
    return Image.alpha_composite(image.convert("RGBA"), heat).convert("RGB")


def draw_overlay(before: ImageSource, after: ImageSource, result: Result) -> Image.Image:
    """Both images side by side, in the after image's proportions, as the model compares them."""
    scale = min(_PANEL[0] / result.size[0], _PANEL[1] / result.size[1])
    width, height = (max(1, round(side * scale)) for side in result.size)
    column = max(width, _NARROWEST) + _MARGIN
    top = _MARGIN + 26
    listed = result.changes if len(result.changes) > 1 else []
    room = 2 * column - _MARGIN
    heading = textwrap.wrap(result.caption, room // 13) or [""]
    text_top = top + height + _MARGIN + 14 + (len(heading) - 1) * _HEADING_LINE  # of the heading's last line
    lines = len(listed) + len(result.warnings)
    page = Image.new("RGB", (2 * column + _MARGIN, text_top + 44 + lines * _LINE + _MARGIN), _PAPER)
    draw, outlined = ImageDraw.Draw(page), any(change.outline for change in result.changes)

    for index, (side, pixels) in enumerate(zip(("before", "after"), _as_compared(before, after, result), strict=True)):
        panel = Image.fromarray(pixels).resize((width, height), Image.Resampling.LANCZOS)
        if result.attention:
            panel = draw_heat(panel, getattr(result.attention, side), _FAINT if outlined else _STRONG)
        _draw_changes(panel, result.changes, side, scale)
        left = _MARGIN + index * column
        page.paste(panel, (left, top))
        title = "before, aligned" if side == "before" and result.alignment else side
        draw.text((left, top - 10), title.upper(), _MUTED, _font(15, side), anchor="ls")

    for index, line in enumerate(reversed(heading)):
        _write(draw, (_MARGIN, text_top - index * _HEADING_LINE), line, _INK, 28, room)
    verdict, colour = ("changed", _CHANGED) if result.changed else ("unchanged", _UNCHANGED)
    y = text_top + 34
    draw.ellipse((_MARGIN, y - 5, _MARGIN + 10, y + 5), colour)
    kind = _kind(result.changes[0]) if len(result.changes) == 1 else ""
    facts = verdict, kind, f"score {result.score:.2f}", f"{result.model.name}, version {result.model.version}"
    details = "  ·  ".join(filter(None, facts))
    _write(draw, (_MARGIN + 20, y), details, _MUTED, 16, room - 20)
    for number, change in enumerate(listed, 1):
        y += _LINE
        _draw_tag(draw, _MARGIN, y - 11, str(number))
        _write(
            draw, (_MARGIN + 32, y), "  ·  ".join(filter(None, (change.caption, _kind(change)))), _INK, 18, room - 32
        )
    for warning in result.warnings:
        y += _LINE
        _write(draw, (_MARGIN, y), warning.message, _CHANGED, 16, room)
    return page


def _as_compared(before: ImageSource, after: ImageSource, result: Result) -> list[np.ndarray]:
    """After an alignment, what only one picture shows is dimmed, since it was ignored."""
    first, second = read_pair(before, after)
    if result.alignment is None:
        return [first, second]
    shared = shown_by_both(np.array(result.alignment.matrix), (first.shape[1], len(first)), result.size)[..., None]
    pair = aligned_before(first, second, result.alignment), second
    return [np.where(shared, pixels, pixels // 3) for pixels in pair]


def _kind(change: Change) -> str:
    return ": ".join(dict.fromkeys(name for name in (change.category, change.object) if name))


def _noun(change: Change, side: str) -> str | None:
    """`object` is the finest name, and belongs to the image that the change is named after."""
    leads = side == ("before" if change.event == "disappeared" else "after")
    told_apart = change.before_object or change.after_object
    return getattr(change, f"{side}_object") if told_apart and not leads else change.object


def _draw_changes(panel: Image.Image, changes: Sequence[Change], side: str, scale: float) -> None:
    draw, tags = ImageDraw.Draw(panel), []
    for number, change in enumerate(changes, 1):
        box = getattr(change, f"{side}_box") if change.before_box and change.after_box else change.box
        if change.outline:
            _draw_outline(draw, change.outline, scale)
        else:
            _draw_box(draw, box, scale)
        noun = _noun(change, side) if len(changes) <= _MOST_NAMED else None
        tags.append(
            (_tag_point(change, box), " ".join(str(word) for word in (len(changes) > 1 and number, noun) if word))
        )
    for (x0, y0), words in tags:  # last, so that no line runs through one
        if words:
            x = min(round(x0 * scale), panel.width - _tag_width(words))
            _draw_tag(draw, max(0, x), max(0, round(y0 * scale) - 23), words)


def _tag_point(change: Change, box: Box) -> tuple[float, float]:
    """An outline's highest point, since the corner of its box may lie on a neighbour."""
    x0, y0, x1, y1 = box
    points = ((x, y) for polygon in change.outline or () for x, y in polygon[0] if x0 <= x <= x1 and y0 <= y <= y1)
    return min(points, key=lambda point: point[::-1], default=(x0, y0))


def _draw_outline(draw: ImageDraw.ImageDraw, outline: Outline, scale: float) -> None:
    rings = [[(x * scale, y * scale) for x, y in ring] for polygon in outline for ring in polygon]
    for colour, width in ((_PAPER, 4), (_BOX, 2)):
        for ring in rings:
            draw.line(ring, colour, width)


def _draw_box(draw: ImageDraw.ImageDraw, box: Box, scale: float) -> None:
    x0, y0, x1, y1 = (round(edge * scale) for edge in box)
    x1, y1 = max(x0, x1 - 1), max(y0, y1 - 1)
    draw.rectangle((x0 - 1, y0 - 1, x1 + 1, y1 + 1), outline=_PAPER, width=4)
    draw.rectangle((x0, y0, x1, y1), outline=_BOX, width=2)


def _tag_width(words: str) -> int:
    return max(22, round(_font(16, words).getlength(words)) + 8)


def _draw_tag(draw: ImageDraw.ImageDraw, x: int, y: int, words: str) -> None:
    width = _tag_width(words)
    draw.rectangle((x, y, x + width, y + 22), _BOX)
    draw.text((x + width / 2, y + 11), words, _PAPER, _font(16, words), anchor="mm")


def _write(draw: ImageDraw.ImageDraw, start: tuple[int, int], text: str, colour: str, size: int, room: int) -> None:
    """One line, in smaller type if it would not fit."""
    text = " ".join(text.split()).replace("×", "x")  # which Pillow's own font lacks
    fitting = size * min(1, room / max(1, _font(size, text).getlength(text)))
    draw.text(start, text, colour, _font(max(6, int(fitting)), text), anchor="lm")


def _font(size: int, text: str) -> ImageFont.ImageFont | ImageFont.FreeTypeFont:
    """Pillow's own has no accents and no other alphabets, which a user's classes may have."""
    if not text.replace("·", "").isascii():
        for name in _SYSTEM_FONTS:
            with suppress(OSError):
                return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)
