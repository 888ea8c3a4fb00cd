"""Captions for labelled changes. They are training targets only: a served caption always comes from the decoder."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tabcap.findings import EVENTS, LINKS, ONE, OTHER_COVER, SECOND, SEVERAL, Findings, Second, ninth
from tabcap.results import Transition
from tabcap.wording import NO_CHANGE, PLACES, one, several

# Table 12 of the TAB paper.
PAPER_TEMPLATES = {
    "appeared": ("the {} has appeared", "the {} has been newly placed", "the {} has been added"),
    "disappeared": ("the {} has disappeared", "the {} is missing", "the {} is gone", "the {} is no longer there"),
    "moved": ("the {} has moved",),  # the paper has no moves
    "none": (
        "no change was made",
        NO_CHANGE,
        "the two scenes seem identical",
        "the scene is the same as before",
        "the scene remains the same",
        "nothing has changed",
        "nothing was modified",
        "no change has occurred",
        "there is no difference",
    ),
}


@dataclass(frozen=True)
class Fact:
    """One change, with its area and centre as shares of the image. A move is placed where it ends."""

    object: str
    event: str
    area: float
    x: float
    y: float


def place(x: float, y: float) -> str:
    return PLACES[ninth(x, y)]


def main_change(facts: Sequence[Fact]) -> tuple[Fact, int]:
    """Of the object and event that cover the most: the change that stands for them, and how many there are.

    It is the one nearest to their common centre, since at that centre itself there is often nothing.
    """
    groups = defaultdict(list)
    for fact in facts:
        groups[fact.object, fact.event].append(fact)
    group = max(groups.values(), key=lambda members: sum(fact.area for fact in members))
    area = sum(fact.area for fact in group)
    x, y = sum(fact.x * fact.area for fact in group) / area, sum(fact.y * fact.area for fact in group) / area
    return min(group, key=lambda fact: math.hypot(fact.x - x, fact.y - y)), len(group)


def describe(facts: Sequence[Fact]) -> str:
    if not facts:
        return NO_CHANGE
    main, count = main_change(facts)
    noun = main.object or "object"
    subject = f"{several(noun)} have" if count > 1 else f"{one(noun)} has"
    return f"{subject} {main.event} {place(main.x, main.y)}"


def slotted(findings: Findings) -> str:
    """An outliner's sentence, with slots where the nouns go."""
    if findings.event is None:
        return NO_CHANGE
    second = findings.second
    subject = SEVERAL if findings.several else ONE
    if second.link == "together":
        subject = f"{subject} and {SECOND}"
    sentence = f"{subject} {'have' if findings.several or second.link == 'together' else 'has'} {findings.event}"
    if second.link == "beside":
        return f"{sentence} beside {SECOND}"
    if findings.other_cover:
        link = {"appeared": "in place of", "disappeared": "to leave", "changed": "from", "moved": "from"}
        sentence += f" {link[findings.event]} {OTHER_COVER}"
    sentence += f" {PLACES[findings.ninth]}"
    if second.link != "apart":
        return sentence
    verb = "" if second.event == findings.event else f" {'have' if second.several else 'has'} {second.event}"
    return f"{sentence}, and {SECOND}{verb} {PLACES[second.ninth]}"


def random_findings(rng: np.random.Generator, detailed: bool) -> Findings:
    """Any that serving may give for a change."""

    def clause() -> tuple[Transition | None, bool, int]:
        return EVENTS[rng.integers(1, len(EVENTS))], bool(rng.integers(2)), int(rng.integers(9))

    link = LINKS[rng.choice(len(LINKS), p=[0.25, 0.15, 0.55, 0.05])] if detailed else None
    event, many, where = clause()
    if link == "beside":
        return Findings(event, second=Second(link))
    second = Second(link, *clause()) if link == "apart" else Second(link)
    return Findings(event, many, bool(rng.integers(2)), where, second)


def paper_captions(facts: Sequence[Fact]) -> tuple[str, ...]:
    if not facts:
        return PAPER_TEMPLATES["none"]
    main, _ = main_change(facts)
    return tuple(template.format(main.object) for template in PAPER_TEMPLATES[main.event])
