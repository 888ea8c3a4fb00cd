"""A job's verdicts as material for training: the pictures, and every change that is known in them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tabcap.categories import OTHER, Viewpoint
from tabcap.images import read_pair
from tabcap.results import Box, Transition
from tabcap_clients.jobs import boxes
from tabcap_clients.jobs.findings import Finding
from tabcap_clients.jobs.folder import open_folder
from tabcap_clients.jobs.likeness import mask_of
from tabcap_clients.jobs.publishing import Publisher, publisher_for
from tabcap_clients.jobs.verdicts import Decision, Verdict


@dataclass(frozen=True)
class Mark:
    mask: np.ndarray
    verdict: Decision | None
    """None for a change that is in the pictures, but that nobody has reviewed."""
    event: Transition
    category: str
    name: str
    before_object: str
    after_object: str


@dataclass(frozen=True)
class Example:
    id: str
    view: Viewpoint
    place: str
    """Examples of one place share their ground or their background."""
    before: np.ndarray
    after: np.ndarray
    marks: list[Mark]


def examples(folder: Path) -> Iterator[Example]:
    """One for each pair of pictures that a verdict was given on. It needs neither the job's inputs nor its model."""
    with open_folder(folder) as store:
        job = publisher_for(store)
        groups: dict[tuple[str, ...], list[Verdict]] = {}
        for verdict in job.judge.verdicts.values():
            if len(verdict.finding.pictures) == 2 and verdict.finding.window:
                groups.setdefault((verdict.finding.scene, *verdict.finding.pictures), []).append(verdict)
        scenes: dict[str, list[Finding]] = {}
        for (scene, *pictures), verdicts in groups.items():
            first, view = verdicts[0].finding, verdicts[0].view
            assert first.window
            if scene not in scenes:
                scenes[scene] = job.findings.of_scene(scene)
            marked = {verdict.finding.id: verdict.finding for verdict in verdicts}
            marked |= {one.id: one for one in scenes[scene] if one.id not in marked and _is_in(one, first, view)}
            before, after = read_pair(folder / pictures[0], folder / pictures[1])
            size = after.shape[1], after.shape[0]
            marks = [_mark(job, finding, first.window, size) for finding in marked.values()]
            yield Example(first.id, view, scene, before, after, [one for one in marks if one.mask.any()])


def _is_in(finding: Finding, shown: Finding, view: Viewpoint) -> bool:
    """Whether it can be seen in the other's pictures. On a camera that takes the same moment too."""
    assert shown.window
    if finding.change is None or not boxes.share_inside(finding.change.box, shown.window):
        return False
    if view == "land":
        return True
    return [Path(name).name for name in finding.pictures] == [Path(name).name for name in shown.pictures]


def _mark(job: Publisher[Any], finding: Finding, window: Box, size: tuple[int, int]) -> Mark:
    change, verdict = job.judge(finding).finding.change, job.judge.verdicts.get(finding.id)
    assert change
    category = change.category or OTHER
    return Mark(
        mask=mask_of(change, window, size),
        verdict=verdict.decision if verdict else None,
        event=change.event or "changed",
        category=category,
        name=change.object or category,
        before_object=change.before_object or "",
        after_object=change.after_object or "",
    )
