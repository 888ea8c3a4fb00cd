"""A change under the name that a reviewer gave it."""

import json
import re
from collections.abc import Sequence
from functools import cache
from typing import Any, Self

from pydantic import BaseModel

from tabcap import Change, InputError
from tabcap.bundled import BUNDLED_CHECKPOINT
from tabcap.categories import COVERS, Viewpoint
from tabcap.classes import tidy_name
from tabcap.request import MAX_CLASS_LENGTH
from tabcap.results import Transition
from tabcap.wording import label

EVERYDAY_NOUNS = {
    "person": ("man", "woman", "child", "pedestrian", "worker", "cyclist"),
    "vehicle": ("lorry", "forklift", "bike", "scooter"),
    "item": ("parcel", "package", "luggage"),
    "building": ("house", "shed", "barn", "garage", "roof", "factory"),
    "road": ("street", "track", "runway"),
    "water": ("pool", "reservoir", "flood"),
    "vegetation": ("tree", "woodland"),
    "field": ("crop", "harvest", "pasture"),
}
"""Those that reviewers type, beside the bundled model's own."""

_NOUN = r"((?P<category>[^:]*):)?(?P<noun>.*?)"
_GRAMMAR = {"cameras": re.compile(_NOUN), "land": re.compile(_NOUN + r"(( has)? (?P<event>appeared|disappeared))?")}


class Name(BaseModel):
    object: str | None
    category: str | None
    event: Transition | None

    @classmethod
    def of(cls, change: Change) -> Self:
        return cls(object=change.object, category=change.category, event=change.event)

    @classmethod
    def read(cls, text: str, change: Change, categories: Sequence[str], view: Viewpoint) -> Self:
        """From `[CATEGORY:]NOUN[ appeared| disappeared]`. What that neither says nor implies stays as it was."""
        parts = _GRAMMAR[view].fullmatch(tidy_name(text))
        assert parts, "every part is optional"
        category, noun = (parts["category"] or "").strip(), parts["noun"].strip()
        event: Any = change.event if view == "cameras" else parts["event"] or _event_of(noun.casefold(), change)
        if not noun or len(noun) > MAX_CLASS_LENGTH or not noun.isprintable():
            raise InputError(f"a name needs 1 to {MAX_CLASS_LENGTH} printable characters")
        if category and category.casefold() not in categories:
            raise InputError(f'"{category}" is not one of the categories ({", ".join(categories) or "there are none"})')
        known = known_nouns(tuple(categories))
        noun = noun.casefold() if noun.casefold() in known else noun
        last_word = noun.casefold().rpartition(" ")[2]
        implied = known.get(noun) or known.get(last_word) or known.get(last_word.removesuffix("s"))
        return cls(object=noun, category=category.casefold() or implied or change.category, event=event)

    def text(self, view: Viewpoint) -> str:
        """As `read` takes it."""
        event = self.event if view == "land" and self.event in ("appeared", "disappeared") else ""
        return f"{self.category or ''}:{self.object} {event}"

    def given_to(self, change: Change, view: Viewpoint) -> Change:
        """On a camera the event stays the change's own, since the thing that came is also the thing that goes."""
        event = self.event if view == "land" else change.event
        if (self.object, self.category, event) == (change.object, change.category, change.event):
            return change
        fields = {"object": self.object, "category": self.category, "event": event, "object_score": None}
        noun = self.category if view == "land" and self.category in COVERS else self.object
        if event in ("disappeared", "moved"):
            fields["before_object"] = noun
        if event != "disappeared":
            fields["after_object"] = noun
        renamed = change.model_copy(update=fields)
        words = label(renamed.model_copy(update={"event": event or "changed"}))
        return renamed.model_copy(update={name: words for name in ("caption", "label") if hasattr(change, name)})


@cache
def known_nouns(categories: tuple[str, ...]) -> dict[str, str]:
    """The category that each noun implies, among these."""
    spec = json.loads((BUNDLED_CHECKPOINT / "spec.json").read_bytes())
    listed = [(kind["name"], kind["nouns"]) for kind in spec["architecture"]["categories"]]
    listed += [*EVERYDAY_NOUNS.items(), *((category, [category]) for category in categories)]
    return {noun: category for category, nouns in listed if category in categories for noun in nouns}


def _event_of(noun: str, change: Change) -> Transition | None:
    """Named after the cover that did not lead, "vegetation disappeared" becomes "bare ground appeared"."""
    if change.before_object != change.after_object:
        if noun == change.after_object:
            return "appeared"
        if noun == change.before_object:
            return "disappeared"
    return change.event
