"""Where the editor's work goes. A file is only ever replaced by the page that has seen what it holds."""

import glob
import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from tabcap import Edit, SetupError

DEFAULT_NAME = "edit.json"


@dataclass(frozen=True)
class Stored:
    edit: Edit
    path: Path | None = None
    revision: str = ""


class EditFiles:
    """A revision names a file and its content. A page sends back the one that it loaded or last saved.

    The revision alone finds the file, so a page may outlive the editor that served it.
    """

    def __init__(self, path: Path | None = None, folder: Path = Path()) -> None:
        """Without a `path`, it starts a file of its own in `folder`, and loads nobody else's."""
        self.first_choice = path or folder / DEFAULT_NAME
        self._latest = path
        self._lock = threading.RLock()

    def load(self) -> Stored:
        """The latest saved edit, or an empty one."""
        with self._lock:
            if self._latest and self._latest.is_file():
                return Stored(Edit.read(self._latest), self._latest, _revision(self._latest))
            return Stored(Edit())

    def holding(self, revision: str) -> Path | None:
        """The file with this revision, among those that this editor could have written."""
        first = self.first_choice
        numbered = first.parent.glob(f"{glob.escape(first.stem)}-[0-9]*{glob.escape(first.suffix)}")
        for path in [first, *numbered]:
            with suppress(OSError):
                if _revision(path) == revision:
                    return path
        return None

    def save(self, revise: Callable[[Edit], Edit], revision: str) -> tuple[Stored, str]:
        """`revise` is given the edit that is about to be replaced, or an empty one. Also says what happened."""
        with self._lock:
            seen = self.holding(revision)
            edit = revise(Edit.read(seen) if seen else Edit())
            try:
                if seen:
                    edit.write(seen)
                path = seen or self._write_new(edit)
            except OSError as error:
                name = (seen or self.first_choice).absolute()
                raise SetupError(f"{name} cannot be written: {error.strerror}") from error
            self._latest = path
            return Stored(edit, path, _revision(path)), self._message(path, seen, revision)

    def _write_new(self, edit: Edit) -> Path:
        path = self._reserve()
        try:
            edit.write(path)
        except OSError:
            path.unlink()
            raise
        return path

    def _reserve(self) -> Path:
        """Creating the file is the test of whether its name is free, so two editors cannot both take it."""
        first = self.first_choice
        first.parent.mkdir(parents=True, exist_ok=True)
        paths = (first.with_stem(f"{first.stem}-{number}") if number > 1 else first for number in count(1))
        while True:
            path = next(paths)
            with suppress(FileExistsError):
                path.touch(exist_ok=False)
                return path

    def _message(self, path: Path, seen: Path | None, revision: str) -> str:
        if seen:
            return f"Saved in {path.absolute()}, in place of the earlier edit."
        saved = f"Saved as a new file, {path.absolute()}"
        if path == self.first_choice:
            return f"{saved}."
        if revision:
            return (
                f"{saved}. The file that this page started from has since been saved by another tab or program, and "
                "is left as it is."
            )
        return f"{saved}, since {self.first_choice.name} holds another edit."


def _revision(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path.resolve()) + path.read_bytes()).hexdigest()
