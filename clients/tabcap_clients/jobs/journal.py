"""results.jsonl as the memory of a job: appended row by row, so that a job killed at any moment can carry on."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from tabcap import ModelInfo, SetupError
from tabcap.documents import Document
from tabcap_clients.jobs.rows import Record

WAY_OUT = "choose another --out, or add --overwrite to discard them"


class Run(Document):
    """run.json: everything that decides the results, apart from the images."""

    command: str
    model: dict[str, Any]
    settings: dict[str, Any]

    @classmethod
    def of(cls, command: str, model: ModelInfo, settings: dict[str, Any]) -> Self:
        identity = model.model_dump(include={"name", "version", "fingerprint"})
        return cls(command=command, model=identity, settings=json.loads(json.dumps(settings)))

    def difference(self, earlier: Self) -> str | None:
        if earlier.command != self.command:
            return f"`tabcap {earlier.command}`"
        if earlier.model != self.model:
            then, now = ("{name} version {version}, {fingerprint:.12}".format(**run.model) for run in (earlier, self))
            return f"another model ({then}; this is {now})"
        changes = [
            f"{name} was {json.dumps(earlier.settings.get(name))} and is now {json.dumps(value)}"
            for name, value in self.settings.items()
            if earlier.settings.get(name) != value
        ]
        return f"other settings ({'; '.join(changes)})" if changes else None


class Journal:
    """Holds only each row's place in the file. Opening it drops errors, and any line that a kill cut short."""

    def __init__(self, folder: Path, run: Run, outputs: Sequence[str], overwrite: bool = False) -> None:
        self.folder, self.path = folder, folder / "results.jsonl"
        self._run, self._overwrite = run, overwrite
        self._outputs = [self.path, *(folder / name for name in outputs)]
        self._lock = FileLock(folder / ".tabcap.lock", blocking=False)
        self._offsets: dict[str, int] = {}

    def __enter__(self) -> Self:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise SetupError(f"another tabcap job is writing to {self.folder}; wait, or choose another --out") from None
        try:
            self._claim()
            self._file = self.path.open("a+b")
            self._replace(self._reusable())
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
        self._lock.release()

    def __iter__(self) -> Iterator[Record]:
        with self.path.open("rb") as lines:
            yield from map(json.loads, lines)

    def get(self, id: str) -> Record | None:
        if id not in self._offsets:
            return None
        self._file.seek(self._offsets[id])
        return json.loads(self._file.readline())

    def append(self, record: Record) -> None:
        self._offsets[record["id"]] = self._file.seek(0, os.SEEK_END)
        self._file.write(_line(record))
        self._file.flush()

    def keep(self, ids: Iterable[str]) -> None:
        """Leave exactly one row for each of `ids`, its latest, in that order."""
        self._replace(filter(None, map(self.get, ids)))

    def revise(self, change: Callable[[Record], Record]) -> None:
        self._replace(map(change, self))

    def _claim(self) -> None:
        description = self.folder / "run.json"
        present = [path for path in self._outputs if path.exists() and path.stat().st_size]
        if self._overwrite:
            for path in present:
                path.unlink()
        elif description.exists():
            try:
                difference = self._run.difference(Run.read(description))
            except SetupError as error:
                raise SetupError(f"{self.folder} holds files from elsewhere ({error.message}): {WAY_OUT}") from error
            if present and difference:
                raise SetupError(f"{self.folder} holds results from {difference}: {WAY_OUT}")
        elif present:
            raise SetupError(
                f"{self.folder} holds {', '.join(path.name for path in present)} from elsewhere: {WAY_OUT}"
            )
        self._run.write(description)

    def _reusable(self) -> Iterator[Record]:
        with self.path.open("rb") as lines:
            for line in lines:
                try:
                    record = json.loads(line)
                except ValueError:
                    continue
                if isinstance(record, dict) and "id" in record and record.get("status", "error") != "error":
                    yield record

    def _replace(self, records: Iterable[Record]) -> None:
        draft, offsets = self.path.with_name(".results.jsonl.partial"), {}
        with draft.open("wb") as file:
            for record in records:
                offsets[record["id"]] = file.tell()
                file.write(_line(record))
            file.flush()
            os.fsync(file.fileno())
        self._file.close()  # Windows cannot replace an open file
        draft.replace(self.path)
        self._file, self._offsets = self.path.open("a+b"), offsets


def _line(record: Record) -> bytes:
    return json.dumps(record).encode() + b"\n"
