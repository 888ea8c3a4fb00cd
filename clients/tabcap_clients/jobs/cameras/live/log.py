"""A file of JSON lines that grows at its end and is pruned at its start."""

import json
import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tabcap_clients.jobs.cameras.lines import Line, parse_lines


class Log:
    def __init__(self, path: Path) -> None:
        self.path, self._lock = path, threading.Lock()
        self._dropped = 0
        """Bytes pruned, so that a reader's place stays valid."""
        with path.open("a+b") as file:  # a kill may have cut the last line short
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - 2**20))
            tail = file.read()
            file.truncate(size - len(tail) + tail.rfind(b"\n") + 1)

    def append(self, line: bytes, durable: bool = False) -> None:
        with self._lock, self.path.open("ab") as file:
            file.write(line)
            if durable:
                file.flush()
                os.fsync(file.fileno())

    def line_at(self, place: int) -> tuple[bytes, int]:
        """The line there, which is empty at the end, and the place of the next."""
        with self._lock, self.path.open("rb") as file:
            file.seek(max(0, place - self._dropped))
            return file.readline(), self._dropped + file.tell()

    def tail(self, size: int, kind: type[Line]) -> Iterator[Line]:
        with self._lock, self.path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - size))
            return parse_lines(file.readlines(), kind)

    def prune(self, field: str, before: float) -> None:
        """Drop the first lines, for as long as that field is below `before`. Appending waits only for the last step."""
        draft, dropped = self.path.with_name(f".{self.path.name}.partial"), 0
        with self.path.open("rb") as file:
            for line in file:
                with suppress(ValueError):
                    if json.loads(line)[field] >= before:
                        break
                dropped += len(line) * line.endswith(b"\n")
            if not dropped:
                return
            file.seek(dropped)
            with draft.open("wb") as kept:
                shutil.copyfileobj(file, kept)
                with self._lock:
                    shutil.copyfileobj(file, kept)
                    kept.flush()
                    draft.replace(self.path)
                    self._dropped += dropped
