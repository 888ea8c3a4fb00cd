"""Generated scenes in the style of CLEVR-Multi-Change, written as training sets."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
from pydantic import Field

from tabcap.documents import Document
from tabcap.errors import SetupError
from tabcap.files import replacing
from tabcap_training.data.pairs import HEADER, LabelledChange, Pair, Part, write_pairs
from tabcap_training.data.scenes.render import outline, render
from tabcap_training.data.scenes.rules import Kind, Shot, Solid, Step, draw_scene
from tabcap_training.data.templates import CLEVR, EVENTS, SPLITS, five_paragraphs
from tabcap_training.data.wording import PAPER_TEMPLATES

SETTINGS, SINGLE = "scenes.json", "single"


class SceneSettings(Document):
    """All that decides what scene number n looks like."""

    seed: int = Field(0, ge=0)
    size: int = Field(256, ge=16, le=2048)
    changes: int = Field(4, ge=1, le=4)
    kinds: list[Kind] = Field(["add", "delete", "move", "replace", "color", "material"], min_length=1)


def generate_scenes(
    folder: Path,
    scenes: int,
    settings: SceneSettings,
    workers: int = 1,
    advance: Callable[[], None] = lambda: None,
    every_pair: bool = False,
) -> int:
    """Write two sets over the same pictures, keep the pictures that exist, and return the size of the first set.

    `folder` pairs each scene's first view with every later one, for 0, 1, 2, … changes. `folder/single` pairs each
    view with the next, for at most one change, as in CLEVR-Change. With `every_pair`, a training scene gives any
    two of its views, in both orders.
    """
    _claim(folder, settings)
    cumulative, single = [], []
    for from_first, from_previous in _each(partial(_make_scene, folder, settings, every_pair), scenes, workers):
        cumulative += from_first
        single += [p.model_copy(update={"before": f"../{p.before}", "after": f"../{p.after}"}) for p in from_previous]
        advance()
    write_pairs(folder / SINGLE, single, "scenes-single", "tabcap data scenes")
    return write_pairs(folder, cumulative, "scenes", "tabcap data scenes")


def _claim(folder: Path, settings: SceneSettings) -> None:
    if (folder / SETTINGS).exists():
        earlier = SceneSettings.read(folder / SETTINGS)
        if different := [f"{key} = {value}" for key, value in earlier if value != getattr(settings, key)]:
            raise SetupError(f"{folder} was begun with {', '.join(different)}; repeat that, or choose another folder")
    elif (folder / HEADER).exists() or (folder / "images").exists():
        raise SetupError(f"{folder} already holds other data; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    settings.write(folder / SETTINGS)


def _each(make: Callable[[int], tuple[list[Pair], list[Pair]]], count: int, workers: int) -> Iterator:
    if workers == 1:
        yield from map(make, range(count))
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _end_with_parent) as pool:
        yield from pool.map(make, range(count), chunksize=4)


def _end_with_parent() -> None:
    """A pool's workers would otherwise wait for ever once their parent is killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _make_scene(folder: Path, settings: SceneSettings, every_pair: bool, index: int) -> tuple[list[Pair], list[Pair]]:
    rng = np.random.default_rng([settings.seed, index])
    scene = draw_scene(rng, settings.kinds, settings.changes)
    views = {str(number): view for number, view in enumerate(scene.views)} | {"same": scene.distractor}
    files = {name: f"images/{index // 1000:03d}/{index:06d}-{name}.png" for name in views}
    for name, view in views.items():
        if not (path := folder / files[name]).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, durable=False) as draft:
                render(scene, view, settings.size).save(draft, compress_level=1)

    split = SPLITS[index % len(SPLITS)]

    def pair(before: str, after: str, steps: Sequence[Step]) -> Pair:
        return Pair(
            id=f"{index:06d}-{before}-{after}",
            before=files[before],
            after=files[after],
            split=split,
            size=(settings.size, settings.size),
            scene=f"{index:06d}",
            domain="scenes",
            changes=tuple(_label(step, views[before], views[after], settings.size) for step in steps),
            captions=five_paragraphs([_wordings(step) for step in steps] or [PAPER_TEMPLATES["none"][:5]], rng),
        )

    if every_pair and split == "train":
        done = {name: int(name) if name.isdigit() else 0 for name in views}
        pairs = [pair(a, b, _steps_between(scene.steps, done[a], done[b])) for a, b in permutations(views, 2)]
        return pairs, [each for each in pairs if len(each.changes) <= 1]
    unchanged, counts = pair("0", "same", ()), range(1, settings.changes + 1)
    return (
        [unchanged, *(pair("0", str(count), scene.steps[:count]) for count in counts)],
        [unchanged, *(pair(str(count - 1), str(count), [scene.steps[count - 1]]) for count in counts)],
    )


def _steps_between(steps: Sequence[Step], first: int, second: int) -> Sequence[Step]:
    """From the view with `first` steps done to that with `second`, which may be the earlier one."""
    opposite: dict[Kind, Kind] = {"add": "delete", "delete": "add"}
    undone = [Step(opposite.get(step.kind, step.kind), step.new, step.old) for step in steps[second:first]]
    return steps[first:second] or undone[::-1]


def _label(step: Step, before: Shot, after: Shot, size: int) -> LabelledChange:
    def part(solid: Solid | None, view: Shot) -> Part | None:
        box = outline(solid, view, size) if solid else None
        return Part(box=box) if box else None

    subject = step.old or step.new
    assert subject
    return LabelledChange(
        event=EVENTS[step.kind], object=subject.name, before=part(step.old, before), after=part(step.new, after)
    )


def _wordings(step: Step) -> list[str]:
    fields = {"old": step.old.name} if step.old else {}
    if step.new:
        fields |= {"new": step.new.name, "color": step.new.color, "material": step.new.material}
    return [template.format(**fields) for template in CLEVR[step.kind]]
