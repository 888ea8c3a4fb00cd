"""What an outliner's decoder is told about a change, and the slots by which it says a noun that it never learnt."""

from dataclasses import dataclass
from typing import Literal, get_args

from tabcap.results import Transition

ONE, SEVERAL, OTHER_COVER = SLOTS = ("_one", "_several", "_other")
"""Words of the decoder's that stand for one thing, for several, and on land for the cover that does not lead."""
SECOND = "_second"
"""A detailed decoder's word for another thing in the sentence."""

Link = Literal["together", "apart", "beside"]
EVENTS: tuple[Transition | None, ...] = (None, *get_args(Transition))
LINKS: tuple[Link | None, ...] = (None, *get_args(Link))
_FIRST_CHOICES = (len(EVENTS), 2, 2, 9)
_SECOND_CHOICES = (len(LINKS), len(EVENTS), 2, 9)


@dataclass(frozen=True)
class Second:
    """Another thing in the sentence: one that shares the first's event and place, has its own, or stands beside it."""

    link: Link | None = None
    event: Transition | None = None
    several: bool = False
    ninth: int = 4


@dataclass(frozen=True)
class Findings:
    """All read through the attention. With no event, the maps let nothing through."""

    event: Transition | None = None
    several: bool = False
    other_cover: bool = False
    ninth: int = 4
    """Of the image, rows first."""
    second: Second = Second()

    def ids(self, detailed: bool) -> list[int]:
        """A row of the decoder's table for each finding. Only a `detailed` decoder is told of a second thing."""
        chosen = [EVENTS.index(self.event), self.several, self.other_cover, self.ninth]
        chosen += [
            LINKS.index(self.second.link),
            EVENTS.index(self.second.event),
            self.second.several,
            self.second.ninth,
        ]
        counts = choices(detailed)
        return [sum(counts[:index]) + chosen[index] for index in range(len(counts))]


def choices(detailed: bool) -> tuple[int, ...]:
    """How many values each finding has."""
    return _FIRST_CHOICES + _SECOND_CHOICES if detailed else _FIRST_CHOICES


def ninth(x: float, y: float) -> int:
    """Of a point given as shares of the image."""
    return 3 * min(2, int(3 * y)) + min(2, int(3 * x))
