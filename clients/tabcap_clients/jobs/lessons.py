"""What verdicts say of the findings that nobody has reviewed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tabcap_clients.jobs.likeness import Group, Traits
from tabcap_clients.jobs.verdicts import Verdict

VOTE_REACH = 11  # the squared distance at which a verdict's vote has fallen to 1/e
KEPT_VOTE = 1.5  # of an accepted polygon, where a rejected one's is 1
MAJORITY = 0.3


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
        decisions = np.array([verdict.decision for verdict in verdicts])
        self._rejected, self._relabelled = decisions == "rejected", decisions == "relabelled"

    def advise(self, traits: Sequence[Traits]) -> list[Advice]:
        """A change follows the verdict that it is most like, if it is very like that one."""
        group = Group(traits)
        distances = group.distances(self._group)
        is_false = (distances.min(axis=1) < 1) & self._rejected[distances.argmin(axis=1)]
        if group.kind.is_spectral:
            is_false |= self._are_outvoted(distances)
        rejections: list[Verdict | None] = [None] * len(group.called)
        for row in np.flatnonzero(is_false):
            rejections[row] = self._verdicts[int(np.where(self._rejected, distances[row], np.inf).argmin())]
        return list(map(Advice, rejections, self._names(group)))

    def _are_outvoted(self, distances: np.ndarray) -> np.ndarray:
        """False spectra are seldom twins, so they count together. That needs true ones to weigh them against."""
        rejected, kept = self._rejected.sum(), (~self._rejected).sum()
        against = min(1, kept / max(rejected, 1))  # all the rejected weigh no more than as many as were kept
        return np.exp(-distances / VOTE_REACH) @ np.where(self._rejected, against, -KEPT_VOTE) > MAJORITY

    def _names(self, group: Group) -> list[Verdict | None]:
        names: list[Verdict | None] = [None] * len(group.called)
        if self._relabelled.any():
            distances = group.distances(self._group, anywhere=not group.kind.living)
            distances[:, self._rejected] = np.inf
            nearest = distances.argmin(axis=1)
            for row in np.flatnonzero((distances.min(axis=1) < 1) & self._relabelled[nearest]):
                if group.called[row] == self._group.called[nearest[row]]:  # the model made the same mistake
                    names[row] = self._verdicts[nearest[row]]
        return names
