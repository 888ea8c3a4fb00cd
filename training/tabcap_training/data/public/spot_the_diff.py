"""Spot-the-Diff (Jhamtani and Berg-Kirkpatrick, 2018)."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from tabcap_training.data.pairs import Split
from tabcap_training.data.public.files import Change, Entry, Record, load
from tabcap_training.data.templates import paragraph

# The set has no flag for an unchanged pair; its writers just said so.
_SAYS_UNCHANGED = re.compile(
    r"(?!.*\b(but|except|other than|besides|only|not)\b)"
    r"(.*\b(no (noticeable )?|nothing .*)(differ|change)|same picture$"
    r"|(everything|they both|((the|these|both) )?(two )?(images|pictures|photos))[a-z ]* (the same|identical)$)"
)


class _Description(Record):
    img_id: str
    sentences: list[str]


def read(root: Path, paragraphs: bool = True) -> Iterator[Entry]:
    """A record's sentences tell of different changes, so together they are one reference.

    Without `paragraphs`, each sentence is a reference: the single-change setting that most papers report.
    """
    folder = root / "annotations"
    for split in [split for split in get_args(Split) if (folder / f"{split}.json").exists()] or ["train"]:
        records = defaultdict(list)
        for record in load(folder / f"{split}.json", list[_Description]):
            if sentences := [sentence.strip() for sentence in record.sentences if sentence.strip()]:
                records[record.img_id].append(sentences)
        for id, descriptions in records.items():
            sentences = [sentence for description in descriptions for sentence in description]
            yield Entry(
                id=id,
                before=root / "resized_images" / f"{id}.png",
                after=root / "resized_images" / f"{id}_2.png",
                split=split,
                captions=tuple(map(paragraph, descriptions) if paragraphs else sentences),
                changes=() if all(map(_SAYS_UNCHANGED.match, sentences)) else (Change(),),
            )
