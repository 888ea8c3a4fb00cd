"""Opening a job's folder: for the one job that writes to it, and for the commands that read or review it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from tabcap import SetupError
from tabcap_clients.jobs.migrate import earlier_run, migrate
from tabcap_clients.jobs.publishing import publisher_of
from tabcap_clients.jobs.run import RUN_FILE, WAY_OUT, Run
from tabcap_clients.jobs.store import FILE, Store


@contextmanager
def claim_folder(out: Path, run: Run, overwrite: bool = False, any_settings: bool = False) -> Iterator[Store]:
    """The store, for this run alone to answer into. `overwrite` discards the answers, but no id and no verdict."""
    out.mkdir(parents=True, exist_ok=True)
    _make_private(out, run)
    with _locked(out):
        if not overwrite and not (out / FILE).exists():
            _refuse_others_files(out, run)
        with Store(out) as store:
            if not store.read("run") and not overwrite:
                migrate(store, earlier_run(out) or run)
            earlier = store.load("run", Run)
            difference = earlier and run.difference(earlier, any_settings)
            if difference and not overwrite and store.execute("SELECT 1 FROM answers LIMIT 1"):
                raise SetupError(f"{out} holds results from {difference}, {WAY_OUT}")
            with store.transaction(durable=True):
                if overwrite or difference:
                    _discard(store, run, earlier)
                store.save("run", run)
            run.write(out / RUN_FILE)
            yield store


@contextmanager
def open_folder(out: Path, write: bool = False) -> Iterator[Store]:
    """The store of a job that has run or is running. Without `write`, the folder may be read-only."""
    if not (out / FILE).exists() and not earlier_run(out):
        raise SetupError(f"{out} is not a job's folder: give the --out of batch, raster, camera or watch")
    address = None
    if not write and not os.access(out, os.W_OK):
        # SQLite cannot make its index of the log there. An older folder is converted into a temporary database.
        is_running = (out / f"{FILE}-wal").exists()
        mode = "mode=ro" if is_running else "immutable=1"
        address = f"{(out / FILE).resolve().as_uri()}?{mode}" if (out / FILE).exists() else ""
    if not (out / FILE).exists() and address is None and _is_locked(out):
        if write:
            raise SetupError(f"an older tabcap is still writing to {out}; stop it first")
        address = ""
    if address is None and not (out / FILE).exists() and (run := earlier_run(out)):
        _make_private(out, run)
    with Store(out, address) as store:
        if not store.read("run") and (run := earlier_run(out)):
            migrate(store, run)
        if not store.read("run"):
            raise SetupError(f"{out} holds no results yet")
        yield store


def stored_run(out: Path) -> Run | None:
    """How the folder was made, if a job has run there."""
    with suppress(SetupError):
        if not (out / FILE).exists():
            return earlier_run(out)
        with open_folder(out) as store:
            return store.load("run", Run)
    return None


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    lock = FileLock(out / ".tabcap.lock", blocking=False, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise SetupError(f"another tabcap job is writing to {out}; wait, or choose another --out") from None
    try:
        yield
    finally:
        lock.release()


def _is_locked(out: Path) -> bool:
    with suppress(SetupError), _locked(out):
        return False
    return True


def _make_private(out: Path, run: Run) -> None:
    """Once, so that the owner can open it to others later; and never a folder that holds other things."""
    is_the_jobs = (out / RUN_FILE).exists() or not any(out.iterdir())
    if publisher_of(run.command).private and is_the_jobs and not (out / FILE).exists():
        with suppress(PermissionError):  # another user's folder, or a mount without modes
            out.chmod(0o700)


def _refuse_others_files(out: Path, run: Run) -> None:
    try:
        if earlier_run(out):
            return
    except SetupError as error:
        raise SetupError(f"{out} holds files from elsewhere ({error.message}): {WAY_OUT}") from error
    if (out / RUN_FILE).exists():  # a power cut emptied it
        return
    if present := [name for name in publisher_of(run.command).documented() if _has_content(out / name)]:
        raise SetupError(f"{out} holds {', '.join(present)} from elsewhere: {WAY_OUT}")


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _discard(store: Store, run: Run, earlier: Run | None) -> None:
    """Findings are only retired, so that the new run can give the same things their ids and verdicts again."""
    store.execute("DELETE FROM answers")
    store.execute("DELETE FROM deliveries")
    store.execute("DELETE FROM state WHERE name NOT LIKE 'kept %'")
    is_same_job = earlier and earlier.command == run.command
    store.execute(f"UPDATE findings SET current = 0 WHERE {'NOT added' if is_same_job else '1'}")
