"""What `batch`, `raster` and `camera` share: their options, the progress bar and the closing summary."""

import errno
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property, wraps
from inspect import Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tabcap.captioner import Captioner
from tabcap.classes import Only, read_classes
from tabcap.errors import SetupError
from tabcap_cli.connection import RepositoryOption, Url, open_captioner
from tabcap_cli.console import console, say

if TYPE_CHECKING:
    from tabcap_clients.jobs.job import Source
    from tabcap_clients.jobs.rows import Row

NAMED_FAILURES = 20
LOG_SECONDS = 15
_OUTCOMES = {
    "changed": "changed",
    "scene_change": "whole scene",
    "unchanged": "unchanged",
    "no_data": "no data",
    "error": "failed",
}

ClassesOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAMES",
        help='Name changes from these: "forklift,pallet,person", a file with a name on each line, cameras or land.',
    ),
]
OnlyOption = Annotated[
    list[str] | None, typer.Option(metavar="CATEGORY_OR_OBJECT", help="Keep only such changes. May be repeated.")
]
LearnFromOption = Annotated[
    list[Path] | None,
    typer.Option(exists=True, file_okay=False, metavar="DIR", help="Apply that job's verdicts too. May be repeated."),
]


@dataclass(frozen=True, kw_only=True)
class Job:
    out: Annotated[Path, typer.Option(file_okay=False, metavar="DIR", help="For the results. Run again to carry on.")]
    classes: ClassesOption = None
    only: OnlyOption = None
    learn_from: LearnFromOption = None
    url: Url = None
    repository: RepositoryOption = None
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Answer everything again. Verdicts are kept.")] = False
    concurrency: Annotated[int, typer.Option(min=1, max=1024, metavar="N", help="Pairs in flight at once.")] = 16
    timeout: Annotated[float, typer.Option(min=0.001, metavar="SECONDS", help="Deadline of each request.")] = 60
    retry_for: Annotated[float, typer.Option(min=0, metavar="SECONDS", help="Retry an unanswered pair this long.")] = 45
    metrics_port: Annotated[
        int | None, typer.Option(min=1, max=65535, metavar="N", help="Serve Prometheus metrics on this loopback port.")
    ] = None

    @cached_property
    def class_names(self) -> list[str] | None:
        return None if self.classes is None else read_classes(self.classes)

    @property
    def wanted(self) -> Only:
        return Only.read(self.only or ())

    def captioner(self) -> AbstractContextManager[Captioner]:
        return open_captioner(self.url, self.repository, self.timeout)

    def run(
        self, source: "Source[Any]", captioner: Captioner, on_event: Callable[[Any], None] = lambda event: None
    ) -> None:
        """Run to the end. Exits with status 1 if any row failed."""
        from tabcap_clients.jobs.job import run_job

        for warning in source.warnings:
            say(f"warning: {warning}")
        already_said = len(source.warnings)
        carry_on = f"The results so far are in {self.out}: run the same command again to carry on."
        try:
            with _progress(source.total) as on_row:
                summary = run_job(
                    source,
                    captioner,
                    self.out,
                    classes=self.class_names,
                    only=self.wanted,
                    learn_from=self.learn_from or (),
                    overwrite=self.overwrite,
                    concurrency=self.concurrency,
                    patience=self.retry_for,
                    metrics_port=self.metrics_port,
                    on_row=on_row,
                    on_event=on_event,
                )
        except KeyboardInterrupt:
            say(f"Stopped. {carry_on}")
            raise typer.Exit(130) from None
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise SetupError(f"the disk is full; make room on it. {carry_on}") from error
            raise

        for warning in summary.warnings[already_said:]:
            say(f"warning: {warning}")
        failed = summary.counts["error"]
        if failed > NAMED_FAILURES:
            say(f"failed: {failed - NAMED_FAILURES:,} more, listed in the report")
        counts = ", ".join(
            f"{summary.counts[status]:,} {name}" for status, name in _OUTCOMES.items() if summary.counts[status]
        )
        reused = f"; {summary.reused:,} kept from an earlier run" if summary.reused else ""
        say(f"{summary.headline} ({summary.unit}s: {counts or 'none'}{reused}).")
        say(f"Report: {self.out / 'report.html'}")
        if failed:
            raise typer.Exit(1)


def with_job_options(command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads options from a signature, so this spells out a command's first parameter as the fields of `Job`."""
    shared, (_, *own) = signature(Job).parameters, signature(command).parameters.values()

    @wraps(command)
    def spelt_out(**options: Any) -> None:
        job = Job(**{name: options.pop(name) for name in shared})
        _ = job.class_names  # a mistyped file name should not wait for the model to load
        command(job, **options)

    spelt_out.__signature__ = Signature([*own, *shared.values()])  # type: ignore[attr-defined]
    return spelt_out


@contextmanager
def _progress(total: int | None) -> Iterator[Callable[["Row"], None]]:
    """Yields what to call with each row. A terminal gets a bar, and a log file a line now and then."""
    from rich import progress as bars

    columns = bars.BarColumn(), bars.MofNCompleteColumn(), "{task.description}", bars.TimeRemainingColumn()
    progress = bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    bar, counts, logged = progress.add_task("", total=total), Counter[str](), time.monotonic()

    def on_row(row: "Row") -> None:
        nonlocal logged
        counts[row.status] += 1
        done, failed = counts.total(), counts["error"]
        if row.error and failed <= NAMED_FAILURES:
            say(f"failed: {row.id}: {row.error.message}")
        progress.update(bar, completed=done, description=f"{failed:,} failed" if failed else "")
        if progress.disable and time.monotonic() - logged > LOG_SECONDS:
            logged = time.monotonic()
            say(f"{done:,}{f' of {total:,}' if total else ''} done, {failed:,} failed")

    with progress:
        yield on_row
