"""The one job behind `batch`, `raster` and `camera`: run a source's tasks, remember the answers, write the reports."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from tabcap import Captioner, Edit, ModelInfo, Result, ServiceError, SetupError, TabcapError
from tabcap.images import ImageSource
from tabcap_clients.jobs.journal import Journal, Run
from tabcap_clients.jobs.metrics import JobMetrics
from tabcap_clients.jobs.rows import Record
from tabcap_clients.jobs.runner import CONCURRENCY, PATIENCE, Runner
from tabcap_clients.reports.page import Page, write_page
from tabcap_clients.reports.pictures import Pictures
from tabcap_clients.reports.spreadsheet import write_results

OUTAGE = 16  # pairs in a row that the server left unanswered, after which the rest are not worth waiting for


@dataclass(frozen=True)
class Task:
    id: str
    fields: Record
    """What the row says whether or not the work succeeds."""
    work: Callable[[Captioner, Pictures], Record]
    key: str = ""
    """Identifies the input. An earlier row is reused if its key starts with this one, so that a source which can no
    longer see a file leaves that file's part out and keeps the result."""


class Source(Protocol):
    command: str
    files: Sequence[str]
    """What `conclude` writes."""
    settings: dict[str, Any]
    """A folder of results is only ever continued with equal settings."""
    total: int | None
    """How many tasks there will be, if that is known; it may be an estimate."""
    warnings: list[str]

    def tasks(self) -> Iterator[Task]: ...

    def conclude(self, journal: Journal, pictures: Pictures) -> Page:
        """Write the source's own files into the journal's folder, and say what the report shows."""
        ...


@dataclass
class Summary:
    counts: Counter[str] = field(default_factory=Counter)
    """Rows by status."""
    reused: int = 0
    headline: str = ""
    unit: str = ""
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _OneModel:
    """A captioner that stops the job if another version is deployed under it."""

    captioner: Captioner
    model: ModelInfo

    def info(self) -> ModelInfo:
        return self.model

    def caption(self, before: ImageSource, after: ImageSource, *, edit: Edit | None = None, id: str = "") -> Result:
        result, first = self.captioner.caption(before, after, edit=edit, id=id), self.model
        if (result.model.name, result.model.version) != (first.name, first.version):
            raise SetupError(
                f"the server went from {first.name} version {first.version} to {result.model.name} version "
                f"{result.model.version}, and one report cannot mix two models. The results so far are kept: "
                f"run again with version {first.version} to carry on, or with --overwrite to start afresh"
            )
        return result


def run_job(
    source: Source,
    captioner: Captioner,
    out: Path,
    *,
    overwrite: bool = False,
    concurrency: int = CONCURRENCY,
    patience: float = PATIENCE,
    metrics_port: int | None = None,
    on_record: Callable[[Record], None] = lambda record: None,
) -> Summary:
    model, metrics, pictures, summary = captioner.info(), JobMetrics(), Pictures(out), Summary()
    run = Run.of(source.command, model, source.settings)
    files = ["results.csv", *source.files]
    with metrics.served(metrics_port), Journal(out, run, ["report.html", *files], overwrite) as journal:
        ids = []
        with Runner(_OneModel(captioner, model), concurrency, patience, metrics.retries.inc) as runner:
            for record, reused in _answers(source, runner, journal, pictures, metrics):
                ids.append(record["id"])
                summary.counts[record["status"]] += 1
                summary.reused += reused
                metrics.remaining.set(max(0, (source.total or 0) - len(ids)))
                on_record(record)
        journal.keep(ids)

        page = source.conclude(journal, pictures)
        summary.headline, summary.unit, summary.warnings = page.headline, page.unit, list(source.warnings)
        write_results(journal, out / "results.csv")
        write_page(page, summary.counts, summary.warnings, model, ["results.jsonl", *files], pictures)
    return summary


def _answers(
    source: Source, runner: Runner, journal: Journal, pictures: Pictures, metrics: JobMetrics
) -> Iterator[tuple[Record, bool]]:
    """Each task's row, once it is in the journal, and whether it was there already."""

    def answer(item: tuple[Task, Record | None]) -> tuple[Record, bool, TabcapError | None]:
        task, earlier = item
        if earlier and earlier.get("key", "").startswith(task.key):
            return earlier, True, None
        failure = None
        with metrics.seconds.time():
            try:
                outcome = task.work(runner, pictures)
            except SetupError:
                raise
            except TabcapError as error:
                outcome, failure = {"status": "error", "error": {"code": error.code, "message": error.message}}, error
        return {"id": task.id, "format_version": 1, **outcome, **task.fields, "key": task.key}, False, failure

    unanswered = 0
    for record, reused, failure in runner.map(answer, ((task, journal.get(task.id)) for task in source.tasks())):
        if not reused:
            journal.append(record)
            metrics.pairs.labels(record["status"]).inc()
        if isinstance(failure, ServiceError):
            unanswered += 1
            if unanswered >= OUTAGE:
                raise ServiceError(
                    f"stopped after {OUTAGE} pairs in a row got no answer ({failure.message}). "
                    "The results so far are kept: run the same command again to carry on",
                    failure.code,
                )
        elif not reused and "model" in record:
            unanswered = 0
        yield record, reused
