"""A training set from the verdicts that people gave on a job's changes."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from tabcap.bundled import BUNDLED_CHECKPOINT
from tabcap.categories import OTHER, Viewpoint
from tabcap.errors import SetupError
from tabcap.files import replacing
from tabcap.results import UNNAMED
from tabcap.spec import ModelSpec
from tabcap_training.checkpoint import SPEC
from tabcap_training.data.contact_sheet import draw_contact_sheet
from tabcap_training.data.cutouts import Window, grow
from tabcap_training.data.pairs import HEADER, LabelledChange, Pair, Part, Split, read_header, read_pairs, write_pairs
from tabcap_training.data.recipe import CONTACT_SHEET
from tabcap_training.data.sources.land import laid_in

MADE_BY = "reviewed"
CROPS = 2  # of each pair, besides the whole
LARGEST_SIDE = 448
HELD_BACK = 0.15  # for validation, and as much again for testing
ENOUGH_PLACES = 7  # to hold back whole ones


@dataclass(frozen=True)
class Mark:
    """One change in a pair of pictures. Its `verdict` is None if nobody has reviewed it."""

    mask: np.ndarray
    verdict: str | None
    event: str
    category: str
    name: str
    before_object: str
    after_object: str


@dataclass(frozen=True)
class Reviewed:
    id: str
    view: Viewpoint
    place: str
    before: np.ndarray
    after: np.ndarray
    marks: Sequence[Mark]


def make_reviewed_set(examples: Iterable[Reviewed], out: Path) -> list[Pair]:
    if (out / HEADER).is_file() and read_header(out).made_by != MADE_BY:
        raise SetupError(f"{out} holds a training set that was not made from verdicts; choose another folder")
    kinds = ModelSpec.read(BUNDLED_CHECKPOINT / SPEC).kinds
    categories = {noun: kind.name for kind in kinds for noun in kind.nouns}
    pairs: list[Pair] = []
    places = {}
    for example in examples:
        places[example.id] = example.place
        for lesson in _lessons(example):
            pairs += _pairs(lesson, categories, out)
    if not pairs:
        raise SetupError("there is no verdict to learn from; give some with `tabcap review`")
    write_pairs(out, _with_splits(pairs, places), out.resolve().name, MADE_BY)
    pairs = read_pairs(out)
    draw_contact_sheet(pairs, out / CONTACT_SHEET)
    return pairs


def _lessons(example: Reviewed) -> Iterator[Reviewed]:
    """The pair with its true changes, and an unchanged pair for what was rejected. The marks to crop around lead."""
    marks = [mark for mark in example.marks if mark.mask.any()]
    rejected = [mark for mark in marks if mark.verdict == "rejected"]
    others = sorted((mark for mark in marks if mark.verdict != "rejected"), key=lambda mark: mark.verdict is None)
    if others and others[0].verdict:
        yield replace(example, marks=others)
    if rejected:
        yield replace(example, after=_without(others, rejected, example), marks=rejected)


def _without(others: list[Mark], rejected: list[Mark], example: Reviewed) -> np.ndarray:
    """The after picture with the other changes undone, or it would teach the model to miss those."""
    if not others:
        return example.after
    undone = grow(np.any([mark.mask for mark in others], axis=0), max(2, len(example.after) // 100))
    return laid_in(example.after, example.before, undone & ~np.any([mark.mask for mark in rejected], axis=0))


def _pairs(lesson: Reviewed, categories: dict[str, str], out: Path) -> Iterator[Pair]:
    height, width = shape = lesson.after.shape[:2]
    rng = np.random.default_rng(list(lesson.id.encode()))
    rows, columns = np.nonzero(lesson.marks[0].mask)
    around = (float(columns.mean()), float(rows.mean()))
    windows = [Window(0, 0, width, height)]
    for share in rng.uniform(0.6, 0.9, CROPS):
        turn = lesson.view == "land"
        windows.append(Window.random(shape, share * width, share * height, rng, around=around, turn=turn))
    side = min(LARGEST_SIDE, max(shape))
    true = [mark for mark in lesson.marks if mark.verdict != "rejected"]
    for number, window in enumerate(windows):
        masks = [window.cut(mark.mask.astype(np.uint8), side) for mark in true]
        shown = [(mark, mask) for mark, mask in zip(true, masks, strict=True) if mask.any()]
        if true and not shown:
            continue
        yield Pair(
            id=f"{lesson.id}-{'true' if true else 'rejected'}-{number}",
            before=_stored(window.cut(lesson.before, side), out),
            after=_stored(window.cut(lesson.after, side), out),
            split="train",
            size=(side, side),
            scene=lesson.id,
            domain="land" if lesson.view == "land" else "camera",
            changes=tuple(_labelled(mark, Part.from_mask(mask), lesson.view, categories) for mark, mask in shown),
        )


def _labelled(mark: Mark, part: Part, view: Viewpoint, categories: dict[str, str]) -> LabelledChange:
    """A finer noun teaches its category, such as a van a vehicle. Any other new name becomes a category."""

    def category(noun: str) -> str:
        return "" if noun in (OTHER, UNNAMED) else categories.get(noun.lower(), noun)

    noun = category(mark.name if mark.verdict == "relabelled" else mark.category)
    if view == "cameras":
        before = None if mark.event == "appeared" else part
        after = None if mark.event == "disappeared" else part
        return LabelledChange(event=mark.event, object=noun or "item", before=before, after=after)
    was = noun if mark.event == "disappeared" else category(mark.before_object)
    became = category(mark.after_object) if mark.event == "disappeared" else noun
    return LabelledChange(
        event=mark.event, object=noun, before=part, after=part, before_object=was, after_object=became
    )


def _stored(pixels: np.ndarray, out: Path) -> str:
    """Named by its content, so that a set which is being made again stays whole until its list is replaced."""
    name = f"views/{hashlib.sha256(pixels.tobytes()).hexdigest()[:24]}.jpg"
    (out / name).parent.mkdir(parents=True, exist_ok=True)
    with replacing(out / name, durable=False) as draft:
        Image.fromarray(pixels).save(draft, quality=95)
    return name


def _with_splits(pairs: list[Pair], places: dict[str, str]) -> list[Pair]:
    """The last places, or where there are few the last examples, are held back: of each kind, true and rejected."""
    groups = places if len(set(places.values())) >= ENOUGH_PLACES else {scene: scene for scene in places}
    changed = {groups[pair.scene] for pair in pairs if pair.changed}
    kinds = defaultdict(list)
    for group in dict.fromkeys(groups[pair.scene] for pair in pairs):
        kinds[group in changed].append(group)
    splits: dict[str, Split] = {}
    for members in kinds.values():
        count = max(1, round(HELD_BACK * len(members)))
        spare = members[:0:-1]  # the first always trains
        splits |= dict.fromkeys(spare[:count], "val")
        splits |= dict.fromkeys(spare[count : 2 * count], "test")
    return [pair.model_copy(update={"split": splits.get(groups[pair.scene], "train")}) for pair in pairs]
