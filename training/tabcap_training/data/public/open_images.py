"""OpenImages-I (Nguyen et al., as the TAB paper uses it): photographs with one object painted out."""

import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from tabcap.edits import Rectangle
from tabcap_training.data.pairs import Split
from tabcap_training.data.public.files import Change, Entry, Record, load, look_up
from tabcap_training.data.templates import EVENTS
from tabcap_training.data.wording import PAPER_TEMPLATES

_FOLDERS = ("images_and_masks", "inpainted")


class _Removal(Record):
    label: str
    path_bef: Path
    path_aft: Path
    crop_path_bef: Path
    crop_path_aft: Path
    bbox_original: Rectangle
    bbox_crop_bef: Rectangle
    bbox_crop_aft: Rectangle


def read(root: Path) -> Iterator[Entry]:
    removals = load(root / "metadata.json", dict[str, _Removal])
    for split, ids in load(root / "splits.json", dict[Split, list[str | int]]).items():
        kinds = load(root / f"{split}_type_mapping.json", dict[str, Literal["add", "drop"]])
        for id in map(str, ids):
            removal = look_up(removals, id, "metadata.json")
            event, label = EVENTS[look_up(kinds, id, f"{split}_type_mapping.json")], removal.label.lower()
            # The authors crop a random side at each reading, test pairs too. Here the id decides, so scores repeat.
            if zlib.crc32(id.encode()) % 2:
                views = [(removal.path_bef, removal.bbox_original), (removal.crop_path_aft, removal.bbox_crop_aft)]
            else:
                views = [(removal.crop_path_bef, removal.bbox_crop_bef), (removal.path_aft, removal.bbox_original)]
            (first, first_box), (second, second_box) = views[::-1] if event == "appeared" else views
            before, after = _within(root, first), _within(root, second)
            captions = tuple(template.format(label) for template in PAPER_TEMPLATES[event])
            yield Entry(id, before, after, split, captions, (Change(event, label, first_box, second_box),))
            yield Entry(f"{id}_n", before, before, split, PAPER_TEMPLATES["none"], scene=id)


def _within(root: Path, path: Path) -> Path:
    """The metadata holds paths from the machine that made the set, so they are cut at the set's own folders."""
    start = next((index for index, part in enumerate(path.parts) if part in _FOLDERS), 0)
    return root.joinpath(*path.parts[start:])
