"""What the readers share: annotation files checked against their expected shape, and the entry that they yield."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from tabcap.edits import Rectangle
from tabcap.errors import SetupError
from tabcap_training.data.pairs import LabelledChange, Pair, Part, Split

Size = tuple[int, int]


class Record(BaseModel):
    """Part of another project's file: keys that are not needed are ignored, and ids may be numbers or text."""

    model_config = ConfigDict(coerce_numbers_to_str=True)


@dataclass(frozen=True)
class Change:
    """Each box is two corners in the pixels of its own image."""

    event: str = "changed"
    object: str = ""
    before: Rectangle | None = None
    after: Rectangle | None = None


@dataclass(frozen=True)
class Entry:
    id: str
    before: Path
    after: Path
    split: Split
    captions: tuple[str, ...]
    changes: tuple[Change, ...] = ()
    scene: str = ""

    def pair(self, domain: str, before: Size, after: Size) -> Pair:
        return Pair(
            id=self.id,
            before=str(self.before),
            after=str(self.after),
            split=self.split,
            size=after,
            scene=self.scene or self.id,
            domain=domain,
            changes=tuple(
                LabelledChange(
                    event=change.event,
                    object=change.object,
                    before=_part(change.before, before, after),
                    after=_part(change.after, after, after),
                )
                for change in self.changes
            ),
            captions=self.captions,
        )


def load(path: Path, shape: Any) -> Any:
    """A JSON file, as the type `shape`."""
    if not path.is_file():
        raise SetupError(f"{path} does not exist; docs/papers.md shows the layout that each set must have")
    try:
        return TypeAdapter(shape).validate_python(json.loads(path.read_bytes()))
    except ValidationError as error:
        first = error.errors()[0]  # one wrong key would otherwise be reported for each of a million records
        place = ".".join(map(str, first["loc"])) or "the top level"
        raise SetupError(f"{path} is not as the set distributes it: at {place}: {first['msg']}") from error
    except ValueError as error:
        raise SetupError(f"{path} is not JSON: {error}") from error


def look_up(table: dict[str, Any], key: str, file: str) -> Any:
    if key not in table:
        raise SetupError(f'{file} has no entry for "{key}"')
    return table[key]


def _part(box: Rectangle | None, own: Size, shared: Size) -> Part | None:
    if box is None:
        return None
    x0, y0, x1, y1 = (
        round(min(max(edge, 0), own[index % 2]) * shared[index % 2] / own[index % 2]) for index, edge in enumerate(box)
    )
    return Part(box=(x0, y0, x1, y1)) if x0 < x1 and y0 < y1 else None
