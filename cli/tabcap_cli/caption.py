"""`tabcap caption`: one pair."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from tabcap.captioner import RequestOptions
from tabcap.categories import Viewpoint
from tabcap.classes import Only, classes_for, read_classes
from tabcap.edits import Edit, parse_box
from tabcap.errors import InputError, SetupError
from tabcap.results import Change, Result
from tabcap_cli.connection import RepositoryOption, Url, open_captioner
from tabcap_cli.console import say
from tabcap_cli.jobs import ClassesOption, OnlyOption

_BOX = "x0,y0,x1,y1 in the after image's pixels; may be repeated."


def caption(
    before: Annotated[Path, typer.Argument(metavar="BEFORE", help="The earlier image.")],
    after: Annotated[Path, typer.Argument(metavar="AFTER", help="The later image.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole result as one line of JSON.")] = False,
    overlay: Annotated[Path | None, typer.Option(metavar="PNG", help="Save a picture of the attention.")] = None,
    focus: Annotated[list[str] | None, typer.Option(metavar="BOX", help=f"Look only here: {_BOX}")] = None,
    ignore: Annotated[list[str] | None, typer.Option(metavar="BOX", help=f"Do not look here: {_BOX}")] = None,
    zero_attention: Annotated[bool, typer.Option("--zero-attention", help="Force both maps to zero.")] = False,
    edit: Annotated[Path | None, typer.Option(metavar="FILE", help="Apply an edit saved by `tabcap inspect`.")] = None,
    classes: ClassesOption = None,
    only: OnlyOption = None,
    view: Annotated[
        Viewpoint | None, typer.Option(case_sensitive=False, help="What the images show; by default the model tells.")
    ] = None,
    align: Annotated[bool, typer.Option(help="Bring the before image into line with the after image.")] = True,
    url: Url = None,
    repository: RepositoryOption = None,
) -> None:
    """Say what changed between two images."""
    from tabcap.images import image_size
    from tabcap_clients.reports.overlay import draw_overlay

    name = os.fsencode(after.stem).decode(errors="replace")
    names, wanted = None if classes is None else read_classes(classes), Only.read(only or ())
    edits = Edit.read(edit) if edit else Edit()
    edits = edits.with_boxes([parse_box(box) for box in focus or ()], [parse_box(box) for box in ignore or ()])
    if zero_attention:
        edits = edits.model_copy(update={"zero": True})
    try:
        # A mistyped name should not wait for the model to load.
        image_size(before, "before image")
        image_size(after, "after image")
        if overlay:
            _check_overlay(overlay, before, after)
        with open_captioner(url, repository) as captioner:
            options = RequestOptions(view=view, align=align, edit=None if edits == Edit() else edits)
            if names or wanted:
                wanted.check(model := captioner.info())
                if names:
                    options["classes"] = classes_for(model, names)
            result = wanted.apply(captioner.caption(before, after, id=name, **options))
    except InputError as error:
        if as_json:
            print(json.dumps({"id": name, "error": {"code": error.code, "message": error.message}}))
        raise
    print(result.model_dump_json() if as_json else _describe(result))
    if result.alignment and not as_json:
        say(f"The images were aligned first; both show {result.alignment.overlap:.0%} of the after image.")
    for warning in result.warnings:
        say(f"warning: {warning.message} [{warning.code}]")
    if overlay:
        overlay.parent.mkdir(parents=True, exist_ok=True)
        draw_overlay(before, after, result).save(overlay)


def _check_overlay(path: Path, *images: Path) -> None:
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg", ".webp"):
        raise SetupError(f'the overlay "{path}" needs a name that ends in .png, .jpg or .webp')
    if path.exists() and any(path.samefile(image) for image in images):
        raise SetupError(f'the overlay "{path}" would overwrite one of the two images; give another name')


def _describe(result: Result) -> str:
    """The caption, and under it each change. A program that reads a lone change gets only its caption."""
    listed = result.changes if len(result.changes) > 1 or sys.stdout.isatty() else []
    return "\n".join([result.caption, *map(_line, listed)])


def _line(change: Change) -> str:
    fields = [*dict.fromkeys([change.category, change.object]), f"{change.area:,.0f} pixels" if change.area else None]
    details = ", ".join(field for field in fields if field)
    return f"  {','.join(map(str, change.box))}: {change.caption}" + (f" ({details})" if details else "")
