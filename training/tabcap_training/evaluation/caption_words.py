"""What a caption says. The papers' models give nothing else, and their papers score them by it."""

import re

from tabcap.wording import NO_CHANGE, PLACES, several
from tabcap_training.data.wording import PAPER_TEMPLATES

EVENT_WORDS = {
    "appeared": "appeared|added|placed|new|shows up",
    "disappeared": "disappeared|missing|gone|no longer|removed|deleted",
    "moved": "moved|location",
    "replaced": "replaced|gave up its position|original position",
    "recolored": "turned|became|changed to|is now|painted",
    "retextured": "turned|became|changed to|is now|made",
}


def says_no_change(caption: str) -> bool:
    return caption.strip(" .") in PAPER_TEMPLATES["none"] or caption.startswith(f"{NO_CHANGE} of ")


def names_object(caption: str, noun: str) -> bool:
    return bool(re.search(rf"\b({re.escape(noun)}|{re.escape(several(noun))})\b", caption))


def names_event(caption: str, event: str) -> bool:
    return bool(re.search(rf"\b({EVENT_WORDS.get(event, re.escape(event))})\b", caption))


def says_several(caption: str) -> bool:
    """Of the first kind of change that it tells of, as in "a house and two roads have appeared"."""
    verb = re.search(r" (has|have) ", caption)
    return bool(verb and verb[1] == "have" and not caption.startswith(("a ", "an ")))


def first_place(caption: str) -> str | None:
    found = re.search("|".join(PLACES), caption)
    return found[0] if found else None
