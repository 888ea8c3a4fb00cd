"""Finding a labelled folder's files, whatever their letter case."""

from collections.abc import Container, Iterable
from pathlib import Path

from tabcap.classes import tidy_name
from tabcap.errors import SetupError
from tabcap.files import natural_key, read_text

IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp"}
MAX_TEXT_MIB = 256


def files_under(folder: Path) -> list[Path]:
    """At any depth, through links, in natural order, without what an operating system or a NAS keeps there."""
    found = []
    for path in sorted(folder.iterdir(), key=lambda path: natural_key(path.name)):
        if path.name.startswith((".", "@", "__MACOSX")):
            continue
        if not path.is_dir():
            found.append(path)
        elif not folder.resolve().is_relative_to(path.resolve()):  # a link back up would never end
            found += files_under(path)
    return found


def of_type(files: Iterable[Path], suffixes: Container[str]) -> list[Path]:
    return [path for path in files if path.suffix.lower() in suffixes]


def by_stem(files: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in files:
        if (other := found.setdefault(path.stem.lower(), path)) != path:
            raise SetupError(f"{other} and {path} have one name, so their labels cannot be told apart; rename one")
    return found


def images_in(folder: Path) -> dict[str, Path]:
    return by_stem(path for path in of_type(folder.iterdir(), IMAGE_SUFFIXES) if not path.name.startswith("."))


def partners(*folders: Path) -> list[tuple[Path, ...]]:
    """Files with one name in every folder, whatever their case and extension, in natural order."""
    listings = [images_in(folder) for folder in folders]
    names = sorted(set().union(*listings), key=natural_key)
    for folder, listing in zip(folders, listings, strict=True):
        if missing := [name for name in names if name not in listing]:
            raise SetupError(f"{folder} has no file for {', '.join(missing[:5])} ({len(missing)} in all)")
    return [tuple(listing[name] for listing in listings) for name in names]


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path, MAX_TEXT_MIB).splitlines()]


def class_name(text: str) -> str:
    return tidy_name(text).lower()
