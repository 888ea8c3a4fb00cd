"""A change in words, from its fields. Nothing goes the other way: no code reads a caption to learn a fact."""

import unicodedata

from tabcap.results import UNNAMED, Change

_UNCOUNTED = {
    "water",
    "floodwater",
    "vegetation",
    "bare ground",
    "farmland",
    "grass",
    "sand",
    "snow",
    "rubble",
    "luggage",
}
_IRREGULAR = {"person": "people", "man": "men", "woman": "women", "child": "children", "mouse": "mice"}
_IRREGULAR |= {"goose": "geese", "wolf": "wolves", "knife": "knives", "deer": "deer", "sheep": "sheep", "elk": "elk"}
_CONSONANT_SOUNDS = ("uni", "use", "uti", "eu", "one")


def one(noun: str) -> str:
    """With its article: a bus, an animal, water."""
    if noun in _UNCOUNTED or noun.lower().startswith(("a ", "an ", "the ")):
        return noun
    letters = unicodedata.normalize("NFD", noun.lower())
    vowel = letters.startswith(tuple("aeiou")) and not letters.startswith(_CONSONANT_SOUNDS)
    return f"{'an' if vowel else 'a'} {noun}"


def several(noun: str) -> str:
    """The plural: buses, people, patches of water."""
    if noun in _UNCOUNTED:
        return f"patches of {noun}"
    first, space, last = ("object" if noun == UNNAMED else noun).rpartition(" ")
    return first + space + _IRREGULAR.get(last, trained_plural(last))


def trained_plural(noun: str) -> str:
    """As it stands in the vocabulary of a model that learns its nouns. Stored checkpoints depend on this rule."""
    if noun == "person":
        return "people"
    if noun.endswith("y") and noun[-2:-1] not in "aeiou":
        return noun[:-1] + "ies"
    return noun + ("es" if noun.endswith(("s", "x", "ch", "sh")) else "s")


def label(change: Change) -> str:
    """What happened, without the place, which misleads once a tile is part of a larger scene."""
    if change.event is None or change.object is None:
        return change.caption
    before, after = change.before_object, change.after_object
    if before and after and before != after:
        if change.object != UNNAMED:  # on land it is the leading cover's finer noun, or the caller's own
            before, after = (change.object, after) if change.event == "disappeared" else (before, change.object)
        return f"{one(before)} has become {one(after)}"
    return f"{one(change.object)} has {change.event}"
