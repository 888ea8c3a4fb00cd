"""results.jsonl as the memory of a job: appended row by row, so that a job killed at any moment can carry on."""

import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from filelock import FileLock, Timeout

from tabcap import ModelInfo, SetupError
from tabcap.documents import Document
from tabcap_clients.jobs.rows import Row

R = TypeVar("R", bound=Row)

WAY_OUT = "choose another --out, or add --overwrite to discard them"


class Run(Document):
    """run.json: how the folder was made."""

    command: str
    model: dict[str, Any]
    settings: dict[str, Any]
    """Everything else that decides the results, apart from the images. One that is absent counts as None."""
    output_settings: dict[str, Any] = {}
    """What only shaped the outputs of the latest run, and may differ in the next."""

    @classmethod
    def of(cls, command: str, model: ModelInfo, settings: dict[str, Any], output_settings: dict[str, Any]) -> Self:
        identity = model.model_dump(include={"name", "version", "fingerprint"})
        settings, output_settings = json.loads(json.dumps([settings, output_settings]))
        return cls(command=command, model=identity, settings=settings, output_settings=output_settings)

    def difference(self, earlier: Self) -> str | None:
        """What keeps this run from continuing that one, and how to continue it."""
        if earlier.command != self.command:
            return f"`tabcap {earlier.command}`: use that command"
        if earlier.model != self.model:
            then, now = ("{name} version {version}, {fingerprint:.12}".format(**run.model) for run in (earlier, self))
            return f"another model ({then}; this is {now}): give that one with --repository or --url"
        changes = [
            f"{name} was {json.dumps(earlier.settings.get(name))} and is now {json.dumps(value)}"
            for name, value in self.settings.items()
            if earlier.settings.get(name) != value
        ]
        return f"other settings ({'; '.join(changes)}): use those" if changes else None


class Journal(Generic[R]):
    """Holds only each row's place in the file. Opening it drops errors, and any line that a kill cut short.

    `get` and `append` may be called from any thread.
    """

    def __init__(
        self, folder: Path, row_type: type[R], run: Run, outputs: Sequence[str], overwrite: bool = False
    ) -> None:
        self.folder, self.path = folder, folder / "results.jsonl"
        self._row_type, self._run, self._overwrite = row_type, run, overwrite
        self._seeking = threading.Lock()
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
        with self._seeking:
            self._file.close()
        self._lock.release()

    def __iter__(self) -> Iterator[R]:
        with self.path.open("rb") as lines:
            yield from map(self._parse, lines)

    def ids(self) -> list[str]:
        return list(self._offsets)

    def get(self, id: str) -> R | None:
        with self._seeking:
            if id not in self._offsets:
                return None
            self._file.seek(self._offsets[id])
            line = self._file.readline()
        return self._parse(line)

    def append(self, row: R) -> None:
        line = row.line()
        with self._seeking:
            self._offsets[row.id] = self._file.seek(0, os.SEEK_END)
            self._file.write(line)
            self._file.flush()

    def keep(self, ids: Iterable[str]) -> None:
        """Leave exactly one row for each of `ids`, its latest, in that order."""
        self._replace(filter(None, map(self.get, ids)))

    def revise(self, change: Callable[[R], R]) -> None:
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
                raise SetupError(f"{self.folder} holds results from {difference}, {WAY_OUT}")
        elif present:
            raise SetupError(
                f"{self.folder} holds {', '.join(path.name for path in present)} from elsewhere: {WAY_OUT}"
            )
        self._run.write(description)

    def _parse(self, line: bytes) -> R:
        return self._row_type.model_validate(json.loads(line))

    def _reusable(self) -> Iterator[R]:
        with self.path.open("rb") as lines:
            for line in lines:
                try:
                    row = self._parse(line)
                except ValueError:
                    continue
                if row.status != "error":
                    yield row.whole()

    def _replace(self, rows: Iterable[R]) -> None:
        draft, offsets = self.path.with_name(".results.jsonl.partial"), {}
        with draft.open("wb") as file:
            for row in rows:
                offsets[row.id] = file.tell()
                file.write(row.line())
            file.flush()
            os.fsync(file.fileno())
        self._file.close()  # Windows cannot replace an open file
        draft.replace(self.path)
        self._file, self._offsets = self.path.open("a+b"), offsets
