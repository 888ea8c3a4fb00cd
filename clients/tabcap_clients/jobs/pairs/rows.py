"""A batch's row, and the findings that its changes become."""

from collections.abc import Iterator

from tabcap import Change, Edit
from tabcap_clients.jobs.answers import Answers
from tabcap_clients.jobs.boxes import iou
from tabcap_clients.jobs.findings import Finding, Findings
from tabcap_clients.jobs.rows import Row

SAME_CHANGE = 0.5  # the overlap of boxes from which a pair that is answered again has found the same thing


class PairRow(Row):
    CSV_COLUMNS = ("before", "after")

    before: str
    after: str
    edit: Edit | None = None
    """The areas that the manifest focused on or hid, without any painted map."""


def store_findings(answers: Answers[PairRow], findings: Findings) -> None:
    findings.replace(finding for row in answers if row.changes for finding in _findings_of(row, findings))


def _findings_of(row: PairRow, findings: Findings) -> Iterator[Finding]:
    known = {one.id: one.change for one in findings.of_scene(row.id, retired=True) if one.change and not one.added}
    for change in row.changes:
        overlaps = {id: _overlap(change, earlier) for id, earlier in known.items()}
        id = max(overlaps, key=overlaps.__getitem__, default=None)
        if id is None or overlaps[id] < SAME_CHANGE:
            id = findings.new_id("change")
        known.pop(id, None)
        window = (0, 0, *row.size) if row.size else None
        yield Finding(id=id, scene=row.id, change=change, pictures=row.pictures, window=window)


def _overlap(change: Change, earlier: Change) -> float:
    is_other_event = earlier.event and change.event != earlier.event
    return 0 if is_other_event else iou(change.box, earlier.box)
