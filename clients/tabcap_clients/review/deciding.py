"""Turning what a reviewer says into stored verdicts, alike for the page and the command line."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tabcap import InputError
from tabcap_clients.jobs.findings import Finding
from tabcap_clients.jobs.publishing import Publisher
from tabcap_clients.jobs.renaming import Name
from tabcap_clients.jobs.verdicts import Decision, Verdict, Verdicts

Action = Literal["accept", "reject", "relabel", "undo"]
_LISTS = {"batch": "results.jsonl", "raster": "changes.geojson", "camera": "events.jsonl", "watch": "events.jsonl"}


@dataclass(frozen=True)
class Order:
    action: Action
    id: str
    """A finding's, or in a batch a pair's, which stands for all of its changes."""
    name: str = ""


def decide(job: Publisher[Any], orders: Sequence[Order]) -> list[str]:
    """Store all of the verdicts or none, and return the ids of their findings."""
    verdicts, given = Verdicts(job.store), dict[str, Order]()
    with job.store.transaction(durable=True):
        job.judge.refresh()
        for order in orders:
            for finding in _findings_for(job, order):
                earlier = given.setdefault(finding.id, order)
                if (earlier.action, earlier.name) != (order.action, order.name):
                    raise InputError(f"{finding.id} was given two different verdicts; give it one")
                if order.action != "undo":
                    verdicts.put(_verdict(job, finding, order))
                    if finding.added:  # it may have been undone
                        job.findings.put(finding)
                    continue
                verdicts.undo(finding.id)
                if finding.added:
                    job.findings.retire(finding.id)
    job.judge.refresh()
    return list(given)


def relabel_order(job: Publisher[Any], text: str) -> Order:
    """From `ID=NAME`. A pair's id may itself hold an equals sign, and so may a name."""
    ends = [at for at, letter in enumerate(text) if letter == "="]
    if not ends:
        raise InputError(f'--relabel "{text}" needs an id and a name, as in --relabel "change-3=car park"')
    end = next((at for at in ends if job.answers.get(text[:at])), ends[0])
    return Order("relabel", text[:end], text[end + 1 :])


def _findings_for(job: Publisher[Any], order: Order) -> list[Finding]:
    id = order.id if job.answers.get(order.id) else order.id.strip()
    verdict = job.judge.verdicts.get(id)
    # Only its verdict may be left of a finding that `--keep` has dropped.
    if finding := job.findings.get(id) or (verdict and verdict.finding):
        if finding.change is None:
            raise InputError(f"{id} is about the camera or the footage, not about a change, so it takes no verdict")
        return [finding]
    if job.run.command == "batch" and job.answers.get(id):
        if findings := job.findings.of_scene(id):
            return findings
        raise InputError(f'the pair "{id}" has no change to give a verdict on; add what was missed on the page')
    lists = f"{_LISTS[job.run.command]} and set-aside.jsonl"
    raise InputError(f'{job.folder} has nothing with the id "{id}"; the ids are in its {lists}')


def _verdict(job: Publisher[Any], finding: Finding, order: Order) -> Verdict:
    judged, view = job.judge(finding), job.judge.view_of(finding)
    assert judged.finding.change
    name = Name.of(judged.finding.change)
    decision: Decision = "rejected"
    if order.action == "relabel":
        try:
            name = Name.read(order.name, judged.finding.change, job.run.model.categories, view)
        except InputError as error:
            raise InputError(f"{finding.id} cannot be relabelled: {error.message}") from error
        decision = "relabelled"
    elif order.action == "accept":
        decision = "relabelled" if judged.review == "relabelled" or judged.advice.relabelled else "accepted"
    return Verdict(decision=decision, finding=finding, name=name, view=view)
