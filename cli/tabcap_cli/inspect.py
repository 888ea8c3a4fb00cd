from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from tabcap_cli.connection import RepositoryOption, Url, open_captioner
from tabcap_cli.console import console, say


def inspect(
    before: Annotated[Path, typer.Argument(metavar="BEFORE")],
    after: Annotated[Path, typer.Argument(metavar="AFTER")],
    edit: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Save to this file, and start from it if it exists.  [default: a new edit.json]"
        ),
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="Loopback port; 0 takes a free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in the default browser.")] = True,
    url: Url = None,
    repository: RepositoryOption = None,
) -> None:
    """Edit a pair's attention in the browser and watch the caption change."""
    import threading
    import webbrowser

    from tabcap import Edit
    from tabcap_clients.editor.server import Editor

    names = (Path(f"edit-{number}.json" if number > 1 else "edit.json") for number in count(1))
    save_to = edit or next(name for name in names if not name.exists())
    start = Edit.read(save_to) if save_to.exists() else None
    options = ["--url", url] if url else ["--repository", str(repository)] if repository else []
    with (
        open_captioner(url, repository) as captioner,
        Editor(captioner, before, after, save_to, edit=start, port=port, options=options) as editor,
        suppress(KeyboardInterrupt),
    ):
        print(editor.url, flush=True)
        say(f"The editor is at {editor.url} and saves to {save_to}. Ctrl-C stops it.")
        if browser and console.is_terminal:
            # A browser that runs in the foreground would otherwise wait for a server that has not started.
            threading.Thread(target=webbrowser.open, args=[editor.url], daemon=True).start()
        editor.serve_forever()
