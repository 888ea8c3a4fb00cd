"""What a user's verdicts make of each finding."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tabcap.categories import COVERS, Viewpoint
from tabcap_clients.jobs.boxes import iou
from tabcap_clients.jobs.findings import Finding
from tabcap_clients.jobs.lessons import Advice, Lessons
from tabcap_clients.jobs.likeness import Kind, Traits, traits_of
from tabcap_clients.jobs.renaming import Name
from tabcap_clients.jobs.rows import to_json
from tabcap_clients.jobs.run import Run
from tabcap_clients.jobs.store import Store
from tabcap_clients.jobs.verdicts import Verdict, Verdicts

LEARNT = "learnt verdicts"
VIEWS: dict[str, Viewpoint] = {"raster": "land", "camera": "cameras", "watch": "cameras"}
SAME_PLACE = 0.5  # the overlap of two boxes
SAME_MOMENT = 2  # seconds
TOGETHER = 1000  # findings whose likeness to every verdict is in memory at once


@dataclass(frozen=True)
class Judged:
    finding: Finding
    """With its change under the name that the verdicts give it."""
    review: Literal["accepted", "relabelled", "added"] | None = None
    reason: str | None = None
    """Why it is set aside, if it is."""
    advice: Advice = Advice()  # noqa: RUF009
    """What the verdicts on others say of it, if it has none of its own."""


class Judge:
    """It knows the verdicts that were stored when it was made or last refreshed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        run = store.load("run", Run)
        self.view: Viewpoint | None = VIEWS.get(run.command, run.settings.get("view")) if run else None
        self.verdicts: dict[str, Verdict] = {}
        """The job's own, by id."""
        self._examples: dict[str | int, tuple[Verdict, Traits | None]] = {}
        self._lessons: dict[Kind, Lessons] = {}
        self._added: dict[str, list[Finding]] = {}
        self._place = self._learnt = 0
        self.refresh()

    @property
    def revision(self) -> str:
        """Differs whenever the verdicts do."""
        return f"{self._place}.{self._learnt:.0f}"

    def refresh(self) -> bool:
        """Whether the verdicts have changed. It is cheap when they have not."""
        if not any([self._read_own(), self._read_learnt()]):
            return False
        self._added = {}
        for verdict in self.verdicts.values():
            if verdict.finding.added and verdict.decision != "rejected":
                self._added.setdefault(verdict.finding.scene, []).append(verdict.finding)
        kinds = defaultdict[Kind, list[tuple[Verdict, Traits]]](list)
        for verdict, traits in self._examples.values():
            if traits:
                kinds[traits.kind].append((verdict, traits))
        self._lessons = {kind: Lessons(*zip(*examples, strict=True)) for kind, examples in kinds.items()}
        return True

    def __call__(self, finding: Finding) -> Judged:
        return self.all([finding], [self.traits(finding) if self._lessons else None])[0]

    def all(self, findings: Sequence[Finding], traits: Sequence[Traits | None]) -> list[Judged]:
        """Many at once, which is quicker."""
        lessons, advice = self._lessons, [Advice()] * len(findings)
        kinds = defaultdict[Kind, list[tuple[int, Traits]]](list)
        for index, own in enumerate(traits):
            if own and own.kind in lessons:
                kinds[own.kind].append((index, own))
        for kind, members in kinds.items():
            for start in range(0, len(members), TOGETHER):
                indices, part = zip(*members[start : start + TOGETHER], strict=True)
                for index, given in zip(indices, lessons[kind].advise(part), strict=True):
                    advice[index] = given
        return list(map(self._judged, findings, advice))

    def traits(self, finding: Finding) -> Traits | None:
        return traits_of(finding, self.view_of(finding))

    def view_of(self, finding: Finding) -> Viewpoint:
        """A batch may hold pairs of both views."""
        change = finding.change
        is_land = change and (change.before_object in COVERS or change.after_object in COVERS)
        return self.view or ("land" if is_land else "cameras")

    def _judged(self, finding: Finding, advice: Advice) -> Judged:
        if verdict := self.verdicts.get(finding.id):
            if verdict.decision == "rejected":
                return Judged(finding, reason="rejected")
            return Judged(_named(finding, verdict.name, verdict.view), "added" if finding.added else verdict.decision)
        if finding.added:
            return Judged(finding, "added")
        if twin := next((one for one in self._added.get(finding.scene, ()) if _is_same(finding, one)), None):
            return Judged(finding, reason=f"the same as {twin.id}, which was added")
        if advice.relabelled:
            finding = _named(finding, advice.relabelled.name, advice.relabelled.view)
        reason = f"like {title_of(advice.rejected)}, which was rejected" if advice.rejected else None
        return Judged(finding, None, finding.doubt or reason, advice)

    def _read_own(self) -> bool:
        earlier = self._place
        for place, id, verdict in Verdicts(self._store).since(earlier):
            self._place = place
            if verdict:
                self.verdicts[id] = verdict
                self._examples[id] = verdict, traits_of(verdict.finding, verdict.view)
            elif self.verdicts.pop(id, None):
                del self._examples[id]
        return self._place != earlier

    def _read_learnt(self) -> bool:
        ((revision,),) = self._store.execute("SELECT total(value) FROM counters WHERE name = ?", LEARNT)
        if revision == self._learnt:
            return False
        self._learnt = revision
        self._examples = {id: self._examples[id] for id in self.verdicts}
        for number, fields in enumerate(json.loads(self._store.read(LEARNT) or b"[]")):
            verdict = Verdict.model_validate(fields)
            self._examples[number] = verdict, traits_of(verdict.finding, verdict.view)
        return True


def title_of(verdict: Verdict) -> str:
    return f"{verdict.finding.id} of {verdict.source}" if verdict.source else verdict.finding.id


def verdicts_elsewhere(folders: Sequence[Path], out: Path) -> list[dict[str, object]]:
    """Those of other jobs. They are read before `out` is touched, so that a wrong folder costs nothing."""
    from tabcap_clients.jobs.folder import open_folder  # which needs the publishers, and they need this module

    learnt = []
    for folder in dict.fromkeys(path.resolve() for path in folders):
        if folder != out.resolve():
            with open_folder(folder) as other:
                learnt += [_without_pictures(verdict, folder.name) for verdict in Verdicts(other)]
    return learnt


def learn(store: Store, learnt: list[dict[str, object]]) -> None:
    """Keep the verdicts of other jobs, in place of those that were kept before."""
    if learnt or store.read(LEARNT):
        with store.transaction():
            store.write(LEARNT, to_json(learnt))
            store.count(LEARNT)


def _without_pictures(verdict: Verdict, source: str) -> dict[str, object]:
    unused = {"pictures": True, "clip": True, "record": True, "change": {"outline"}}
    return verdict.model_dump(exclude={"finding": unused}, exclude_defaults=True) | {"source": source}  # type: ignore[arg-type]


def _is_same(finding: Finding, added: Finding) -> bool:
    """A new model may find what the old one missed, and it must not count twice."""
    if not finding.change or not added.change or finding.change.event != added.change.event:
        return False
    if added.start is None:
        is_then = "camera" not in finding.record  # a camera's stills without times may be of any moment
    else:
        is_then = (finding.start or 0) - SAME_MOMENT <= added.start <= (finding.end or 0) + SAME_MOMENT
    return is_then and iou(finding.change.box, added.change.box) >= SAME_PLACE


def _named(finding: Finding, name: Name, view: Viewpoint) -> Finding:
    return finding.model_copy(update={"change": finding.change and name.given_to(finding.change, view)})
