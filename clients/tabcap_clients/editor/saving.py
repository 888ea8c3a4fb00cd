"""Where the editor's work goes. A file is only ever replaced by the page that has seen what it holds."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from tabcap import Edit, SetupError
from tabcap_clients.jobs.rows import digest

DEFAULT_NAME = "edit.json"


@dataclass(frozen=True)
class Saved:
    path: Path
    revision: str
    message: str


class EditFiles:
    """A revision names a file and its content. A page sends back the one that it loaded or last saved."""

    def __init__(self, path: Path | None = None, folder: Path = Path()) -> None:
        """Without a `path`, it starts a file of its own in `folder`, and reads nobody else's."""
        self._named, self.first_choice = path is not None, path or folder / DEFAULT_NAME
        self._own = [path] if path else []  # the latest is last
        self._lock = threading.RLock()

    def load(self) -> tuple[Edit, Path | None, str]:
        """The latest saved edit with its file and its revision, or an empty one."""
        with self._lock:
            if self._own and (revision := _revision(self._own[-1])):
                return Edit.read(self._own[-1]), self._own[-1], revision
            return Edit(), None, ""

    def save(self, revise: Callable[[Edit], Edit], revision: str) -> Saved:
        """`revise` is given the edit that is about to be replaced, or an empty one."""
        with self._lock:
            seen = next((path for path in self._own if revision and _revision(path) == revision), None)
            edit, path = revise(Edit.read(seen) if seen else Edit()), seen
            try:
                path = seen or self._reserve()
                edit.write(path)
            except OSError as error:
                if path and not seen:
                    path.unlink()
                raise SetupError(
                    f"{(path or self.first_choice).absolute()} cannot be written: {error.strerror}"
                ) from error
            self._own = [*(other for other in self._own if other != path), path]
            if seen:
                message = f"Saved in {path.absolute()}, in place of the earlier edit."
            elif path == self.first_choice:
                message = f"Saved as a new file, {path.absolute()}."
            elif revision or self._named:
                message = (
                    f"Saved as a new file, {path.absolute()}. The file that this page started from has since been "
                    "saved by another tab or program, and is left as it is."
                )
            else:
                message = f"Saved as a new file, {path.absolute()}, since {DEFAULT_NAME} holds another edit."
            return Saved(path, _revision(path), message)

    def _reserve(self) -> Path:
        """Creating the file is the test of whether its name is free, so two editors cannot both take it."""
        first = self.first_choice
        first.parent.mkdir(parents=True, exist_ok=True)
        paths = (first.with_stem(f"{first.stem}-{number}") if number > 1 else first for number in count(1))
        while True:
            with suppress(FileExistsError):
                (path := next(paths)).touch(exist_ok=False)
                return path


def _revision(path: Path) -> str:
    return digest(str(path.absolute()), path.read_bytes()) if path.is_file() else ""
