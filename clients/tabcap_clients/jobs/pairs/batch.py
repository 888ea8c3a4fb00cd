"""`tabcap batch`: the pairs of a manifest or a folder, and their report."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tabcap import Captioner
from tabcap.edits import Rectangle
from tabcap.wording import label
from tabcap_clients.jobs.job import Source, Task, Workspace
from tabcap_clients.jobs.pairs.manifest import read_pairs
from tabcap_clients.jobs.pairs.pair import ListedPair
from tabcap_clients.jobs.rows import Row, digest, file_stamp
from tabcap_clients.jobs.runner import caption_pair
from tabcap_clients.reports.page import Area, Comparison, Entry, Overview, Page, count, facets_of
from tabcap_clients.reports.pictures import Pictures, shrink_file

SCORE_BINS = 20


class PairRow(Row):
    CSV_COLUMNS = ("before", "after")

    before: str
    after: str
    focus: list[Rectangle] = []
    ignore: list[Rectangle] = []


class BatchSource(Source[PairRow]):
    command = "batch"
    row_type = PairRow

    def __init__(self, path: Path) -> None:
        self._path = path
        self._folder = path if path.is_dir() else path.parent
        self.settings = {"source": str(path.resolve())}
        self.warnings = []
        # Reading it once beforehand also finds a broken manifest before any work is done.
        self.total = sum(1 for _ in read_pairs(path))

    def tasks(self, workspace: Workspace[PairRow]) -> Iterator[Task[PairRow]]:
        for pair in read_pairs(self._path):
            listed: dict[str, object] = {"before": self._relative(pair.before), "after": self._relative(pair.after)}
            if pair.columns:
                listed["columns"] = pair.columns
            edit = pair.edit and pair.edit.model_dump_json()
            key = digest(listed, edit, pair.problem) + file_stamp(pair.before, pair.after)
            if pair.edit:
                listed |= pair.edit.model_dump(include={"focus", "ignore"}, exclude_defaults=True)
            yield Task(PairRow.model_validate({"id": pair.id, "key": key, **listed}), partial(_caption, pair))

    def conclude(self, workspace: Workspace[PairRow]) -> Page:
        def rows() -> Iterator[PairRow]:
            return (row.narrowed(workspace.only) for row in workspace.journal)

        scores, labels, statuses = [0] * SCORE_BINS, Counter[str](), Counter[str]()
        for row in rows():
            statuses[row.status] += 1
            if row.score is not None:
                scores[min(int(row.score * SCORE_BINS), SCORE_BINS - 1)] += 1
            labels.update(dict.fromkeys(map(label, row.changes), 1))
        return Page(
            subject=self._path.resolve().name,
            headline=_headline(statuses),
            unit="pair",
            overview=Overview("batch", {"scores": scores, "labels": labels.most_common(6)}),
            entries=map(_entry, rows()),
        )

    def _relative(self, path: Path) -> str:
        return (path.relative_to(self._folder) if path.is_relative_to(self._folder) else path).as_posix()


def _caption(pair: ListedPair, row: PairRow, captioner: Captioner, pictures: Pictures) -> PairRow:
    row = row.answered(caption_pair(captioner, pair))
    if row.changed:
        row.pictures = [
            pictures.save((os.fspath(path), file_stamp(path)), partial(shrink_file, path))
            for path in (pair.before, pair.after)
        ]
    return row


def _headline(statuses: Counter[str]) -> str:
    failed, compared = statuses["error"], statuses.total() - statuses["error"]
    if not compared:
        return "The only pair failed" if failed == 1 else f"All {failed:,} pairs failed"
    if failed:
        return f"{statuses['changed']:,} of {count(compared, 'compared pair')} changed, and {failed:,} failed"
    return f"{statuses['changed']:,} of {count(compared, 'pair')} changed"


def _entry(row: PairRow) -> Entry:
    carried = [(name, str(value)) for name, value in row.columns.items() if value not in ("", None)]
    facts = [("before", row.before), ("after", row.after), *carried]
    if row.error:
        return Entry("error", row.id, row.error.message, facts=facts)
    entry = Entry("unchanged", row.id, row.caption or "", row.score, facts, [notice.message for notice in row.warnings])
    if row.changed:
        areas = [*(Area.box("focus", box) for box in row.focus), *(Area.box("ignored", box) for box in row.ignore)]
        entry.kind, entry.facets = "change", facets_of(row.changes)
        entry.comparisons = [Comparison.of(row, areas=areas)]
    return entry
