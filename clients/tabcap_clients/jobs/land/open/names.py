"""What a date is given as: a path, several with commas between them, or a name that only GDAL knows."""

import os
from pathlib import Path


def exists(name: str) -> bool:
    # Unlike Path.exists, this is simply false for a list of files that is too long to be one name.
    return os.path.exists(name)  # noqa: PTH110


def identity(name: str) -> str:
    """As run.json records it."""
    return str(Path(name).resolve()) if exists(name) else name


def absolute(name: str) -> str:
    """A name that holds in any working directory."""
    parts = [name] if exists(name) else [part.strip() for part in name.split(",")]
    return ",".join(str(Path(part).absolute()) for part in parts) if all(map(exists, parts)) else name
