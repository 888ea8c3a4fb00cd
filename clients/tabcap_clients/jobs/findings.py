"""What a job reports and a user can judge: a pair's change, a raster's polygon, a camera's event."""

from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel

from tabcap import Change
from tabcap.results import Box
from tabcap_clients.jobs.rows import from_json, to_json
from tabcap_clients.jobs.store import Store, text_key


class Finding(BaseModel):
    """As the job found it. Verdicts are stored apart, and `Judge` applies them."""

    id: str
    scene: str = ""
    """Findings of one scene share their pixels' coordinates: a pair, an interval of a raster, or a camera."""
    change: Change | None = None
    """In the scene's pixels, with its `embedding`. None for what cannot be judged, such as a gap in footage."""
    start: float | None = None
    end: float | None = None
    pictures: list[str] = []
    """Before and after, unmarked, as paths from the job's folder."""
    window: Box | None = None
    """The part of the scene that the pictures show."""
    clip: str | None = None
    spectrum: list[float] | None = None
    """The mean logarithm of each band's reflectance, before and then after."""
    doubt: str | None = None
    """Why the job itself sets it aside, as it does a cloud. Accepting it brings it back."""
    added: bool = False
    """A reviewer added it, so it has no `record`, and no run of the job retires it."""
    record: dict[str, Any] = {}
    """Whatever else its job needs to write it out."""


class Findings:
    """One that a later run no longer finds is retired and not deleted, so that it can get its id and verdict back."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __iter__(self) -> Iterator[Finding]:
        """The current ones, in the order in which they were first stored."""
        return self._scan("current")

    def between(self, start: float | None, end: float | None) -> Iterator[Finding]:
        """The current ones that reach into this period. One without times lies in every period."""
        return self._scan("current AND coalesce(end >= ?, 1) AND coalesce(start <= ?, 1)", start, end)

    def ever(self) -> Iterator[Finding]:
        """The retired ones too."""
        return self._scan("1")

    def of_scene(self, scene: str, retired: bool = False) -> list[Finding]:
        statement = "SELECT finding FROM findings WHERE scene = ? AND (current OR ?) ORDER BY place"
        return [from_json(text, Finding) for (text,) in self._store.execute(statement, text_key(scene), retired)]

    def get(self, id: str) -> Finding | None:
        found = self._store.execute("SELECT finding FROM findings WHERE id = ?", id)
        return from_json(found[0][0], Finding) if found else None

    def new_id(self, prefix: str) -> str:
        return f"{prefix}-{self._store.count(prefix)}"

    def put(self, finding: Finding) -> None:
        """It is current from now on."""
        self._store.execute(
            "INSERT INTO findings (id, scene, current, added, start, end, finding) VALUES (?, ?, 1, ?, ?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET scene = excluded.scene, current = 1, "
            "start = excluded.start, end = excluded.end, finding = excluded.finding",
            finding.id,
            text_key(finding.scene),
            finding.added,
            finding.start,
            finding.end,
            to_json(finding.model_dump(exclude_defaults=True)),
        )

    def retire(self, id: str) -> None:
        self._store.execute("UPDATE findings SET current = 0 WHERE id = ?", id)

    def replace(self, findings: Iterable[Finding]) -> None:
        """Make these the current ones, beside those that a reviewer added."""
        with self._store.transaction():
            self._store.execute("UPDATE findings SET current = 0 WHERE NOT added")
            for finding in findings:
                self.put(finding)

    def _scan(self, where: str, *values: object) -> Iterator[Finding]:
        return (from_json(text, Finding) for text in self._store.scan("findings", "finding", where, values))
