"""What `batch`, `raster` and `camera` share: their options, the progress bar and the closing summary."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tabcap.captioner import Captioner
from tabcap_cli.console import console, say

if TYPE_CHECKING:
    from tabcap_clients.job import Source

Out = Annotated[Path, typer.Option("--out", metavar="DIR", help="Folder for the results. Run again to carry on in it.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Discard the results that DIR already holds.")]
Concurrency = Annotated[int, typer.Option(min=1, max=1024, metavar="N", help="Pairs in flight at once.")]
Timeout = Annotated[float, typer.Option(min=0.001, metavar="SECONDS", help="Deadline of each request to a server.")]
RetryFor = Annotated[float, typer.Option(min=0, metavar="SECONDS", help="How long to retry a pair that got no answer.")]
MetricsPort = Annotated[
    int | None, typer.Option(min=1, max=65535, metavar="N", help="Serve Prometheus metrics on this loopback port.")
]

NAMED_FAILURES = 20
LOG_SECONDS = 15
_OUTCOMES = {
    "changed": "changed",
    "scene_change": "whole scene",
    "unchanged": "unchanged",
    "no_data": "no data",
    "error": "failed",
}


def run(source: "Source", captioner: Captioner, out: Path, **options: Any) -> None:
    """Run a job to its end; `options` are those of `run_job`. Exits with status 1 if any row failed."""
    from rich import progress as bars

    from tabcap_clients.job import run_job

    for warning in source.warnings:
        say(f"warning: {warning}")
    already_said, done, failed, logged = len(source.warnings), 0, 0, time.monotonic()
    columns = bars.BarColumn(), bars.MofNCompleteColumn(), "{task.description}", bars.TimeRemainingColumn()
    progress = bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    bar = progress.add_task("", total=source.total)

    def on_record(record: dict[str, Any]) -> None:
        nonlocal done, failed, logged
        done += 1
        if "error" in record:
            failed += 1
            if failed <= NAMED_FAILURES:
                say(f"failed: {record['id']}: {record['error']['message']}")
        progress.update(bar, completed=done, description=f"{failed:,} failed" if failed else "")
        if progress.disable and time.monotonic() - logged > LOG_SECONDS:  # a log file gets lines instead of a bar
            logged = time.monotonic()
            say(f"{done:,}{f' of {source.total:,}' if source.total else ''} done, {failed:,} failed")

    try:
        with progress:
            summary = run_job(source, captioner, out, on_record=on_record, **options)
    except KeyboardInterrupt:
        say(f"Stopped. The results so far are in {out}: run the same command again to carry on.")
        raise typer.Exit(130) from None

    for warning in summary.warnings[already_said:]:
        say(f"warning: {warning}")
    if failed > NAMED_FAILURES:
        say(f"failed: {failed - NAMED_FAILURES:,} more, listed in the report")
    counts = ", ".join(
        f"{summary.counts[status]:,} {name}" for status, name in _OUTCOMES.items() if summary.counts[status]
    )
    reused = f"; {summary.reused:,} kept from an earlier run" if summary.reused else ""
    say(f"{summary.headline} ({summary.unit}s: {counts or 'none'}{reused}).")
    say(f"Report: {out / 'report.html'}")
    if failed:
        raise typer.Exit(1)
