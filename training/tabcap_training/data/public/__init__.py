"""The public change-captioning sets, from the layouts that they are distributed in to the pair format."""

from collections.abc import Callable, Iterator
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

from tabcap.errors import InputError, SetupError
from tabcap.images import image_size
from tabcap_training.data.pairs import HEADER, Header, Pair, write_pairs
from tabcap_training.data.public import clevr_change, clevr_multi_change, levir_cc, open_images, spot_the_diff
from tabcap_training.data.public.files import Entry, Size

READERS: dict[str, Callable[[Path], Iterator[Entry]]] = {
    "clevr-change": clevr_change.read,
    "clevr-multi-change": clevr_multi_change.read,
    "levir-cc": levir_cc.read,
    "openimages-i": open_images.read,
    "spot-the-diff": spot_the_diff.read,
    "spot-the-diff-single": partial(spot_the_diff.read, paragraphs=False),
}


def convert(
    name: str, root: Path, out: Path, skip_missing: bool = False, advance: Callable[[int], None] = lambda total: None
) -> tuple[int, int]:
    """Write a set that points at the images where they are. Returns how many pairs were written and skipped."""
    name = name.lower()
    if name not in READERS:
        raise SetupError(f'there is no reader for "{name}"; choose from {", ".join(READERS)}')
    if not root.is_dir():
        raise SetupError(f"{root} is not a folder; give the set unpacked")
    made_by = f"tabcap data public {name}"
    if (out / HEADER).exists() and Header.read(out / HEADER).made_by != made_by:
        raise SetupError(f"{out} already holds another training set; choose another folder")
    entries = list(READERS[name](root.resolve()))  # a fault in the annotations shows before any image is read
    skipped = []

    def pairs(sizes: Iterator[tuple[Size, Size] | InputError]) -> Iterator[Pair]:
        for entry, found in zip(entries, sizes, strict=True):
            advance(len(entries))
            if not isinstance(found, InputError):
                yield entry.pair(name, *found)
            elif skip_missing:
                skipped.append(found.message)
            else:
                raise SetupError(f"pair {entry.id}: {found.message}; --skip-missing leaves such pairs out")
        if len(skipped) == len(entries):
            raise SetupError(f"{root} holds no complete pair of {name}" + (f" ({skipped[0]})" if skipped else ""))

    with ThreadPool() as pool:  # a PNG has to be decoded to learn which way up it is
        return write_pairs(out, pairs(pool.imap(_sizes, entries, 16)), name, made_by), len(skipped)


def _sizes(entry: Entry) -> tuple[Size, Size] | InputError:
    try:
        return image_size(entry.before, "before image"), image_size(entry.after, "after image")
    except InputError as error:
        return error
