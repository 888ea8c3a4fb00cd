"""CLEVR-Multi-Change (Qiu et al., 2021), as the authors' generator writes it: with no boxes and no splits."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from tabcap.errors import SetupError
from tabcap_training.data.public.files import Change, Entry, Record, load
from tabcap_training.data.templates import CLEVR, EVENTS, SPLITS, five_paragraphs

CAPTIONS = "change_caption.json"
_OBJECTS = {name: rf"(?P<{name}>\w+ \w+ \w+ \w+)" for name in ("old", "new")}  # size, colour, material and shape
_SENTENCES = [
    (kind, re.compile(template.format(**_OBJECTS)))
    for kind in ("add", "delete", "move", "replace")
    for template in CLEVR[kind]
]


class _Scene(Record):
    image_id: Annotated[str, Field(pattern=r"_\d+\.png$")]  # the before image
    change_captions: list[str]


def read(root: Path) -> Iterator[Entry]:
    """A scene's changes are made in turn, with a picture after each, so four sentences give four pairs."""
    for scene in load(root / CAPTIONS, list[_Scene]):
        stem = scene.image_id.removesuffix(".png")
        number = int(stem.rpartition("_")[2])
        steps = [_parse(sentence, root, scene) for sentence in scene.change_captions]
        rng = np.random.default_rng(number)
        for last in range(len(steps)):
            done = steps[: last + 1]
            name = "_".join([stem, f"change{last}", *(kind for kind, _ in done)])
            wordings = [[template.format(**objects) for template in CLEVR[kind]] for kind, objects in done]
            yield Entry(
                id=name,
                before=root / "images" / scene.image_id,
                after=root / "images" / f"{name}.png",
                split=SPLITS[number % len(SPLITS)],
                captions=five_paragraphs(wordings, rng),
                changes=tuple(Change(EVENTS[kind], objects.get("old") or objects["new"]) for kind, objects in done),
                scene=stem,
            )


def _parse(sentence: str, root: Path, scene: _Scene) -> tuple[str, dict[str, str]]:
    """The kind of change and its objects, from which the paper's other four wordings follow."""
    for kind, pattern in _SENTENCES:
        if match := pattern.fullmatch(sentence.lower().strip(" .")):
            return kind, match.groupdict()
    raise SetupError(f'{root / CAPTIONS}, {scene.image_id}: "{sentence}" fits none of the generator\'s templates')
