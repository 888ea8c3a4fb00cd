"""Reference paragraphs for CLEVR scenes, from the templates of the MCCFormers paper (table 8)."""

from collections.abc import Iterable, Sequence

import numpy as np

from tabcap_training.data.pairs import Split

SPLITS: tuple[Split, ...] = ("train", "train", "train", "train", "val", "test")  # by scene number: the paper's 4:1:1

# CLEVR-Multi-Change has no colour or material changes, so those two sets of five are ours.
CLEVR = {
    "add": (
        "a {new} has been added",
        "a {new} shows up",
        "there is a new {new}",
        "a new {new} is visible",
        "someone added a {new}",
    ),
    "delete": (
        "the {old} has disappeared",
        "the {old} is no longer there",
        "the {old} is missing",
        "there is no longer a {old}",
        "someone removed the {old}",
    ),
    "move": (
        "the {old} changed its location",
        "the {old} is in a different location",
        "the {old} was moved from its original location",
        "the {old} has been moved",
        "someone changed location of the {old}",
    ),
    "replace": (
        "the {old} was replaced by a {new}",
        "a {new} replaced the {old}",
        "a {new} is in the original position of {old}",
        "the {old} gave up its position to a {new}",
        "someone replaced the {old} with a {new}",
    ),
    "color": (
        "the {old} turned {color}",
        "the {old} became {color}",
        "the {old} changed to {color}",
        "the {old} is now {color}",
        "someone painted the {old} {color}",
    ),
    "material": (
        "the {old} turned {material}",
        "the {old} became {material}",
        "the {old} changed to {material}",
        "the {old} is now {material}",
        "someone made the {old} {material}",
    ),
}
EVENTS = {
    "add": "appeared",
    "delete": "disappeared",
    "drop": "disappeared",
    "move": "moved",
    "replace": "replaced",
    "color": "recolored",
    "material": "retextured",
}


def paragraph(sentences: Iterable[str]) -> str:
    """Sentences end in a full stop, which is all that separates them for MCCFormers."""
    return " ".join(f"{sentence.strip(' .')}." for sentence in sentences)


def five_paragraphs(wordings: Sequence[Sequence[str]], rng: np.random.Generator) -> tuple[str, ...]:
    """References that differ in wording and in sentence order, given each change's possible sentences."""
    shuffled = [rng.permutation(sentences) for sentences in wordings]
    return tuple(paragraph(rng.permutation([each[index % len(each)] for each in shuffled])) for index in range(5))
