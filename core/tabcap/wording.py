"""A change in words, from its fields. Nothing goes the other way: no code reads a caption to learn a fact."""

import math
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING

from tabcap.categories import COLOURS, OTHER
from tabcap.findings import ninth
from tabcap.results import UNNAMED, Box, Change, centre

if TYPE_CHECKING:
    import inflect

NO_CHANGE = "there is no change"
PLACES = (
    *("in the top left", "at the top", "in the top right"),
    *("on the left", "in the centre", "on the right"),
    *("in the bottom left", "at the bottom", "in the bottom right"),
)
"""Of each ninth of an image."""

_UNCOUNTED = {"water", "floodwater", "vegetation", "bare ground", "farmland", "grass", "sand", "snow", "rubble"}
_UNCOUNTED |= {"luggage", "baggage", "debris", "equipment", "furniture", "gravel", "litter", "mud", "rubbish", "smoke"}
_ARTICLE = re.compile(r"^(an?|the) ", re.IGNORECASE)
_NUMBERS = ("two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")

# Importing inflect takes over a second, so it is not asked about words that can only go one way, nor the usual plurals.
_PLAIN_VOWEL = re.compile(r"[ai]|o[^nu]|[àâäéèêîïöô]", re.IGNORECASE)
_PLAIN_CONSONANT = re.compile(r"[bcdfgjklmnpqrstvwz][hlr]?[aeiou]|s[ckmnpqtw][aeiour]|h[aiu]|ye")
_PLURALS = {noun: f"{noun}s" for noun in ("animal", "building", "car", "field", "item", "object", "road", "vehicle")}
_PLURALS["person"] = "people"


def one(noun: str, colour: str | None = None, category: str | None = None) -> str:
    """With its article: a bus, an hourglass, water, a red car, a person in blue."""
    if colour is None and _ARTICLE.match(noun):
        return noun
    bare = _ARTICLE.sub("", noun)
    phrase = _coloured(bare, colour, category)
    return phrase if bare.lower() in _UNCOUNTED else f"{_article(phrase)} {phrase}"


def the(noun: str, colour: str | None = None, category: str | None = None) -> str:
    return f"the {_coloured(_ARTICLE.sub('', noun), colour, category)}"


def several(noun: str, colour: str | None = None, category: str | None = None) -> str:
    """The plural: buses, shelves, people in blue, patches of water."""
    bare = _ARTICLE.sub("", noun)
    if bare.lower() in _UNCOUNTED:
        return f"patches of {_coloured(bare, colour, category)}"
    return _coloured(_PLURALS.get(bare) or _plural(bare), colour, category)


def counted(count: int, noun: str, colour: str | None = None, category: str | None = None) -> str:
    """A bus, three buses, and past a dozen a round number: about 25 buses."""
    if count == 1:
        return one(noun, colour, category)
    number = _NUMBERS[count - 2] if count <= len(_NUMBERS) + 1 else f"about {5 * round(count / 5)}"
    return f"{number} {several(noun, colour, category)}"


def _coloured(noun: str, colour: str | None, category: str | None) -> str:
    """A person's colour is that of their clothes. A caller's noun may hold a colour already."""
    if colour is None or set(noun.lower().split()) & set(COLOURS):
        return noun
    return f"{noun} in {colour}" if category == "person" else f"{colour} {noun}"


@lru_cache(maxsize=4096)
def _article(phrase: str) -> str:
    if _PLAIN_VOWEL.match(phrase):
        return "an"
    return "a" if not phrase or _PLAIN_CONSONANT.match(phrase) else _english().a(phrase).partition(" ")[0]


@lru_cache(maxsize=4096)
def _plural(noun: str) -> str:
    if not noun.strip():  # a label may name no object, and inflect refuses that
        return noun
    return f"{noun}s" if noun[-2:].isupper() else _english().plural_noun(noun)  # inflect would give "UAVS"


@cache
def _english() -> "inflect.engine":
    import inflect

    return inflect.engine()


def label(change: Change) -> str:
    """What happened, without the place, which misleads once a tile is part of a larger scene."""
    if change.event is None or change.object is None:
        return change.caption
    before, after = change.before_object, change.after_object
    if before and after and before != after:
        if change.object != UNNAMED:  # on land it is the leading cover's finer noun, or the caller's own
            before, after = (change.object, after) if change.event == "disappeared" else (before, change.object)
        return f"{one(before)} has become {one(after)}"
    return f"{one(change.object, change.colour, change.category)} has {change.event}"


def place_in(frame: Box, box: Box) -> str:
    (left, top, right, bottom), (x, y) = frame, centre(box)
    return PLACES[ninth(max(0, x - left) / (right - left), max(0, y - top) / (bottom - top))]


def caption_of(changes: Sequence[Change], frame: Box) -> str:
    """For what a filter or a review leaves of a pair's changes: it tells of the first, with all of its kind."""
    first = changes[0]
    kind = [change for change in changes if (change.category, change.event) == (first.category, first.event)]
    if len(kind) == 1 or not (first.event and first.category and first.object):
        return first.caption
    is_one_noun = all(change.object == first.object for change in kind)
    noun = first.object if is_one_noun else UNNAMED if first.category == OTHER else first.category
    central = min(kind, key=lambda change: sum(math.dist(centre(change.box), centre(other.box)) for other in kind))
    return f"{counted(len(kind), noun)} have {first.event} {place_in(frame, central.box)}"
