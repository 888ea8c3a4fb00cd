"""Adding a version to a repository completely or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from tabcap.errors import SetupError
from tabcap.wire import ENSEMBLE
from tabcap_serving.repository import ACTIVE_FILE, MODEL_FILE, Manifest, Repository


@contextmanager
def drafting(repository: Repository) -> Iterator[tuple[Repository, int]]:
    """An empty repository to write the next version in, and that version's number. Exports take turns."""
    if repository.path.is_file():
        raise SetupError(f"{repository.path} is a file, but a repository is a folder")
    repository.path.mkdir(parents=True, exist_ok=True)
    with FileLock(repository.path / ".export.lock"):
        if (repository.path / ENSEMBLE).exists() and not repository.versions():
            raise SetupError(f'{repository.path} has a "{ENSEMBLE}" that export did not write; choose another folder')
        draft = repository.path / ".draft"  # inside, so that publishing is renaming even if the folder is a mount
        shutil.rmtree(draft, ignore_errors=True)  # left by an export that was killed
        try:
            draft.mkdir()
            yield Repository(draft), max(repository.versions(), default=0) + 1
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
            raise SetupError(f"cannot export to {repository.path}: {cause}; nothing was published") from error
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def publish(draft: Repository, repository: Repository, manifest: Manifest, *, activate: bool) -> None:
    """Move the draft's models in, and then the manifest, which makes them a version."""
    version = manifest.model.version
    active = repository.active_version() if repository.versions() else None
    manifest.write(draft.manifest_file(version))
    for path in draft.path.rglob("*"):
        if path.is_file():
            _flush(path)
    models = [repository.path / path.name for path in draft.path.iterdir() if path.is_dir()]
    for model in models:
        if model.exists() and not (model.name.startswith(ENSEMBLE) or (model / "1" / MODEL_FILE).exists()):
            raise SetupError(f"{model} is in the way, and export did not write it; move it, or choose another folder")
    try:
        for model in models:
            shutil.rmtree(model, ignore_errors=True)  # without a manifest, it is what a killed export had moved
            (draft.path / model.name).rename(model)
        draft.manifest_file(version).rename(repository.manifest_file(version))
        if activate or active is None:
            repository.activate(version)
    except BaseException:
        repository.manifest_file(version).unlink(missing_ok=True)
        for model in models:
            shutil.rmtree(model, ignore_errors=True)
        if active is None:
            (repository.path / ACTIVE_FILE).unlink(missing_ok=True)
            shutil.rmtree(repository.path / ENSEMBLE, ignore_errors=True)
        elif activate:
            with suppress(OSError):
                repository.activate(active)
        raise


def _flush(path: Path) -> None:
    """Some file systems report a full disk only now, and a power cut must not leave a manifest without its files."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())
