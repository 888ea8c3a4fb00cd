"""What an outliner's decoder is told about a change, and the slots by which it says a noun that it never learnt."""

from dataclasses import dataclass
from typing import get_args

from tabcap.results import Transition

ONE, SEVERAL, OTHER_COVER = SLOTS = ("_one", "_several", "_other")
"""Words of the decoder's that stand for the change's noun, its plural, and on land the cover that does not lead."""

EVENTS: tuple[Transition | None, ...] = (None, *get_args(Transition))
FINDING_IDS = len(EVENTS) + 2 + 2 + 9


@dataclass(frozen=True)
class Findings:
    """All read through the attention. With no event, the maps let nothing through."""

    event: Transition | None = None
    several: bool = False
    other_cover: bool = False
    ninth: int = 4
    """Of the image, rows first."""

    def ids(self) -> list[int]:
        first = len(EVENTS)
        return [EVENTS.index(self.event), first + self.several, first + 2 + self.other_cover, first + 4 + self.ninth]


def ninth(x: float, y: float) -> int:
    """Of a point given as shares of the image."""
    return 3 * min(2, int(3 * y)) + min(2, int(3 * x))
