"""`tabcap batch`: the pairs of a manifest or a folder, and their report."""

import os
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path

from tabcap import Captioner, Edit
from tabcap.images import is_plain, read_pair
from tabcap.wording import label
from tabcap_clients.jobs.job import Source, Task, Workspace
from tabcap_clients.jobs.pairs.manifest import read_pairs
from tabcap_clients.jobs.pairs.pair import ListedPair
from tabcap_clients.jobs.rows import Row, digest, file_stamp
from tabcap_clients.jobs.runner import caption_pair
from tabcap_clients.reports.page import Area, Comparison, Entry, Overview, Page, count, facets_of
from tabcap_clients.reports.pictures import LARGE_SIDE, Pictures, shrink, shrink_file

SCORE_BINS = 20


class PairRow(Row):
    CSV_COLUMNS = ("before", "after")

    before: str
    after: str


class BatchSource(Source[PairRow]):
    command = "batch"
    row_type = PairRow

    def __init__(self, path: Path) -> None:
        self._path = path
        self._folder = path if path.is_dir() else path.parent
        self.settings = {"source": str(path.resolve())}
        self.warnings = []
        self._masks: dict[str, Edit] = {}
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
                self._masks[pair.id] = pair.edit.model_copy(update={"before": None, "after": None})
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
            entries=(_entry(row, self._masks.get(row.id)) for row in rows()),
        )

    def _relative(self, path: Path) -> str:
        return (path.relative_to(self._folder) if path.is_relative_to(self._folder) else path).as_posix()


def _caption(pair: ListedPair, row: PairRow, captioner: Captioner, pictures: Pictures) -> PairRow:
    row = row.answered(caption_pair(captioner, pair))
    if row.changed:
        row.pictures = _save_pictures(pair, pictures)
    return row


def _save_pictures(pair: ListedPair, pictures: Pictures) -> list[str]:
    paths = pair.before, pair.after
    keys = [(os.fspath(path), file_stamp(path)) for path in paths]
    if all(map(is_plain, paths)):  # then one picture serves every pair that the image is in
        return [pictures.save(key, partial(shrink_file, key[0], LARGE_SIDE)) for key in keys]
    sides = enumerate(read_pair(*paths))
    return [pictures.save((keys, side), partial(shrink, pixels, LARGE_SIDE)) for side, pixels in sides]


def _headline(statuses: Counter[str]) -> str:
    failed, compared = statuses["error"], statuses.total() - statuses["error"]
    if not compared:
        return "The only pair failed" if failed == 1 else f"All {failed:,} pairs failed"
    if failed:
        return f"{statuses['changed']:,} of {count(compared, 'compared pair')} changed, and {failed:,} failed"
    return f"{statuses['changed']:,} of {count(compared, 'pair')} changed"


def _entry(row: PairRow, edit: Edit | None) -> Entry:
    carried = [(name, str(value)) for name, value in row.columns.items() if value not in ("", None)]
    facts = [("before", row.before), ("after", row.after), *carried]
    if row.error:
        return Entry("error", row.id, row.error.message, facts=facts)
    entry = Entry("unchanged", row.id, row.caption or "", row.score, facts, [notice.message for notice in row.warnings])
    if row.changed:
        entry.kind, entry.facets = "change", facets_of(row.changes)
        entry.comparisons = [Comparison.of(row, areas=list(_areas(edit, row.size)) if edit and row.size else [])]
    return entry


def _areas(edit: Edit, size: tuple[int, int]) -> Iterator[Area]:
    yield from (Area.box("focus", box) for box in edit.focus)
    yield from (Area.box("ignored", box) for box in edit.ignore)
    for top, patches in enumerate(edit.visible or ()):
        (width, height), left = (length / len(patches) for length in size), 0
        for visible, run in groupby(patches):
            right = left + len(list(run))
            if not visible:
                yield Area.box("ignored", (left * width, top * height, right * width, (top + 1) * height))
            left = right
