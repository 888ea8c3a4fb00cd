"""Which changes each sentence tells of, and what the decoder is told about them."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from tabcap import wording
from tabcap.categories import OTHER
from tabcap.findings import ONE, OTHER_COVER, SECOND, SEVERAL, Findings, Second, ninth
from tabcap.results import UNNAMED
from tabcap.spec import OutlinerSpec
from tabcap_serving.families.outliner.vocabulary import Names

MOST_KINDS = 4  # two sentences, of two kinds each


@dataclass(frozen=True)
class Subject:
    """What one sentence is about."""

    findings: Findings
    slots: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Told:
    """A change, as far as its wording needs it."""

    names: Names
    cells: np.ndarray  # on the date that shows it; a move is placed where it ends

    @property
    def area(self) -> int:
        return np.count_nonzero(self.cells)

    @property
    def centre(self) -> np.ndarray:
        return (np.argwhere(self.cells)[:, ::-1].mean(axis=0) + 0.5) / len(self.cells)


class Subjects:
    def __init__(self, changes: list[Told], land: bool, sizes: OutlinerSpec) -> None:
        self._changes, self._land = changes, land
        self._detailed, self._rules = sizes.detailed, sizes.wording

    def of_change(self, change: Told) -> Subject:
        subject = self._of_kind([change])
        if landmark := self._landmark(change):
            findings = Findings(change.names.event, second=Second("beside"))
            phrase = wording.the(landmark.names.object, landmark.names.colour, landmark.names.category)
            return Subject(findings, subject.slots | {SECOND: phrase})
        return subject

    def of_pair(self, changes: list[Told]) -> list[Subject]:
        """One or two sentences, with the kinds of change that cover most first."""
        groups = defaultdict(list)
        for change in changes:
            groups[change.names.category, change.names.event].append(change)
        kinds = sorted(groups.values(), key=_area, reverse=True)
        if not kinds:
            return [Subject(Findings())]
        if not self._detailed:
            return [self._of_kind(kinds[0])]
        least = self._rules.least_land_share * _area(changes) if self._land else 0
        kinds = [kinds[0], *(kind for kind in kinds[1:MOST_KINDS] if _area(kind) >= least)]
        if len(changes) == len(kinds) == 2 and self._landmark(kinds[1][0]) is kinds[0][0]:
            return [self.of_change(change) for (change,) in kinds]
        return [self._of_kinds(*kinds[first : first + 2]) for first in range(0, len(kinds), 2)]

    def _of_kind(self, kind: list[Told]) -> Subject:
        largest = max(kind, key=lambda change: change.area).names
        other = largest.after_object if largest.event == "disappeared" else largest.before_object
        has_other = (self._land or largest.event == "changed") and largest.before_object != largest.after_object
        findings = Findings(largest.event, len(kind) > 1, has_other, ninth(*_place(kind)))
        phrase = self._phrase(kind)
        return Subject(findings, {ONE: phrase, SEVERAL: phrase, OTHER_COVER: wording.one(other or "ground")})

    def _of_kinds(self, kind: list[Told], other_kind: list[Told] | None = None) -> Subject:
        first = self._of_kind(kind)
        if other_kind is None:
            return first
        other = self._of_kind(other_kind)
        slots = first.slots | {SECOND: other.slots[ONE]}
        near = np.linalg.norm(_place(kind) - _place(other_kind)) < self._rules.together
        if first.findings.event == other.findings.event and (near or first.findings.ninth == other.findings.ninth):
            one_cover = other.findings.other_cover and first.slots[OTHER_COVER] == other.slots[OTHER_COVER]
            has_other = first.findings.other_cover and one_cover
            return Subject(replace(first.findings, other_cover=has_other, second=Second("together")), slots)
        second = Second("apart", other.findings.event, other.findings.several, other.findings.ninth)
        return Subject(replace(first.findings, second=second), slots)

    def _phrase(self, kind: list[Told]) -> str:
        """The finest noun and the colour that all of them share."""
        first = kind[0].names
        common = UNNAMED if first.category == OTHER else first.category
        noun = first.object if all(change.names.object == first.object for change in kind) else common
        colour = first.colour if all(change.names.colour == first.colour for change in kind) else None
        if len(kind) > 1 and not self._detailed:
            return wording.several(noun)
        return wording.counted(len(kind), noun, colour, first.category)

    def _landmark(self, change: Told) -> Told | None:
        """A larger thing right beside it, which is the only one of its category, and so can be called "the van"."""
        if self._land or not self._detailed or change.names.event == "changed":
            return None
        gaps = cv2.distanceTransform((~change.cells).astype(np.uint8), cv2.DIST_L2, 3)
        categories = [other.names.category for other in self._changes]
        for other in self._changes:
            same_date = (other.names.event == "disappeared") == (change.names.event == "disappeared")
            is_landmark = other.area > change.area and categories.count(other.names.category) == 1
            if same_date and is_landmark and gaps[other.cells].min() <= self._rules.beside * change.area**0.5:
                return other
        return None


def _area(changes: list[Told]) -> int:
    return sum(change.area for change in changes)


def _place(changes: list[Told]) -> np.ndarray:
    """The centre of the one nearest to their common centre, since at that centre itself there is often nothing."""
    centres = np.array([change.centre for change in changes])
    middle = np.average(centres, axis=0, weights=[change.area for change in changes])
    return centres[np.linalg.norm(centres - middle, axis=1).argmin()]
