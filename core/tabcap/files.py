"""How files are read, replaced, told apart and put in order, alike in training, serving and the clients."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tabcap.errors import SetupError


def read_text(path: Path, most_mib: int) -> str:
    """A file that a user typed or exported, in UTF-8, UTF-16 or Windows-1252."""
    import ftfy  # slow to import, and a single caption has no use for it

    try:
        if path.stat().st_size > most_mib * 2**20:
            raise SetupError(f"{path} is over the limit of {most_mib} MiB for such a file")
        text, _ = ftfy.guess_bytes(path.read_bytes())
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise SetupError(f"{path} is damaged: {error}") from error
    return text.removeprefix("\ufeff")


@contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """A draft to write, which then takes the place of `path` in one step. If writing fails, the draft is removed.

    The draft keeps the suffix, by which libraries choose a format. Without `durable`, a power cut may leave it empty.
    """
    draft = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield draft
        if durable:
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def natural_key(name: str) -> list[str | int]:
    """Sorts frame2 before frame10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.casefold()))]
