"""A file with a line for each row of one of the store's tables. It is appended to while that keeps it right."""

from collections.abc import Callable
from dataclasses import dataclass

from filelock import FileLock
from pydantic import BaseModel

from tabcap.files import replacing
from tabcap_clients.jobs.rows import digest
from tabcap_clients.jobs.store import Store

PRUNINGS = "prunings"
"""The counter of the times that rows were deleted."""


class _Written(BaseModel):
    place: int
    size: int
    shape: str


@dataclass(frozen=True)
class GrowingFile:
    store: Store
    name: str
    table: str
    column: str
    where: str = "1"

    def catch_up(self, line: Callable[[bytes], bytes], shape: object) -> None:
        """It is written afresh if it was lost or cut short, or if `shape`, which says how lines are made, differs."""
        store, path = self.store, self.store.folder / self.name
        with FileLock(store.folder / f".{self.name}.lock"):
            ((last,),) = store.execute(f"SELECT coalesce(max(place), 0) FROM {self.table}")
            shape = digest(shape, store.execute("SELECT value FROM counters WHERE name = ?", PRUNINGS))
            written = store.load(self.name, _Written)
            is_right = written and written.shape == shape and path.exists() and path.stat().st_size == written.size
            since = written.place if written and is_right else 0
            if is_right and since == last:
                return
            lines = map(
                line, store.scan(self.table, self.column, f"{self.where} AND place > ? AND place <= ?", (since, last))
            )
            if is_right:
                with path.open("ab") as file:
                    file.writelines(lines)
            else:
                with replacing(path) as draft, draft.open("wb") as file:
                    file.writelines(lines)
            store.save(self.name, _Written(place=last, size=path.stat().st_size, shape=shape))
