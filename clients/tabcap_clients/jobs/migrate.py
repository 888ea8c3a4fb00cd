"""Converts a folder that has no store, once. It is either of format 1, or has lost its store."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

from tabcap import ModelInfo
from tabcap.documents import Document
from tabcap_clients.jobs.publishing import publisher_of
from tabcap_clients.jobs.rows import Record, from_json
from tabcap_clients.jobs.run import RUN_FILE, Run
from tabcap_clients.jobs.store import Store

_UNRECORDED = {"size": 224, "grid": 16, "threshold": 0.5}  # format 1 noted only a model's name, version and fingerprint
_PRESETS = {"raster": ["land"], "camera": ["cameras"]}  # format 1 sent the view as these classes


class _RunFile(Document):
    NEWEST: ClassVar[int] = Run.NEWEST
    command: str
    model: dict[str, Any]
    settings: dict[str, Any]
    output_settings: dict[str, Any] = {}


def earlier_run(out: Path) -> Run | None:
    path = out / RUN_FILE
    if not path.is_file() or not path.stat().st_size:
        return None
    found = _RunFile.read(path)
    settings = dict(found.settings)
    if found.format_version == 1 and settings.get("classes") == _PRESETS.get(found.command):
        settings["classes"] = None
    return Run.of(found.command, ModelInfo.model_validate(_UNRECORDED | found.model), settings, found.output_settings)


def migrate(store: Store, run: Run) -> None:
    with store.transaction(durable=True):
        if store.read("run"):  # another process was quicker
            return
        store.save("run", run)
        publisher = publisher_of(run.command)(store)
        for row in read_lines(store.folder / "results.jsonl", publisher.row_type):
            publisher.answers.put(row.whole())
        publisher.adopt()


def skip_given_ids(store: Store) -> None:
    """Advance the counters past every id in the folder's files."""
    paths = (store.folder / name for name in ("results.jsonl", "changes.geojson", "set-aside.jsonl"))
    last = defaultdict[str, int](int)
    for path in filter(Path.exists, paths):
        with path.open(errors="replace") as lines:
            for prefix, number in (found for line in lines for found in re.findall(r'"id": "([a-z]+)-(\d+)"', line)):
                last[prefix] = max(last[prefix], int(number))
    for prefix, number in last.items():
        store.count(prefix, number)


def read_lines(path: Path, kind: type[Record]) -> Iterator[Record]:
    """The records of a JSON Lines file, if it exists, without any line that a kill cut short."""
    if not path.exists():
        return
    with path.open("rb") as lines:
        for line in lines:
            with suppress(ValueError):
                yield from_json(line, kind)
