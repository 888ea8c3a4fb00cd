"""CLEVR-Change (Park, Darrell and Rohrbach, 2019): a changed and an unchanged pair for each scene."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from tabcap.edits import Rectangle
from tabcap_training.data.pairs import Split
from tabcap_training.data.public.files import Change, Entry, Record, load, look_up
from tabcap_training.data.templates import EVENTS

BOXES = "change_captions_with_bbox.json"


class _Boxes(Record):
    bbox_before: Rectangle | tuple[()] | None = None  # x, y, width and height
    bbox_after: Rectangle | tuple[()] | None = None


def read(root: Path) -> Iterator[Entry]:
    splits = load(root / "splits.json", dict[Split, list[int]])
    kinds = load(root / "type_mapping.json", dict[Literal["color", "material", "move", "drop", "add"], list[str]])
    events = {name: EVENTS[kind] for kind, names in kinds.items() for name in names}
    changed, unchanged = (
        load(root / name, dict[str, tuple[str, ...]]) for name in ("change_captions.json", "no_change_captions.json")
    )
    boxes = load(root / BOXES, dict[int, _Boxes]) if (root / BOXES).exists() else {}
    for split, numbers in splits.items():
        for number in numbers:
            id, box = f"{number:06d}", boxes.get(number, _Boxes())
            default = root / "images" / f"CLEVR_default_{id}.png"
            event = look_up(events, f"{id}.png", "type_mapping.json")
            yield Entry(
                id=id,
                before=default,
                after=root / "sc_images" / f"CLEVR_semantic_{id}.png",
                split=split,
                captions=look_up(changed, default.name, "change_captions.json"),
                changes=(Change(event, before=_corners(box.bbox_before), after=_corners(box.bbox_after)),),
            )
            yield Entry(
                id=f"{id}_n",
                before=default,
                after=root / "nsc_images" / f"CLEVR_nonsemantic_{id}.png",
                split=split,
                captions=look_up(unchanged, default.name, "no_change_captions.json"),
                scene=id,
            )


def _corners(box: Rectangle | tuple[()] | None) -> Rectangle | None:
    return (box[0], box[1], box[0] + box[2], box[1] + box[3]) if box else None
