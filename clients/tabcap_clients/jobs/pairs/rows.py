"""A batch's row, and the findings that its changes become."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from tabcap import Change, Edit
from tabcap_clients.jobs.answers import Answers
from tabcap_clients.jobs.boxes import iou
from tabcap_clients.jobs.findings import Finding, Findings
from tabcap_clients.jobs.likeness import colours
from tabcap_clients.jobs.rows import Row
from tabcap_clients.reports.pictures import shrink_file

SAME_CHANGE = 0.5  # the overlap of boxes from which a pair that is answered again has found the same thing

SAME_COLOURS = 0.1  # the most by which a logarithm of its colours may differ then


class PairRow(Row):
    CSV_COLUMNS = ("before", "after")

    before: str
    after: str
    edit: Edit | None = None
    """The areas that the manifest focused on or hid, without any painted map."""


def store_findings(answers: Answers[PairRow], findings: Findings, folder: Path) -> None:
    findings.replace(finding for row in answers if row.changes for finding in _findings_of(row, findings, folder))


def _findings_of(row: PairRow, findings: Findings, folder: Path) -> Iterator[Finding]:
    known = [one for one in findings.of_scene(row.id, retired=True) if not one.added]
    window = (0, 0, *row.size) if row.size else None
    read_pictures = cache(lambda: [shrink_file(folder / name) for name in row.pictures if (folder / name).exists()])
    for change in row.changes:
        earlier = max(known, key=lambda one: _overlap(change, one.change), default=None)
        is_in_place = earlier and _overlap(change, earlier.change) >= SAME_CHANGE
        if earlier and is_in_place and (earlier.pictures == row.pictures or _still_shows(earlier, read_pictures())):
            known.remove(earlier)
            finding = earlier.model_copy(update={"pictures": row.pictures, "window": window})
        else:
            finding = Finding(id=_new_id(change, findings), scene=row.id, pictures=row.pictures, window=window)
        if finding.change != change and len(pictures := read_pictures()) == 2:
            finding.spectrum = colours(pictures[0], pictures[1], change, window)
        finding.change = change
        yield finding


def _new_id(change: Change, findings: Findings) -> str:
    """A row that was read back from results.jsonl, after the store was lost, brings its changes' ids."""
    id = getattr(change, "id", None)
    return id if id and findings.get(id) is None else findings.new_id("change")


def _still_shows(earlier: Finding, pictures: list[Image.Image]) -> bool:
    """Whether a pair whose files were written again has the same thing in that place."""
    if not (earlier.change and earlier.spectrum and len(pictures) == 2):
        return True
    now = colours(pictures[0], pictures[1], earlier.change, earlier.window)
    return float(np.abs(np.subtract(now, earlier.spectrum)).max()) <= SAME_COLOURS


def _overlap(change: Change, earlier: Change | None) -> float:
    if earlier is None or earlier.event not in (None, change.event):
        return 0
    return iou(change.box, earlier.box)
