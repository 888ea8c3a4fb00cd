"""Writes a job's documented files from its store alone: after a run, after a verdict, and when one was lost."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Generic

from filelock import FileLock

from tabcap.files import file_hash, replacing
from tabcap_clients.jobs.answers import Answers, R
from tabcap_clients.jobs.findings import Findings
from tabcap_clients.jobs.judging import Judge, Judged
from tabcap_clients.jobs.rows import to_json
from tabcap_clients.jobs.run import RUN_FILE, Run
from tabcap_clients.jobs.store import Store
from tabcap_clients.reports.page import Page, write_page
from tabcap_clients.reports.pictures import Pictures
from tabcap_clients.reports.spreadsheet import write_results

PUBLISHERS = {
    "batch": "tabcap_clients.jobs.pairs.publisher:PairPublisher",
    "raster": "tabcap_clients.jobs.land.publisher:RasterPublisher",
    "camera": "tabcap_clients.jobs.cameras.publisher:CameraPublisher",
    "watch": "tabcap_clients.jobs.cameras.publisher:WatchPublisher",
}
"""By name, since a raster's needs libraries that a camera's user does not install."""

RESULTS, SET_ASIDE = "results.jsonl", "set-aside.jsonl"
WARNINGS = "warnings"
"""In the store: a JSON list, and empty from the start of a run to its end."""
EDITABLE = (".gpkg", ".geojson", ".csv", ".tif")
"""What users open in a GIS or a spreadsheet, and may save again."""


@dataclass
class Summary:
    counts: Counter[str] = field(default_factory=Counter)
    """Rows by status."""
    reused: int = 0
    headline: str = ""
    unit: str = ""
    warnings: list[str] = field(default_factory=list)


class Publisher(ABC, Generic[R]):
    """What a kind of job makes of its store. It has neither the inputs nor a model."""

    row_type: type[R]
    files: ClassVar[Sequence[str]] = ()
    """What it writes besides the results and the report."""
    private: ClassVar[bool] = False
    """Only its owner may read the folder."""

    def __init__(self, store: Store) -> None:
        run = store.load("run", Run)
        assert run, "a store gets its run when its folder is claimed or converted"
        self.store, self.run, self.folder = store, run, store.folder
        self.answers, self.findings = Answers(store, self.row_type), Findings(store)
        self.judge, self.pictures = Judge(store), Pictures(store.folder)
        self._shown: set[str] = set()

    @classmethod
    def documented(cls) -> list[str]:
        return [RESULTS, "results.csv", *cls.files, SET_ASIDE, "report.html"]

    def adopt(self) -> None:
        """Take into the store what a folder without one holds besides its rows, which are in `answers` by now."""

    @property
    def is_finished(self) -> bool:
        """Whether the latest run came to its end."""
        return bool(self.store.read(WARNINGS))

    def catch_up(self) -> None:
        """Store the findings of a run that was stopped, if its rows alone give them."""

    def rows(self) -> Iterator[R]:
        """As the results show them."""
        return (row.narrowed(self.run.only) for row in self.answers)

    @abstractmethod
    def write(self) -> Page:
        """Write its own `files`, and say what the report shows."""

    def shows(self, judged: Judged) -> bool:
        """Whether the job's filters let it into the files."""
        return judged.finding.change is None or self.run.only.keeps(judged.finding.change)

    def publish(self) -> Summary:
        with FileLock(self.folder / ".publishing.lock"):
            self.judge.refresh()
            warnings = [*json.loads(self.store.read(WARNINGS) or b"[]"), *self._move_edited_files()]
            try:
                return self._write_all(warnings)
            finally:
                self.store.write("kept hashes", to_json(self._hashes()))

    def write_rows(self) -> Counter[str]:
        """results.jsonl and results.csv. It returns the count of each status."""
        counts = Counter[str]()
        with replacing(self.folder / RESULTS) as draft, draft.open("wb") as file:
            for row in self.rows():
                counts[row.status] += 1
                file.write(row.line())
        write_results(self.rows, self.folder / "results.csv")
        return counts

    def _write_all(self, warnings: list[str]) -> Summary:
        page = self.write()
        named = {"Classes": self.run.settings.get("classes"), "Only": self.run.only.names}
        page.facts += [(name, ", ".join(names)) for name, names in named.items() if names]
        set_aside = (one for one in map(self.judge, self.findings) if one.reason)
        page.set_aside = write_lines(self.folder / SET_ASIDE, map(_set_aside_line, set_aside))
        counts = self.write_rows()
        self.run.write(self.folder / RUN_FILE)
        files = [name for name in self.documented() if name != "report.html" and (self.folder / name).exists()]
        self._shown = write_page(page, counts, warnings, self.run.model, files, self.pictures)
        return Summary(counts, headline=page.headline, unit=page.unit, warnings=warnings)

    def drop_unused_pictures(self) -> None:
        """After `publish`, and only by the job itself: a running one has pictures that no row names yet."""
        used = {name for row in self.answers for name in row.pictures}
        used |= {name for finding in self.findings.ever() for name in finding.pictures}
        self.pictures.keep(used | self._shown)

    def _editable(self) -> list[Path]:
        paths = (self.folder / name for name in self.documented())
        return [path for path in paths if path.suffix in EDITABLE and path.is_file() and path.stat().st_size]

    def _hashes(self) -> dict[str, str]:
        return {path.name: file_hash(path) for path in self._editable()}

    def _move_edited_files(self) -> Iterator[str]:
        """A file that someone changed since it was written keeps those changes, under another name."""
        written = json.loads(self.store.read("kept hashes") or b"{}")
        for path in self._editable():
            # A GIS that still has a GeoPackage open holds its edits in these, which must follow the file.
            logs = [log for ending in ("-wal", "-shm") if (log := Path(f"{path}{ending}")).exists()]
            if logs or self._is_edited(path, written.get(path.name)):
                copy = path.with_stem(f"{path.stem}-edited-{datetime.now():%Y%m%d-%H%M%S-%f}")
                for part in (path, *logs):
                    part.rename(part.with_name(part.name.replace(path.name, copy.name)))
                yield f"{path.name} was edited after tabcap wrote it; the edited file is kept as {copy.name}"

    def _is_edited(self, path: Path, written_hash: str | None) -> bool:
        if written_hash:
            return file_hash(path) != written_hash
        # A folder that had no store noted no hashes. Its run ended with the report and results.csv.
        report = self.folder / "report.html"
        grace = 60 if path.name == "results.csv" else 0
        return report.exists() and path.stat().st_mtime > report.stat().st_mtime + grace


def publisher_of(command: str) -> type[Publisher[Any]]:
    return resolve_name(PUBLISHERS[command])


def publisher_for(store: Store) -> Publisher[Any]:
    run = store.load("run", Run)
    assert run
    return publisher_of(run.command)(store)


def write_lines(path: Path, records: Iterable[object]) -> int:
    """It returns how many there were."""
    count = 0
    with replacing(path) as draft, draft.open("wb") as file:
        for record in records:
            file.write(to_json(record) + b"\n")
            count += 1
    return count


def _set_aside_line(judged: Judged) -> dict[str, Any]:
    finding = judged.finding
    change = finding.change.model_dump(exclude={"embedding", "outline"}, exclude_none=True) if finding.change else {}
    return {**change, "id": finding.id, "reason": judged.reason, "scene": finding.scene, "start": finding.start}
