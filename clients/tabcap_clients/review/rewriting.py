"""Keeps a job's files up with its verdicts, without making the reviewer wait."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Self

from tabcap import TabcapError
from tabcap_clients.jobs.folder import open_folder
from tabcap_clients.jobs.publishing import Summary, publisher_for
from tabcap_clients.jobs.verdicts import Verdicts

WRITTEN = "kept written verdicts"
"""The revision of the verdicts that the files show, which lags if a review was killed."""
PAUSE = 1.0  # seconds for which further verdicts are awaited, so that one writing serves them all


def rewrite(folder: Path) -> Summary:
    with open_folder(folder, write=True) as store:
        Verdicts(store).drop_unused_pictures()
        job = publisher_for(store)
        summary = job.publish()
        store.write(WRITTEN, job.judge.revision.encode())
        return summary


class Rewriter:
    """Leaving the `with` block waits until the files show every verdict."""

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self._folder, self._warn = folder, warn
        self._wake, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._asked = self._written = 0
        self._warned: set[str] = set()
        self.problem: str | None = None

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._wake.set()
        self._thread.join()
        if self.is_behind:
            self._write()

    @property
    def is_behind(self) -> bool:
        return self._asked != self._written

    def ask(self) -> None:
        self._asked += 1
        self._wake.set()

    def _run(self) -> None:
        while self._wake.wait() and not self._closing.wait(PAUSE):
            self._wake.clear()
            try:
                self._write()
            except (TabcapError, OSError) as error:
                self.problem = f"The verdicts are stored, but the job's files could not be written: {error}"
            if self._closing.is_set():
                return

    def _write(self) -> None:
        asked = self._asked
        warnings = rewrite(self._folder).warnings
        self._written, self.problem = asked, None
        for warning in set(warnings) - self._warned:
            self._warn(warning)
        self._warned.update(warnings)
