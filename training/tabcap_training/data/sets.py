"""A set remembers the labelled folders that it was made from, so that later changes to them are noticed."""

import hashlib
from pathlib import Path

from tabcap.files import file_hash
from tabcap_training.data.labels.listing import files_under
from tabcap_training.data.pairs import HEADER, Pair, read_header
from tabcap_training.data.recipe import Recipe, make_set


def make_traced_set(recipe: Recipe, out: Path) -> list[Pair]:
    folders = [(recipe.root / folder.path).resolve() for folder in recipe.folders.values()]
    hashes = {str(folder): _folder_hash(folder, out) for folder in folders if folder.is_dir()}
    pairs = make_set(recipe, out)
    read_header(out).model_copy(update={"made_from": hashes}).write(out / HEADER)
    return pairs


def changed_folders(out: Path) -> list[str]:
    """Those that differ from when the set was made. A folder that is gone leaves the set as good as it was."""
    made_from = read_header(out).made_from
    return [name for name in made_from if Path(name).is_dir() and _folder_hash(Path(name), out) != made_from[name]]


def _folder_hash(folder: Path, out: Path) -> str:
    digest, own = hashlib.sha256(), out.resolve()
    for path in files_under(folder):
        if path.is_file() and not path.is_relative_to(own):
            digest.update(bytes(path.relative_to(folder)) + file_hash(path).encode())
    return digest.hexdigest()[:16]
