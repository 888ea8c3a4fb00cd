"""What a user's verdicts make of each finding."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tabcap_clients.jobs.findings import Finding
from tabcap_clients.jobs.store import Store


@dataclass(frozen=True)
class Judged:
    finding: Finding
    """With its change under the name that the verdicts give it."""
    review: Literal["accepted", "relabelled", "added"] | None = None
    reason: str | None = None
    """Why it is set aside, if it is."""


class Judge:
    """It knows the verdicts that were stored when it was made or last refreshed."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def refresh(self) -> bool:
        """Whether the verdicts have changed. It is cheap when they have not."""
        return False

    def __call__(self, finding: Finding) -> Judged:
        return Judged(finding, "added" if finding.added else None, finding.doubt)


def learn_from(store: Store, folders: Sequence[Path]) -> None:
    """Copy the verdicts of other jobs into the store, in place of those that were copied before."""
