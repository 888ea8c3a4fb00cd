"""`tabcap batch`: the pairs of a manifest or a folder."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tabcap import Captioner
from tabcap.alignment import aligned_before
from tabcap.categories import Viewpoint
from tabcap.images import is_plain, read_pair
from tabcap.results import Alignment
from tabcap_clients.jobs.job import Source, Task, Workspace
from tabcap_clients.jobs.pairs.manifest import read_pairs
from tabcap_clients.jobs.pairs.pair import ListedPair
from tabcap_clients.jobs.pairs.rows import PairRow, store_findings
from tabcap_clients.jobs.rows import digest, file_stamp
from tabcap_clients.jobs.runner import caption_pair
from tabcap_clients.reports.pictures import LARGE_SIDE, Pictures, shrink, shrink_file


class BatchSource(Source[PairRow]):
    command = "batch"

    def __init__(self, path: Path, view: Viewpoint | None = None, align: bool = True) -> None:
        self._path, self.view, self.align = path, view, align
        self._folder = path if path.is_dir() else path.parent
        self.settings = {"source": str(path.resolve()), "view": view, "no_align": None if align else True}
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
                listed["edit"] = pair.edit.model_copy(update={"before": None, "after": None})
            yield Task(PairRow.model_validate({"id": pair.id, "key": key, **listed}), partial(_caption, pair))

    def conclude(self, workspace: Workspace[PairRow]) -> None:
        store_findings(workspace.answers, workspace.findings, workspace.store.folder)

    def _relative(self, path: Path) -> str:
        return (path.relative_to(self._folder) if path.is_relative_to(self._folder) else path).as_posix()


def _caption(pair: ListedPair, row: PairRow, captioner: Captioner, pictures: Pictures) -> PairRow:
    row = row.answered(caption_pair(captioner, pair))
    if row.changed:
        row.pictures = _save_pictures(pair, row.alignment, pictures)
    return row


def _save_pictures(pair: ListedPair, alignment: Alignment | None, pictures: Pictures) -> list[str]:
    """As the model saw them."""
    paths = pair.before, pair.after
    keys = [(os.fspath(path), file_stamp(path)) for path in paths]
    if not alignment and all(map(is_plain, paths)):  # then one picture serves every pair that the image is in
        return [pictures.save(key, partial(shrink_file, key[0], LARGE_SIDE)) for key in keys]
    before, after = read_pair(*paths)
    sides = enumerate([aligned_before(before, after, alignment), after])
    return [pictures.save((keys, side, alignment), partial(shrink, pixels, LARGE_SIDE)) for side, pixels in sides]
