"""The one job behind `batch`, `raster` and `camera`: run a source's tasks, remember the answers, write the reports."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Unpack

from pydantic import BaseModel

from tabcap import Captioner, ModelInfo, Result, ServiceError, SetupError, TabcapError
from tabcap.captioner import RequestOptions
from tabcap.classes import Only, classes_for
from tabcap.images import ImageSource
from tabcap_clients.jobs.journal import Journal, R, Run
from tabcap_clients.jobs.metrics import JobMetrics
from tabcap_clients.jobs.rows import Row
from tabcap_clients.jobs.runner import CONCURRENCY, PATIENCE, Runner
from tabcap_clients.reports.page import Page, write_page
from tabcap_clients.reports.pictures import Pictures
from tabcap_clients.reports.spreadsheet import write_results

OUTAGE = 16  # pairs in a row that the server left unanswered, after which the rest are not worth waiting for


@dataclass(frozen=True)
class Task(Generic[R]):
    row: R
    """Its id, its key, and what else it says whether or not the work succeeds."""
    work: Callable[[R, Captioner, Pictures], R]
    """Answers the row, on any thread. A `TabcapError` makes it an error row, and a `SetupError` ends the job."""


@dataclass(frozen=True)
class Workspace(Generic[R]):
    """What a running job lends its source. Rows are whole: the source applies `only` to its own outputs."""

    journal: Journal[R]
    pictures: Pictures
    captioner: Captioner
    """It retries, sends the job's classes, and refuses a second model."""
    only: Only


class Source(ABC, Generic[R]):
    command: str
    row_type: type[R]
    files: Sequence[str] = ()
    """What it writes besides the results and the report."""
    preset: str | None = None
    """The classes to ask for when the user names none."""
    settings: dict[str, Any]
    """What decides the rows. A folder is only ever continued with equal settings; one that it lacks counts as None."""
    output_settings: dict[str, Any] = {}
    """What only shapes the outputs, and may change without captioning again."""
    total: int | None = None
    """How many tasks there will be, if that is known; it may be an estimate."""
    warnings: list[str]

    def prepare(self, earlier: Path | None) -> None:
        """Called before the folder is touched, with that folder unless it is to be overwritten."""

    @abstractmethod
    def tasks(self, workspace: Workspace[R]) -> Iterator[Task[R] | R]:
        """Drawn on a thread of their own, a little ahead of their answers. A row is one that needs no more work."""

    def events(self, row: R | None, workspace: Workspace[R]) -> Iterable[BaseModel]:
        """What became known with this row. It is given every row in order, new or reused, and None at the end."""
        return ()

    @abstractmethod
    def conclude(self, workspace: Workspace[R]) -> Page:
        """Write the source's own files into the journal's folder, and say what the report shows."""


@dataclass
class Summary:
    counts: Counter[str] = field(default_factory=Counter)
    """Rows by status."""
    reused: int = 0
    headline: str = ""
    unit: str = ""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class PinnedCaptioner:
    """Sends a job's options with every pair, and stops the job if another version is deployed under it."""

    captioner: Captioner
    model: ModelInfo
    options: RequestOptions

    def info(self) -> ModelInfo:
        return self.model

    def caption(
        self, before: ImageSource, after: ImageSource, *, id: str = "", **options: Unpack[RequestOptions]
    ) -> Result:
        result, first = self.captioner.caption(before, after, id=id, **(self.options | options)), self.model
        if (result.model.name, result.model.version) != (first.name, first.version):
            raise SetupError(
                f"the server went from {first.name} version {first.version} to {result.model.name} version "
                f"{result.model.version}, and one report cannot mix two models. The results so far are kept: "
                f"run again with version {first.version} to carry on, or with --overwrite to start afresh"
            )
        return result


