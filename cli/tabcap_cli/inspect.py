import signal
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tabcap.categories import Viewpoint
from tabcap.classes import read_classes
from tabcap.errors import SetupError
from tabcap_cli.connection import RepositoryOption, Url, open_captioner
from tabcap_cli.console import console, say
from tabcap_cli.jobs import ClassesOption

if TYPE_CHECKING:
    from tabcap_clients.editor.server import Site

Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="Loopback port; 0 takes a free one.")]
Browser = Annotated[bool, typer.Option(help="Open the page in the default browser.")]


def inspect(
    before: Annotated[
        Path, typer.Argument(metavar="BEFORE", help="The earlier image. Alone, an image or a video to draw zones on.")
    ],
    after: Annotated[Path | None, typer.Argument(metavar="[AFTER]", help="The later image.")] = None,
    edit: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Save to this file, and start from it if it exists.  [default: a new edit.json]"
        ),
    ] = None,
    classes: ClassesOption = None,
    view: Annotated[
        Viewpoint | None, typer.Option(case_sensitive=False, help="What the images show; by default the model tells.")
    ] = None,
    align: Annotated[bool, typer.Option(help="Bring the before image into line with the after image.")] = True,
    at: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="Draw zones on this moment of a video.")] = 0,
    port: Port = 0,
    browser: Browser = True,
    url: Url = None,
    repository: RepositoryOption = None,
) -> None:
    """Edit a pair's attention in the browser and watch the caption change, or draw zones on a frame."""
    from tabcap_clients.editor.attention import AttentionEditor
    from tabcap_clients.editor.saving import EditFiles
    from tabcap_clients.editor.zones import zones_site

    if after is None:
        if edit or classes or view or not align:
            raise SetupError("--edit, --classes, --view and --no-align need two images, BEFORE and AFTER")
        return serve_page(zones_site(before, at), port, browser, "gives the arguments for the zones that you draw")
    names = None if classes is None else read_classes(classes)
    options = ["--url", url] if url else ["--repository", str(repository)] if repository else []
    with open_captioner(url, repository) as captioner:
        files = EditFiles(edit)
        editor = AttentionEditor(
            captioner, before, after, files, classes=names, view=view, align=align, options=options, on_save=say
        )
        return serve_page(editor.site(), port, browser, f"saves to {edit or 'a new file in this folder'}")


def serve_page(site: "Site", port: int, browser: bool, purpose: str) -> None:
    """Until Ctrl-C or SIGTERM."""
    from tabcap_clients.editor.server import Editor

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with Editor(site, port) as editor, suppress(KeyboardInterrupt):
        print(editor.url, flush=True)
        say(f"The page is at {editor.url} and {purpose}. Ctrl-C stops it.")
        if browser and console.is_terminal:
            # A browser that runs in the foreground would otherwise wait for a server that has not started.
            threading.Thread(target=webbrowser.open, args=[editor.url], daemon=True).start()
        editor.serve_forever()
