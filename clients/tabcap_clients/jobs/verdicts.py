"""What a reviewer decided. Each verdict holds a copy of its finding, so it teaches on after that has gone."""

import shutil
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Literal

from pydantic import BaseModel

from tabcap.categories import Viewpoint
from tabcap.files import replacing
from tabcap_clients.jobs.findings import Finding
from tabcap_clients.jobs.renaming import Name
from tabcap_clients.jobs.rows import from_json, to_json
from tabcap_clients.jobs.store import Store

PICTURES = "reviewed-images"
UNDONE = b""

Decision = Literal["accepted", "rejected", "relabelled", "added"]


class Verdict(BaseModel):
    decision: Decision
    finding: Finding
    """As the job had found it."""
    name: Name
    """What the reviewer saw it called, or called it."""
    view: Viewpoint
    source: str | None = None
    """The other job's folder, for one that was copied from there."""


class Verdicts:
    """One row for each id. A new verdict moves it to the end, where those who follow the table see it."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __iter__(self) -> Iterator[Verdict]:
        return (from_json(text, Verdict) for text in self._store.scan("verdicts", "verdict", "verdict != ?", [UNDONE]))

    def since(self, place: int) -> Iterator[tuple[int, str, Verdict | None]]:
        """The later rows, each with its place and id. An undone verdict is None."""
        statement = "SELECT place, id, verdict FROM verdicts WHERE place > ? ORDER BY place"
        for later, id, text in self._store.execute(statement, place):
            yield later, id, None if text == UNDONE else from_json(text, Verdict)

    def put(self, verdict: Verdict) -> None:
        pictures = [self._copy(name) for name in verdict.finding.pictures if (self._store.folder / name).exists()]
        finding = verdict.finding.model_copy(update={"pictures": pictures})
        stored = verdict.model_copy(update={"finding": finding}).model_dump(exclude_defaults=True)
        self._write(finding.id, to_json(stored))

    def undo(self, id: str) -> None:
        self._write(id, UNDONE)

    def drop_unused_pictures(self) -> None:
        with self._store.transaction():  # so that no other process is between a copy and its verdict
            used = {name for verdict in self for name in verdict.finding.pictures}
            for path in (self._store.folder / PICTURES).glob("*.jpg"):
                if f"{PICTURES}/{path.name}" not in used:
                    path.unlink()

    def _write(self, id: str, text: bytes) -> None:
        with self._store.transaction(durable=True):
            self._store.execute("DELETE FROM verdicts WHERE id = ?", id)
            self._store.execute("INSERT INTO verdicts (id, verdict) VALUES (?, ?)", id, text)

    def _copy(self, name: str) -> str:
        """A job removes its own pictures when they are old or unused. Each is named by what it shows."""
        copy = f"{PICTURES}/{PurePosixPath(name).name}"
        path = self._store.folder / copy
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            with replacing(path) as draft:
                shutil.copyfile(self._store.folder / name, draft)
        return copy
