"""Where the captioning commands send their pairs: a server, a repository, or the bundled model."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from tabcap.bundled import BUNDLED_CHECKPOINT
from tabcap.captioner import Captioner
from tabcap.errors import SetupError
from tabcap.fingerprints import checkpoint_hash
from tabcap_cli.console import say

Url = Annotated[str | None, typer.Option("--url", metavar="HOST:PORT", help="Call this server.")]
RepositoryOption = Annotated[
    Path | None,
    typer.Option(
        "--repository",
        metavar="DIR",
        help="Run this repository's active version in process. With neither option, the bundled model runs in process.",
    ),
]


@contextmanager
def open_captioner(url: str | None, repository: Path | None, timeout: float = 120) -> Iterator[Captioner]:
    if url is not None and repository is not None:
        raise SetupError("give --url to call a server or --repository to run in process, not both")
    if url is not None:
        from tabcap_clients import Client

        with Client(url, timeout=timeout) as client:
            yield client
    else:
        from tabcap_serving import Pipeline
        from tabcap_serving.heap import share_one_heap

        share_one_heap()
        yield Pipeline(repository or bundled_repository())


def bundled_repository() -> Path:
    """A repository in the user's cache, exported on first use and again if it is damaged."""
    from platformdirs import user_cache_path

    from tabcap_serving.repository import ServedModel

    cache = Path(os.environ.get("TABCAP_CACHE") or user_cache_path("tabcap"))
    weights = checkpoint_hash(BUNDLED_CHECKPOINT)[:12]
    folder = cache / f"bundled-{version('tabcap')}-format{ServedModel.NEWEST}-{weights}"
    if not _is_whole(folder):
        say(f"Exporting the bundled model to {folder}; this is done once, and takes a minute or two.")
        from filelock import FileLock

        from tabcap_export import export

        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not _is_whole(folder):  # another process may have held the lock to do just this
                shutil.rmtree(folder, ignore_errors=True)
                export(BUNDLED_CHECKPOINT, folder, progress=lambda message: say(f"  {message}"))
    return folder


def _is_whole(folder: Path) -> bool:
    from tabcap_serving.repository import Repository

    try:
        Repository(folder).check()
    except SetupError:
        return False
    return True
