"""LEVIR-CC (Liu et al., 2022). LEVIR-MCI has the same layout; its masks are not read."""

from collections.abc import Iterator
from pathlib import Path

from tabcap_training.data.pairs import Split
from tabcap_training.data.public.files import Change, Entry, Record, load


class _Sentence(Record):
    raw: str


class _Image(Record):
    filepath: str
    filename: str
    split: Split
    changeflag: bool
    sentences: list[_Sentence]


class _Captions(Record):
    images: list[_Image]


def read(root: Path) -> Iterator[Entry]:
    for image in load(root / "LevirCCcaptions.json", _Captions).images:
        yield Entry(
            id=Path(image.filename).stem,
            before=root / "images" / image.filepath / "A" / image.filename,
            after=root / "images" / image.filepath / "B" / image.filename,
            split=image.split,
            captions=tuple(sentence.raw.strip(" .") for sentence in image.sentences),
            changes=(Change(),) if image.changeflag else (),
        )
