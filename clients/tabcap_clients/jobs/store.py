"""The one SQLite file that holds a job's truth. The documented files are written from it."""

import errno
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from tabcap import SetupError
from tabcap_clients.jobs.rows import Record, from_json, to_json

FILE = "job.sqlite"
FORMAT = 1
PAGE = 500  # rows that are read at once, so that neither memory nor a lock is held for a whole table
BUSY_SECONDS = 60  # that a writer waits for another process, such as `review` for a running `watch`

_SCHEMA = (
    "CREATE TABLE state (name TEXT PRIMARY KEY, value BLOB NOT NULL)",
    "CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL)",
    "CREATE TABLE answers (place INTEGER PRIMARY KEY, id BLOB UNIQUE NOT NULL, time REAL, row BLOB NOT NULL)",
    "CREATE INDEX answers_by_time ON answers (time)",
    """CREATE TABLE findings (
        place INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT UNIQUE NOT NULL, scene BLOB NOT NULL,
        current INTEGER NOT NULL, added INTEGER NOT NULL, start REAL, end REAL, finding BLOB NOT NULL
    )""",
    "CREATE INDEX findings_by_scene ON findings (scene)",
    "CREATE INDEX findings_by_end ON findings (end)",
    "CREATE TABLE verdicts (place INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL, verdict BLOB NOT NULL)",
    "CREATE TABLE deliveries (receiver TEXT NOT NULL, id TEXT NOT NULL, PRIMARY KEY (receiver, id))",
)


class Store:
    """Threads may share one, and several processes may each open the same file. A full disk raises `OSError`.

    `address` is SQLite's name for another database than the folder's own; an empty one is a temporary database.
    """

    def __init__(self, folder: Path, address: str | None = None) -> None:
        self.folder = folder
        self._lock = threading.RLock()
        address = (folder / FILE).resolve().as_uri() if address is None else address
        with self._explained():
            self._connection = sqlite3.connect(
                address, BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
            )
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def execute(self, statement: str, *values: object) -> list[Any]:
        with self._lock, self._explained():
            return self._connection.execute(statement, values).fetchall()

    def scan(self, table: str, column: str, where: str = "1", values: Sequence[object] = ()) -> Iterator[Any]:
        """One column of the matching rows, by their `place`. The table may be written to meanwhile."""
        statement = f"SELECT place, {column} FROM {table} WHERE place > ? AND ({where}) ORDER BY place LIMIT {PAGE}"
        place = -1
        while page := self.execute(statement, place, *values):
            place = page[-1][0]
            yield from (value for _, value in page)

    @contextmanager
    def transaction(self, durable: bool = False) -> Iterator[None]:
        """All of the block's writes or none. One inside another is a part of the outer one.

        A power cut never damages the store, but may undo its latest transactions. It cannot undo a `durable` one,
        so whatever is told to the outside is stored in one first.
        """
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            self.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self.execute("BEGIN IMMEDIATE")
            try:
                yield
                self.execute("COMMIT")
            finally:
                self._connection.rollback()

    def read(self, name: str) -> bytes | None:
        found = self.execute("SELECT value FROM state WHERE name = ?", name)
        return found[0][0] if found else None

    def write(self, name: str, value: bytes) -> None:
        self.execute("INSERT OR REPLACE INTO state VALUES (?, ?)", name, value)

    def load(self, name: str, kind: type[Record]) -> Record | None:
        value = self.read(name)
        return None if value is None else from_json(value, kind)

    def save(self, name: str, record: BaseModel) -> None:
        self.write(name, to_json(record.model_dump()))

    def count(self, name: str, step: int = 1) -> int:
        """Advance a counter. It outlives `--overwrite`, so a number that it gave is never given again."""
        statement = "INSERT INTO counters VALUES (?, ?) ON CONFLICT DO UPDATE SET value = value + ? RETURNING value"
        return self.execute(statement, name, step, step)[0][0]

    def _prepare(self) -> None:
        if self._format() == 0:
            self.execute("PRAGMA auto_vacuum = FULL")  # so that what `--keep` drops gives its room back to the disk
            self.execute("PRAGMA journal_mode = WAL")
            with self.transaction(durable=True):
                if self._format() == 0:  # another process may have been quicker
                    for statement in (*_SCHEMA, f"PRAGMA user_version = {FORMAT}"):
                        self.execute(statement)
        if (found := self._format()) > FORMAT:
            raise SetupError(
                f"{self.folder} has format version {found}, but this release reads up to {FORMAT}: upgrade tabcap"
            )
        self.execute("PRAGMA synchronous = NORMAL")

    def _format(self) -> int:
        return self.execute("PRAGMA user_version")[0][0]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        path = self.folder / FILE
        try:
            yield
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorname", "")
            if code in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE"):
                raise OSError(errno.ENOSPC, "the disk is full", str(path)) from error
            if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                raise SetupError(
                    f"{path} is damaged ({error}): restore it, or move it away to go on from the folder's other files"
                ) from error
            if code.startswith(("SQLITE_IOERR", "SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_BUSY")):
                raise OSError(errno.EIO, str(error), str(path)) from error
            raise


def text_key(text: str) -> bytes:
    """SQLite refuses text with the lone surrogates that stand for a file name's undecodable bytes."""
    return text.encode(errors="surrogatepass")
