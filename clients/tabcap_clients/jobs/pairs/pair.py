"""One pair of a batch, as a manifest row or two files of the same name describe it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tabcap import Edit, InputError


@dataclass(frozen=True)
class ListedPair:
    id: str
    before: Path
    after: Path
    edit: Edit | None = None
    columns: dict[str, Any] = field(default_factory=dict)
    """The manifest's other columns, under the names that its header gives them."""
    origin: str = ""
    """Where the pair is listed, such as `pairs.csv, row 14`."""
    problem: InputError | None = None
    """Why the pair cannot be captioned. It is listed all the same, so that it costs one row and not the batch."""
