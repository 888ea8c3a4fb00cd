"""Every sample of a camera, as the report's timeline draws them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from tabcap.wording import label
from tabcap_clients.jobs.cameras.events import Event
from tabcap_clients.jobs.cameras.samples import SampleRow
from tabcap_clients.reports.pictures import Pictures

_DRAWN = {"box", "before_box", "after_box", "event", "category", "object"}


class Timeline:
    """Most samples keep no picture. Such a one borrows the latest that shows the same things, or shows none."""

    def __init__(self, rows: Iterable[SampleRow], events: Sequence[Event], pictures: Pictures) -> None:
        self.samples: list[dict[str, Any]] = []
        """Each stands for itself and for the `idle` ones that follow it `until` a time."""
        self.activity: list[list[float]] = []
        """The start, the end and the score of each stretch in which something was about."""
        self.pictures: dict[str, int] = {}
        self.places: dict[str, float] = {}
        """Of the samples that events begin or end with."""
        self.sightings: dict[int, list[str]] = defaultdict(list)
        """For each thing, the samples with pictures in which the model saw it."""
        self.timed, self.begin, self.end, self.count = True, 0.0, 0.0, 0
        self._frames: set[str] = set()
        self._resting: set[int] = set()
        self._shown: frozenset[int] | None = None
        self._showing: dict[frozenset[int], dict[str, Any]] = {}
        wanted = {id for event in events for id in (event.first, event.last)}
        for self.count, row in enumerate(rows, 1):
            self.timed = row.time is not None
            at = place_of(row, self.count)
            if self.count == 1:
                self.begin = row.before_time or 0
            self.end = max(self.end, row.until or at)
            if row.id in wanted:
                self.places[row.id] = at
            if row.status != "error":
                self._add(row, at, bool(row.pictures) and all(map(pictures.exists, row.pictures)))
                self._add_activity(row, at)

    def name_of_before(self, row: SampleRow) -> str:
        """A converted folder's rows hold the settled scene there, which must not pass for a frame."""
        return "Before" if row.key or row.pictures[0] in self._frames else "The settled scene, pieced together"

    def _add(self, row: SampleRow, at: float, has_pictures: bool) -> None:
        present = self._things_in(row)
        if row.scene_change or row.gap_from is not None or any(seen.missing for seen in row.observations):
            self._showing.clear()  # the scene itself is another now
        if has_pictures:
            self.samples.append(self._pictured(row, at))
            self._showing[present] = {**self.samples[-1], "changes": [], "taken": at}
        elif present == self._shown:
            self.samples[-1] |= {"until": at, "idle": self.samples[-1].get("idle", 0) + 1}
        else:
            self.samples.append({"changes": [], "pictures": [], **self._showing.get(present, {}), "at": at})
        self._shown = present

    def _things_in(self, row: SampleRow) -> frozenset[int]:
        for seen in row.observations:
            if seen.state in ("resting", "hidden"):
                self._resting.add(seen.thing)
            else:
                self._resting.discard(seen.thing)
        moving = {seen.thing for seen in row.observations if seen.state == "seen" and not seen.missing}
        return frozenset(self._resting | moving)

    def _pictured(self, row: SampleRow, at: float) -> dict[str, Any]:
        for seen in row.observations:
            if seen.change is not None:
                self.sightings[seen.thing].append(row.id)
        changes = [
            {**change.model_dump(include=_DRAWN, exclude_none=True), "label": label(change), "caption": label(change)}
            for change in row.changes
        ]
        self._frames.update(row.pictures[-1:] if self._frames else row.pictures)
        numbers = [self.pictures.setdefault(name, len(self.pictures)) for name in row.pictures]
        scene = {"scene": row.scene_change.message} if row.scene_change else {}
        return {"at": at, "pictures": numbers, "before": self.name_of_before(row), "changes": changes, **scene}

    def _add_activity(self, row: SampleRow, at: float) -> None:
        """Someone who holds still for a sample is not shown to the model again, and keeps their score."""
        start = at - 1 if row.time is None else row.before_time
        if start is None or row.gap_from is not None:
            start = at
        last = self.activity[-1] if self.activity and self.activity[-1][1] == start else None
        is_about = any(seen.state == "seen" and seen.credible for seen in row.observations)
        score = round(row.score or 0, 2) if row.changes else last[2] if last and is_about else 0
        if last and last[2] == score:
            last[1] = at
        elif score:
            self.activity.append([start, at, score])


def place_of(row: SampleRow, number: int) -> float:
    """Stills without times are counted."""
    return number if row.time is None else row.time
