"""The one job behind `batch`, `raster` and `camera`: run a source's tasks, store the answers, publish them."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic

from pydantic import BaseModel

from tabcap import Captioner, ModelInfo, ServiceError, SetupError, TabcapError
from tabcap.categories import Viewpoint
from tabcap.classes import Only
from tabcap_clients.jobs import judging
from tabcap_clients.jobs.answers import Answers, R
from tabcap_clients.jobs.asking import JobCaptioner
from tabcap_clients.jobs.findings import Findings
from tabcap_clients.jobs.folder import claim_folder
from tabcap_clients.jobs.metrics import JobMetrics
from tabcap_clients.jobs.publishing import RESULTS, WARNINGS, Summary, publisher_for
from tabcap_clients.jobs.rows import Row, to_json
from tabcap_clients.jobs.run import Run
from tabcap_clients.jobs.runner import CONCURRENCY, PATIENCE, Runner
from tabcap_clients.jobs.store import Store
from tabcap_clients.reports.pictures import Pictures

OUTAGE = 16  # pairs in a row that the server left unanswered, after which the rest are not worth waiting for


@dataclass(frozen=True)
class Task(Generic[R]):
    row: R
    """Its id, its key, and what else it says whether or not the work succeeds."""
    work: Callable[[R, Captioner, Pictures], R] | None = None
    """Answers the row, on any thread. A `TabcapError` makes it an error row, and a `SetupError` ends the job.
    None if the source has answered and stored the row itself."""


@dataclass(frozen=True)
class Workspace(Generic[R]):
    """What a running job lends its source."""

    store: Store
    answers: Answers[R]
    findings: Findings
    pictures: Pictures
    captioner: Captioner
    """It retries, and sends the job's view and classes."""
    only: Only


class Source(ABC, Generic[R]):
    """The half of a job that has the inputs and the model. The other half is its command's `Publisher`."""

    command: str
    view: Viewpoint | None = None
    align: bool = False
    """Whether the service may bring a pair into line."""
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
        """Drawn on a thread of their own, a little ahead of their answers. A bare row is one that is stored already."""

    def events(self, row: R | None, workspace: Workspace[R]) -> Iterable[BaseModel]:
        """What became known with this row. It is given every row in order, new or reused, and None at the end."""
        return ()

    @abstractmethod
    def conclude(self, workspace: Workspace[R]) -> None:
        """Store its findings, and whatever else its publisher needs."""


def stream_job(
    source: Source[R],
    captioner: Captioner,
    out: Path,
    *,
    classes: Sequence[str] | None = None,
    only: Only | None = None,
    learn_from: Sequence[Path] = (),
    overwrite: bool = False,
    concurrency: int = CONCURRENCY,
    patience: float = PATIENCE,
    metrics_port: int | None = None,
) -> Generator[R | BaseModel | Summary, None, None]:
    """Each row and each of the source's events as soon as it is known, and the summary once all files are written."""
    captioner = JobCaptioner(captioner, source.view, classes, source.align)
    model, metrics, only = captioner.info(), JobMetrics(), only or Only()
    only.check(model)
    settings = source.settings | {"classes": classes or None}
    run = Run.of(source.command, model, settings, source.output_settings | {"only": only.names})
    learnt = judging.verdicts_elsewhere(learn_from, out)
    source.prepare(None if overwrite else out)
    with (
        metrics.served(metrics_port),
        claim_folder(out, run, overwrite) as store,
        Runner(captioner, concurrency, patience, metrics.retries.inc) as runner,
    ):
        judging.learn(store, learnt)
        store.write(WARNINGS, b"")
        publisher = publisher_for(store)
        workspace = Workspace(store, publisher.answers, publisher.findings, publisher.pictures, runner, only)
        tally = _Tally(only, only.matching(*model.categories, *(classes or ())))
        with closing(_answers(source, runner, workspace, metrics)) as answers, (out / RESULTS).open("wb") as lines:
            for row, reused in answers:
                tally.add(row, reused)
                metrics.remaining.set(max(0, (source.total or 0) - len(tally.ids)))
                shown = row.narrowed(only)
                lines.write(shown.line())  # for a program that follows the job, or finds it stopped
                lines.flush()
                yield shown
                yield from source.events(row, workspace)
        yield from source.events(None, workspace)
        workspace.answers.keep(tally.ids)
        source.conclude(workspace)
        store.write(WARNINGS, to_json([*source.warnings, *tally.warnings(captioner.info())]))
        summary = publisher.publish()
        publisher.drop_unused_pictures()
    summary.reused = tally.reused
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
    """Each task's row, once it is in the store, and whether it was there already."""

    def is_reusable(earlier: R, row: R) -> bool:
        if earlier.status == "error" or not earlier.key.startswith(row.key):
            return False
        # `--only` would drop every change of a model that gave no categories.
        return not workspace.only or all(change.category for change in earlier.changes)

    def answer(task: Task[R] | R) -> tuple[R, bool, TabcapError | None]:
        if not isinstance(task, Task):
            return task, True, None
        if task.work is None:
            return task.row, False, None
        earlier = workspace.answers.get(task.row.id)
        if earlier and is_reusable(earlier, task.row):
            return earlier, True, None
        with metrics.seconds.time():
            try:
                row, failure = task.work(task.row, runner, workspace.pictures), None
            except SetupError:
                raise
            except TabcapError as error:
                row, failure = task.row.failed(error), error
        workspace.answers.put(row)
        return row, False, failure

    unanswered = 0
    with closing(runner.map(answer, source.tasks(workspace))) as answers:
        for row, reused, failure in answers:
            if not reused:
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


@dataclass
class _Tally:
    """What the summary says of the rows that have passed."""

    only: Only
    matched: set[str]
    ids: list[str] = field(default_factory=list)
    reused: int = 0
    models: Counter[tuple[str, int, str | None]] = field(default_factory=Counter)

    def add(self, row: Row, reused: bool) -> None:
        self.ids.append(row.id)
        self.reused += reused
        self.matched.update(*map(self.only.matching_change, row.changes))
        if row.model:
            self.models[row.model.name, row.model.version, getattr(row.model, "fingerprint", None)] += 1

    def warnings(self, model: ModelInfo) -> Iterator[str]:
        for name in self.only.names:
            if name not in self.matched:
                categories = ", ".join(model.categories)
                yield f'--only "{name}" matches no change, and is not one of the categories ({categories})'
        for (name, version, fingerprint), count in self.models.items():
            is_same = (name, version) == (model.name, model.version) and model.fingerprint.startswith(fingerprint or "")
            if not is_same:
                yield (
                    f"{count:,} of {len(self.ids):,} rows are from another model, {name} version {version}; "
                    "--overwrite answers all again, and keeps the verdicts"
                )
