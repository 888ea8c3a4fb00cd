"""A recipe names labelled folders and how many scenes to make from them; `make_set` follows it."""

import hashlib
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

import numpy as np
from PIL import Image
from pydantic import PositiveInt, field_validator, model_validator
from rich.console import Console
from rich.progress import track

from tabcap.documents import Strict
from tabcap.errors import SetupError
from tabcap_training.data import nuisance
from tabcap_training.data.contact_sheet import draw_contact_sheet
from tabcap_training.data.geometry import facts
from tabcap_training.data.labelled import Folder, Labelled, read_folder
from tabcap_training.data.labels.notes import Notes
from tabcap_training.data.pairs import HEADER, Header, Pair, Split, read_pairs, write_pairs
from tabcap_training.data.scene import Scene
from tabcap_training.data.sources import SOURCES, USE_GROUND
from tabcap_training.data.wording import paper_captions

CONTACT_SHEET = "contact-sheet.jpg"


class Ingredient(Strict):
    kind: str
    folders: list[str]
    scenes: PositiveInt
    domain: str = ""
    size: PositiveInt | None = None
    """Of its views, in place of the recipe's."""
    for_validation: bool = False
    """All its scenes are validation scenes."""

    @field_validator("kind")
    @classmethod
    def _is_known(cls, kind: str) -> str:
        if kind not in SOURCES:
            raise ValueError(f"choose from {', '.join(SOURCES)}")
        return kind


class Recipe(Strict):
    root: Path = Path()
    folders: dict[str, Folder]
    sources: list[Ingredient]
    size: PositiveInt = 224
    seed: int = 0
    held_back_scenes: float = 0.06
    """Validation and test scenes, each as a share of `scenes`. Both come only from the held-back images."""
    wording: Literal["places", "paper"] = "places"

    @model_validator(mode="after")
    def _folders_exist(self) -> Self:
        if unknown := {name for source in self.sources for name in source.folders} - self.folders.keys():
            raise ValueError(f"sources name {', '.join(sorted(unknown))}, which [folders] does not define")
        return self

    def signature(self) -> str:
        return "recipe " + hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:16]


def is_made(recipe: Recipe, folder: Path) -> bool:
    return (folder / HEADER).is_file() and Header.read(folder / HEADER).made_by == recipe.signature()


def make_set(recipe: Recipe, folder: Path) -> list[Pair]:
    """Write the views, the pairs and a contact sheet into `folder`."""
    if (folder / HEADER).is_file() and not Header.read(folder / HEADER).made_by.startswith("recipe"):
        raise SetupError(f"{folder} holds a training set that no recipe made; choose another folder")
    write_pairs(folder, _pairs(recipe, folder), folder.resolve().name, recipe.signature())
    pairs = read_pairs(folder)
    draw_contact_sheet(pairs, folder / CONTACT_SHEET)
    return pairs


def _read_folders(recipe: Recipe) -> dict[str, list[Labelled]]:
    """Says what is left out or merged, and says it ahead of any error that this leads to."""
    images = {}
    for name, folder in recipe.folders.items():
        path, notes = recipe.root / folder.path, Notes()
        kinds = {source.kind for source in recipe.sources if name in source.folders}
        if not kinds:
            continue
        needed = kinds - USE_GROUND or ("overhead" in kinds and folder.classes)
        try:
            images[name] = found = read_folder(folder.model_copy(update={"path": path}), notes)
            if needed and not sum(len(image.objects[1]) for image in found):
                values = sorted({int(value) for image in found for value in np.unique(image.mask)})
                seen = f"; its masks hold the values {values[:12]}" if found[0].mask_path else ""
                raise SetupError(f"{path} has no object of the given classes{seen}; name one with --class")
        finally:
            for line in notes.lines():
                print(f"warning: {path}: {line}", file=sys.stderr)
    return images


def _pairs(recipe: Recipe, out: Path) -> Iterator[Pair]:
    images = _read_folders(recipe)
    (out / "views").mkdir(parents=True, exist_ok=True)
    (out / HEADER).unlink(missing_ok=True)  # the views that it describes are about to be replaced
    splits: tuple[Split, ...] = ("train", "val", "test")
    for (number, ingredient), split in itertools.product(enumerate(recipe.sources), splits):
        if ingredient.for_validation and split != "val":
            continue
        sides = [
            [image for image in images[name] if image.held_back == (split != "train")] for name in ingredient.folders
        ]
        if not any(sides):
            raise SetupError(
                f"{', '.join(ingredient.folders)}: too few images to have both training and held-back ones"
            )
        try:
            source = SOURCES[ingredient.kind]([side for side in sides if side])
        except SetupError as error:
            raise SetupError(
                f"{error.message} (among the {'training' if split == 'train' else 'held-back'} images)"
            ) from None
        count = max(4, round(ingredient.scenes * recipe.held_back_scenes))
        if split == "train" or ingredient.for_validation:
            count = ingredient.scenes
        for index in track(range(count), f"{ingredient.kind} scenes, {split}", console=Console(stderr=True)):
            rng = np.random.default_rng([recipe.seed, number, splits.index(split), index])
            name = f"{ingredient.kind}{number}-{split}-{index:05d}"
            scene = source.scene(ingredient.size or recipe.size, rng)
            yield from _store(scene, name, split, ingredient.domain or ingredient.kind, recipe, out, rng)


def _store(
    scene: Scene, name: str, split: Split, domain: str, recipe: Recipe, out: Path, rng: np.random.Generator
) -> Iterator[Pair]:
    strength = float(rng.choice([0.1, 0.5, 1.0], p=scene.disturbance))
    paths = [f"views/{name}-{index}.jpg" for index in range(len(scene.views))]
    for view, path in zip(scene.views, paths, strict=True):
        picture = Image.fromarray(nuisance.disturb(view.pixels, strength, rng, shifted=view.warp is None))
        picture.save(out / path, quality=nuisance.jpeg_quality(strength, rng))
    for first, second, changes in scene.pairs(rng):
        if changes is not None:
            pair = Pair(
                id=f"{name}-{first}{second}",
                before=paths[first],
                after=paths[second],
                split=split,
                size=picture.size,
                scene=scene.origin,
                domain=domain,
                changes=changes,
            )
            yield (
                pair.model_copy(update={"captions": paper_captions(facts(pair))}) if recipe.wording == "paper" else pair
            )
