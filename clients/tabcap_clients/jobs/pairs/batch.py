"""`tabcap batch`: the pairs of a manifest or a folder, and their report."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from tabcap import Captioner
from tabcap_clients.jobs.job import Task
from tabcap_clients.jobs.journal import Journal
from tabcap_clients.jobs.pairs.manifest import read_pairs
from tabcap_clients.jobs.pairs.pair import Pair
from tabcap_clients.jobs.rows import Record, digest, file_stamp, to_record, without_place
from tabcap_clients.jobs.runner import caption_pair
from tabcap_clients.reports.page import Entry, Page, count, view_of
from tabcap_clients.reports.pictures import Pictures, shrink_file

SCORE_BINS = 20


class BatchSource:
    command = "batch"
    files: Sequence[str] = ()

    def __init__(self, path: Path) -> None:
        self._path = path
        self._folder = path if path.is_dir() else path.parent
        self.settings = {"source": str(path.resolve())}
        self.warnings: list[str] = []
        # Reading it once beforehand also finds a broken manifest before any work is done.
        self.total: int | None = sum(1 for _ in read_pairs(path))

    def tasks(self) -> Iterator[Task]:
        for pair in read_pairs(self._path):
            fields: Record = {"before": self._relative(pair.before), "after": self._relative(pair.after)}
            if pair.columns:
                fields["columns"] = pair.columns
            edit = pair.edit and pair.edit.model_dump_json()
            key = digest(fields, edit, pair.problem) + file_stamp(pair.before, pair.after)
            yield Task(pair.id, fields, partial(_caption, pair), key)

    def conclude(self, journal: Journal, pictures: Pictures) -> Page:
        scores, captions = [0] * SCORE_BINS, Counter[str]()
        for record in journal:
            if "score" in record:
                scores[min(int(record["score"] * SCORE_BINS), SCORE_BINS - 1)] += 1
            if record["status"] == "changed":
                captions[without_place(record["caption"])] += 1
        return Page(
            subject=self._path.resolve().name,
            headline=f"{captions.total():,} of {count(self.total or 0, 'pair')} changed",
            unit="pair",
            facts=[],
            overview={"kind": "batch", "scores": scores, "captions": captions.most_common(6)},
            entries=map(_entry, journal),
        )

    def _relative(self, path: Path) -> str:
        return (path.relative_to(self._folder) if path.is_relative_to(self._folder) else path).as_posix()


def _caption(pair: Pair, captioner: Captioner, pictures: Pictures) -> Record:
    record = to_record(caption_pair(captioner, pair))
    if record["changed"]:
        record["pictures"] = [
            pictures.save((os.fspath(path), file_stamp(path)), partial(shrink_file, path))
            for path in (pair.before, pair.after)
        ]
    return record


def _entry(record: Record) -> Entry:
    carried = [(name, str(value)) for name, value in record.get("columns", {}).items() if value not in ("", None)]
    facts = [("before", record["before"]), ("after", record["after"]), *carried]
    if record["status"] == "error":
        return Entry("error", record["id"], record["error"]["message"], facts=facts)
    entry = Entry("unchanged", record["id"], record["caption"], record["score"], facts)
    entry.warnings = [warning["message"] for warning in record["warnings"]]
    if record["changed"]:
        entry.kind, entry.views = "change", [view_of(record)]
    return entry
