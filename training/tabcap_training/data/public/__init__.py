"""The public change-captioning sets, from the layouts that they are distributed in to the pair format."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from tabcap.errors import InputError, SetupError
from tabcap.images import image_size
from tabcap_training.data.pairs import HEADER, Header, Pair, write_pairs
from tabcap_training.data.public import clevr_change, clevr_multi_change, levir_cc, open_images, spot_the_diff
from tabcap_training.data.public.files import Entry

READERS: dict[str, Callable[[Path], Iterator[Entry]]] = {
    "clevr-change": clevr_change.read,
    "clevr-multi-change": clevr_multi_change.read,
    "levir-cc": levir_cc.read,
    "openimages-i": open_images.read,
    "spot-the-diff": spot_the_diff.read,
    "spot-the-diff-single": partial(spot_the_diff.read, paragraphs=False),
}


def convert(
    name: str, root: Path, out: Path, skip_missing: bool = False, advance: Callable[[], None] = lambda: None
) -> tuple[int, int]:
    """Write a set that points at the images where they are. Returns how many pairs were written and skipped."""
    if name.lower() not in READERS:
        raise SetupError(f'there is no reader for "{name}"; choose from {", ".join(READERS)}')
    if not root.is_dir():
        raise SetupError(f"the folder {root} does not exist")
    name, skipped = name.lower(), []

    def pairs() -> Iterator[Pair]:
        found = False
        for entry in READERS[name](root.resolve()):
            advance()
            try:
                sizes = image_size(entry.before, "before image"), image_size(entry.after, "after image")
            except InputError as error:
                skipped.append(f"pair {entry.id}: {error.message}")
                if not skip_missing:
                    raise SetupError(f"{skipped[0]}; --skip-missing leaves such pairs out") from error
            else:
                found = True
                yield entry.pair(name, *sizes)
        if not found:
            raise SetupError(f"{root} holds no complete pair of {name}" + (f" ({skipped[0]})" if skipped else ""))

    made_by = f"tabcap data public {name}"
    if (out / HEADER).exists() and Header.read(out / HEADER).made_by != made_by:
        raise SetupError(f"{out} already holds another training set; choose another folder")
    return write_pairs(out, pairs(), name, made_by), len(skipped)
