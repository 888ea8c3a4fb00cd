"""What verdicts say of the findings that nobody has reviewed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tabcap import Change
from tabcap_clients.jobs.likeness import Group, Traits
from tabcap_clients.jobs.verdicts import Verdict

VERY_LIKE = np.exp(-1)  # the likeness at which one verdict alone decides


@dataclass(frozen=True)
class Advice:
    rejected: Verdict | None = None
    """The rejection that it is most like, if it is to be set aside."""
    relabelled: Verdict | None = None
    """The verdict whose name it takes."""


class Lessons:
    """The verdicts on one kind of finding."""

    def __init__(self, verdicts: Sequence[Verdict], traits: Sequence[Traits]) -> None:
        self._verdicts, self._group = verdicts, Group(traits)
        self._rejected = np.array([verdict.decision == "rejected" for verdict in verdicts])
        self._relabelled = np.array([verdict.decision == "relabelled" for verdict in verdicts])

    def advise(self, changes: Sequence[Change], traits: Sequence[Traits]) -> list[Advice]:
        group = Group(traits)
        likeness = group.likeness(self._group)
        against, support = likeness * self._rejected, likeness * ~self._rejected
        suspicion = against.max(axis=1)
        is_false = (suspicion >= VERY_LIKE) & (suspicion > support.max(axis=1))
        rejections = [
            self._verdicts[at] if false else None for at, false in zip(against.argmax(axis=1), is_false, strict=True)
        ]
        return list(map(Advice, rejections, self._names(changes, group)))

    def _names(self, changes: Sequence[Change], group: Group) -> list[Verdict | None]:
        """A change takes the name of the true finding that it is most like, if the model mistook both alike."""
        names: list[Verdict | None] = [None] * len(changes)
        if self._relabelled.any():
            likeness = group.likeness(self._group, anywhere=not group.kind.living) * ~self._rejected
            nearest = likeness.argmax(axis=1)
            for row in np.flatnonzero((likeness.max(axis=1) >= VERY_LIKE) & self._relabelled[nearest]):
                verdict = self._verdicts[nearest[row]]
                names[row] = verdict if _is_same_mistake(changes[row], verdict) else None
        return names


def _is_same_mistake(change: Change, verdict: Verdict) -> bool:
    mistaken = verdict.finding.change
    assert mistaken
    return change.category == mistaken.category and (verdict.view == "cameras" or change.event == mistaken.event)