def stream_job(
    source: Source[R],
    captioner: Captioner,
    out: Path,
    *,
    classes: Sequence[str] | None = None,
    only: Only | None = None,
    overwrite: bool = False,
    concurrency: int = CONCURRENCY,
    patience: float = PATIENCE,
    metrics_port: int | None = None,
) -> Generator[R | BaseModel | Summary, None, None]:
    """Each row and each of the source's events as soon as it is known, and the summary once all files are written."""
    model, metrics, pictures, summary, only = captioner.info(), JobMetrics(), Pictures(out), Summary(), only or Only()
    only.check(model)
    classes = classes_for(model, classes, source.preset)
    pinned = PinnedCaptioner(captioner, model, {"classes": classes} if classes else {})
    run = Run.of(
        source.command, model, source.settings | {"classes": classes}, source.output_settings | {"only": only.names}
    )
    files = ["results.csv", *source.files]
    source.prepare(None if overwrite else out)
    with (
        metrics.served(metrics_port),
        Journal(out, source.row_type, run, ["report.html", *files], overwrite) as journal,
        Runner(pinned, concurrency, patience, metrics.retries.inc) as runner,
    ):
        workspace, ids = Workspace(journal, pictures, runner, only), []
        seen = only.matching(*model.categories, *(classes or ()))
        with closing(_answers(source, runner, workspace, metrics)) as answers:
            for row, reused in answers:
                ids.append(row.id)
                summary.reused += reused
                seen.update(*(only.matching(change.category, change.object) for change in row.changes))
                metrics.remaining.set(max(0, (source.total or 0) - len(ids)))
                yield row.narrowed(only)
                yield from source.events(row, workspace)
        yield from source.events(None, workspace)
        journal.keep(ids)

        page = source.conclude(workspace)
        summary.headline, summary.unit = page.headline, page.unit
        summary.warnings = [*source.warnings, *(_never_seen(name, model) for name in only.names if name not in seen)]
        needed: set[str] = set()
        for row in journal:
            summary.counts[row.narrowed(only).status] += 1
            needed.update(row.pictures)
        page.facts += [
            (name, ", ".join(names)) for name, names in (("Classes", classes), ("Only", only.names)) if names
        ]
        needed |= write_page(page, summary.counts, summary.warnings, model, ["results.jsonl", *files], pictures)
        pictures.keep(needed)
        if only:
            journal.revise(lambda row: row.narrowed(only))
        write_results(journal, out / "results.csv")
    yield summary


def run_job(
    source: Source[R],
    captioner: Captioner,
    out: Path,
    *,
    on_row: Callable[[Row], None] = lambda row: None,
    on_event: Callable[[Any], None] = lambda event: None,
    **options: Any,
) -> Summary:
    """`stream_job`, with the same options, to its end."""
    with closing(stream_job(source, captioner, out, **options)) as stream:
        while not isinstance(item := next(stream), Summary):
            if isinstance(item, Row):
                on_row(item)
            else:
                on_event(item)
    return item


def _answers(
    source: Source[R], runner: Runner, workspace: Workspace[R], metrics: JobMetrics
) -> Generator[tuple[R, bool], None, None]:
    """Each task's row, once it is in the journal, and whether it was there already."""
    journal = workspace.journal

    def can_be_narrowed(row: R) -> bool:
        """Release 1 stored no categories, and `--only` would drop all of its changes."""
        return not workspace.only or all(change.category for change in row.changes)

    def answer(task: Task[R] | R) -> tuple[R, bool, TabcapError | None]:
        if not isinstance(task, Task):
            return task, journal.get(task.id) == task, None
        earlier = journal.get(task.row.id)
        if earlier and earlier.key.startswith(task.row.key) and can_be_narrowed(earlier):
            return earlier, True, None
        with metrics.seconds.time():
            try:
                return task.work(task.row, runner, workspace.pictures), False, None
            except SetupError:
                raise
            except TabcapError as error:
                return task.row.failed(error), False, error

    unanswered = 0
    with closing(runner.map(answer, source.tasks(workspace))) as answers:
        for row, reused, failure in answers:
            if not reused:
                journal.append(row)
                metrics.pairs.labels(row.status).inc()
            if isinstance(failure, ServiceError):
                unanswered += 1
                if unanswered >= OUTAGE:
                    raise ServiceError(
                        f"stopped after {OUTAGE} pairs in a row got no answer ({failure.message}). "
                        "The results so far are kept: run the same command again to carry on",
                        failure.code,
                    )
            elif not reused and row.model:
                unanswered = 0
            yield row, reused


def _never_seen(name: str, model: ModelInfo) -> str:
    return f'--only "{name}" matches no change, and is not one of the categories ({", ".join(model.categories)})'
