"""A job's rows in its store, as the model answered them. Filters and verdicts apply only as the files are written."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from tabcap_clients.jobs.rows import Row, from_json, to_json
from tabcap_clients.jobs.store import Store, text_key

R = TypeVar("R", bound=Row)


class Answers(Generic[R]):
    def __init__(self, store: Store, row_type: type[R]) -> None:
        self._store, self._row_type = store, row_type

    def __iter__(self) -> Iterator[R]:
        return self.between(None, None)

    def __len__(self) -> int:
        return self._store.execute("SELECT count(*) FROM answers")[0][0]

    def between(self, start: float | None, end: float | None) -> Iterator[R]:
        """In order. A row without a time lies in every period."""
        period = "coalesce(time >= ?, 1) AND coalesce(time <= ?, 1)"
        return (from_json(row, self._row_type) for row in self._store.scan("answers", "row", period, (start, end)))

    def ids(self) -> list[str]:
        return [key.decode(errors="surrogatepass") for key in self._store.scan("answers", "id")]

    def get(self, id: str) -> R | None:
        found = self._store.execute("SELECT row FROM answers WHERE id = ?", text_key(id))
        return from_json(found[0][0], self._row_type) if found else None

    def put(self, row: R) -> None:
        """After the others, or in the place of the one with its id."""
        self._store.execute(
            "INSERT INTO answers (id, time, row) VALUES (?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET time = excluded.time, row = excluded.row",
            text_key(row.id),
            getattr(row, "time", None),
            to_json(row.stored()),
        )

    def keep(self, ids: list[str]) -> None:
        """Leave only these rows, in this order."""
        if ids == self.ids():
            return
        with self._store.transaction():
            ((last,),) = self._store.execute("SELECT max(place) FROM answers")
            for place, id in enumerate(ids, (last or 0) + 1):
                self._store.execute("UPDATE answers SET place = ? WHERE id = ?", place, text_key(id))
            self._store.execute("DELETE FROM answers WHERE place <= ?", last)
