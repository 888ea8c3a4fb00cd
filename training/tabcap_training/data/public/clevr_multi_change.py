"""CLEVR-Multi-Change (Qiu et al., 2021), as the authors' generator writes it: with no boxes and no splits."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tabcap.errors import SetupError
from tabcap_training.data.public.files import Change, Entry, Record, load
from tabcap_training.data.templates import EVENTS, SPLITS, five_paragraphs

CAPTIONS = "change_caption.json"
_AFTER = re.compile(r"(?P<before>CLEVR_new_(?P<number>\d+))_change\d(?P<kinds>(_(add|delete|drop|move|replace))+)")


class _Captions(Record):
    image_id: str
    change_captions: list[str]


def read(root: Path) -> Iterator[Entry]:
    for record in load(root / CAPTIONS, list[_Captions]):
        name = _AFTER.fullmatch(Path(record.image_id).stem)
        if name is None:
            raise SetupError(
                f'{root / CAPTIONS}: image_id "{record.image_id}" is not the name of an after image, '
                "such as CLEVR_new_000012_change1_add_move.png"
            )
        number, kinds = int(name["number"]), name["kinds"].split("_")[1:]
        if len(kinds) != len(record.change_captions):
            raise SetupError(
                f'{root / CAPTIONS}: "{record.image_id}" has {len(record.change_captions)} sentences '
                f"for {len(kinds)} changes"
            )
        # The file has one wording of each change, so the references differ in order alone.
        references = five_paragraphs([[sentence] for sentence in record.change_captions], np.random.default_rng(number))
        yield Entry(
            id=name[0],
            before=root / "images" / f"{name['before']}.png",
            after=root / "images" / f"{name[0]}.png",
            split=SPLITS[number % len(SPLITS)],
            captions=tuple(dict.fromkeys(references)),
            changes=tuple(Change(EVENTS[kind]) for kind in kinds),
            scene=name["number"],
        )
