"""A job's findings as the page lists them: to review, kept, and set aside."""

import math
from dataclasses import dataclass
from typing import Any

from tabcap.wording import label
from tabcap_clients.jobs import boxes
from tabcap_clients.jobs.findings import Finding
from tabcap_clients.jobs.judging import Judged, title_of
from tabcap_clients.jobs.likeness import Traits
from tabcap_clients.jobs.publishing import Publisher
from tabcap_clients.jobs.rows import from_json

PASSING = 0.1  # the importance of what only passes a camera, where what is left or taken has 1
LEAST_DOUBT = 0.25  # so that importance still orders the findings of which the model is sure


@dataclass(frozen=True)
class _Known:
    checksum: int
    finding: Finding
    """Without its outline and embedding, which are most of its memory."""
    traits: Traits | None
    priority: float


class Queue:
    """It follows what other processes store: a running job's findings, and the verdicts of another `review`."""

    def __init__(self, job: Publisher[Any]) -> None:
        self._job = job
        self._known: list[_Known] = []
        self._data_version: int | None = None
        self.judged: dict[str, Judged] = {}
        """The most doubtful and important first."""
        self.revision = 0
        self.follow()

    def follow(self) -> None:
        ((version,),) = self._job.store.execute("PRAGMA data_version")  # which this connection's own writes leave
        if version != self._data_version:
            self._data_version = version
            if any([self._job.judge.refresh(), self.read_findings()]):
                self.judge_again()

    def read_findings(self) -> bool:
        """Whether they have changed. Only the new and the changed ones are parsed."""
        earlier, known = {one.checksum: one for one in self._known}, []
        for text in self._job.store.scan("findings", "finding", "current"):
            checksum = hash(text)
            known.append(earlier.get(checksum) or self._summarised(from_json(text, Finding), checksum))
        self._known = sorted(known, key=lambda one: -one.priority)
        return earlier.keys() != {one.checksum for one in known}

    def judge_again(self) -> None:
        judge, known = self._job.judge, [one for one in self._known if one.finding.change]
        judged = judge.all([one.finding for one in known], [one.traits for one in known])
        self.judged = {one.finding.id: one for one in judged}
        # A verdict teaches on after its finding has gone, so it stays where it can be undone.
        self.judged |= {id: judge(verdict.finding) for id, verdict in judge.verdicts.items() if id not in self.judged}
        self.revision += 1

    def lists(self) -> dict[str, list[dict[str, str]]]:
        lists: dict[str, list[dict[str, str]]] = {"queue": [], "kept": [], "aside": []}
        for id, judged in self.judged.items():
            name = "aside" if judged.reason else "kept" if judged.review else "queue"
            if name != "queue" or self._job.shows(judged):
                lists[name].append({"id": id, "title": heading(judged.finding), "note": standing(judged)})
        return lists

    def _summarised(self, finding: Finding, checksum: int) -> _Known:
        judge = self._job.judge
        traits, change = judge.traits(finding), finding.change
        if change is None:
            return _Known(checksum, finding, None, 0)
        if judge.view_of(finding) == "land":
            importance = math.sqrt(change.area or boxes.area(change.box))
        else:
            importance = PASSING if finding.record.get("event") == "passed" else 1
        doubt = 1 - change.score * (change.object_score or 1)
        light = change.model_copy(update={"outline": None, "embedding": None})
        return _Known(
            checksum, finding.model_copy(update={"change": light}), traits, importance * (LEAST_DOUBT + doubt)
        )


def heading(finding: Finding) -> str:
    """A camera's event has its own words, such as "has been left", until it is renamed."""
    assert finding.change
    is_event = "camera" in finding.record and finding.record.get("object") == finding.change.object
    return finding.record["label"] if is_event else label(finding.change)


def standing(judged: Judged) -> str:
    """What the verdicts have made of it, in a few words."""
    renamed = judged.advice.relabelled and f"named like {title_of(judged.advice.relabelled)}"
    return judged.reason or judged.review or renamed or ""
