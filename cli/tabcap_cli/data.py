import textwrap
from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tabcap.classes import tidy_name
from tabcap.errors import SetupError
from tabcap_cli.console import say

if TYPE_CHECKING:
    from tabcap_training.data.pairs import Pair
    from tabcap_training.data.recipe import Recipe

data = typer.Typer(no_args_is_help=True, help="Make a training set from labels.", rich_markup_mode=None)
Out = Annotated[Path, typer.Option(help="The folder for the training set.")]


class Wording(StrEnum):
    places = "places"
    paper = "paper"


def _add_source(kind: str, summary: str) -> None:
    @data.command(kind, help=textwrap.dedent(summary))
    def command(
        folders: Annotated[list[Path], typer.Argument(help="Labelled folders.")],
        out: Out,
        classes: Annotated[
            list[str] | None,
            typer.Option(
                "--class",
                metavar="[LABEL=]NOUN",
                help="A class, mask value or R,G,B and its noun, e.g. 2=forklift. A bare noun names all other labels.",
            ),
        ] = None,
        scenes: Annotated[int, typer.Option(min=1, help="Training scenes; each gives up to six pairs.")] = 300,
        wording: Annotated[Wording, typer.Option(help="Captions with places, or the TAB paper's.")] = Wording.places,
        size: Annotated[int, typer.Option(min=32, help="Pixels a side; the model's input size.")] = 224,
        seed: Annotated[int, typer.Option(min=0)] = 0,
    ) -> None:
        from tabcap_training.data.labelled import Folder
        from tabcap_training.data.labels.notes import OTHERS
        from tabcap_training.data.recipe import Ingredient, Recipe

        named = (tidy_name(text).lower().rpartition("=") for text in classes or ())
        nouns = {label.strip() or OTHERS: noun.strip() for label, _, noun in named}
        max_side = None if kind in ("changes", "land", "overhead") else 4 * size  # those keep their own resolution
        recipe = Recipe(
            folders={str(path): Folder(path=path, classes=nouns, max_side=max_side) for path in folders},
            sources=[Ingredient(kind=kind, folders=[str(path) for path in folders], scenes=scenes)],
            size=size,
            seed=seed,
            wording=wording.value,
        )
        _make(recipe, out)


_add_source("changes", "From change-detection folders: A/, B/ and label/. What is labelled has appeared in B.")
_add_source(
    "objects", "From images with masks or COCO, YOLO or VOC labels, by pasting, moving and removing the objects."
)
_add_source("groups", "As objects, but one, two or three of a kind, to teach singular and plural.")
_add_source("companions", "As groups, but look-alikes side by side.")
_add_source("camera", "From a fixed camera's images/ in time order, with masks/ of what moves.")
_add_source("surveillance", "From cameras and photographs together, with night, infrared, rain and shake added.")
_add_source("land", "From A/, B/ and label/ seen from above, with each date's covers in cover_a/ and cover_b/.")
_add_source("overhead", "From overhead images/ with masks/ of buildings, by building on and clearing land.")


@data.command()
def recipe(config: Annotated[str, typer.Argument(help="A training configuration with a [recipe].")], out: Out) -> None:
    """From the [recipe] of a training configuration, which can mix all of these."""
    from tabcap_training.config import read_config

    if (found := read_config(config).recipe) is None:
        raise SetupError(f"{config} has no [recipe]")
    _make(found, out)


@data.command()
def reviewed(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Jobs that were reviewed.")], out: Out
) -> None:
    """From the verdicts of `tabcap review`. What was rejected becomes an unchanged pair."""
    from tabcap_clients.review.examples import examples
    from tabcap_training.data.reviewed import Mark, Reviewed, make_reviewed_set

    def every_example() -> Iterator[Reviewed]:
        for number, folder in enumerate(dict.fromkeys(path.resolve() for path in folders), 1):
            for each in examples(folder):
                marks = [Mark(**vars(mark)) for mark in each.marks]
                yield Reviewed(f"job{number}-{each.id}", each.view, each.place, each.before, each.after, marks)

    _tell_of(make_reviewed_set(every_example(), out), out)


def _make(recipe: "Recipe", out: Path) -> None:
    from tabcap_training.data.sets import make_traced_set

    _tell_of(make_traced_set(recipe, out), out)


def _tell_of(pairs: "list[Pair]", out: Path) -> None:
    from tabcap_training.data.recipe import CONTACT_SHEET

    counts = Counter(pair.split for pair in pairs)
    for split, count in counts.items():
        say(f"{split}: {count} pairs, {sum(pair.changed for pair in pairs if pair.split == split)} changed")
    if not counts["val"] or not counts["test"]:
        say("warning: there are too few examples to hold some back for both validation and testing; add more")
    say(f"Check the labels in {out / CONTACT_SHEET}")
    print(out)
