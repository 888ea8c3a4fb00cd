"""Files with a JSON record on each line, which another process may be appending to."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

Line = TypeVar("Line", bound=BaseModel)


def read_lines(path: Path, kind: type[Line]) -> Iterator[Line]:
    """A file that does not exist has none."""
    with suppress(FileNotFoundError), path.open("rb") as lines:
        yield from parse_lines(lines, kind)


def parse_lines(lines: Iterable[bytes], kind: type[Line]) -> Iterator[Line]:
    """Without any that was cut short."""
    for line in lines:
        try:
            yield kind.model_validate(json.loads(line))
        except ValueError:
            continue


def to_line(record: BaseModel) -> bytes:
    # Pydantic's own JSON refuses the lone surrogates that stand for a file name's undecodable bytes.
    return json.dumps(record.model_dump()).encode() + b"\n"


def replace_lines(path: Path, lines: Iterable[bytes]) -> None:
    """In one step, so that a reader never sees half a file."""
    draft = path.with_name(f".{path.name}.partial")
    with draft.open("wb") as file:
        file.writelines(lines)
    draft.replace(path)
