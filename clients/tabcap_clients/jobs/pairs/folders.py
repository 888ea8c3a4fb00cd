"""Image files in folders: listed in natural order, and matched by name between a before and an after folder."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tabcap import InputError, SetupError
from tabcap.files import natural_key
from tabcap_clients.jobs.pairs.pair import ListedPair
from tabcap_clients.reports.pictures import FOLDER

LAYOUTS = (("a", "b"), ("before", "after"))
# The last three cannot be decoded. They are listed so that they fail by name instead of being passed over.
SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".heic", ".avif", ".jp2"}


def image_names(folder: Path) -> list[str]:
    """The images at any depth, relative to `folder`, without hidden files and the pictures of an earlier report."""
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES)
    names = [path.as_posix() for path in found if not any(part[0] == "." or part == FOLDER for part in path.parts)]
    return sorted(names, key=lambda name: (natural_key(name.rpartition(".")[0]), name))


def read_folder(folder: Path) -> Iterator[ListedPair]:
    """Pair the files of A/ and B/, or of before/ and after/. Letter case and file type may differ."""
    children = {child.name.casefold(): child for child in folder.iterdir() if child.is_dir()}
    sides = next(([children[name] for name in layout] for layout in LAYOUTS if set(layout) <= set(children)), None)
    if sides is None:
        raise SetupError(
            f"{folder} has neither A/ and B/ nor before/ and after/ in it; give such a folder or a manifest"
        )
    namesakes: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for index, side in enumerate(sides):
        for name in image_names(side):
            namesakes[unicodedata.normalize("NFC", name.rpartition(".")[0]).casefold()][index].append(name)
    if not namesakes:
        raise SetupError(f"{sides[0]} and {sides[1]} hold no images")

    for stem in sorted(namesakes, key=natural_key):
        befores, afters = namesakes[stem]
        if len(befores) == len(afters) == 1:
            yield ListedPair(afters[0].rpartition(".")[0], sides[0] / befores[0], sides[1] / afters[0])
            continue
        for name in sorted({*befores, *afters}):
            problem = None
            if name not in befores or name not in afters:
                here, there = sides if name in befores else sides[::-1]
                problem = InputError(f'"{here.name}/{name}" has no partner in {there.name}/', "no_partner")
            yield ListedPair(name, sides[0] / name, sides[1] / name, problem=problem)
