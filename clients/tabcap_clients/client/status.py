"""A replica's state and current rates, from two readings of its metrics."""

import time
from collections import Counter

from prometheus_client.samples import Sample
from pydantic import BaseModel

from tabcap_clients.client.operations import Replica


class StageStatus(BaseModel):
    pairs_per_batch: float
    milliseconds_per_pair: float


class Status(BaseModel):
    """Rates, latency and stages cover the interval between the readings; restarts count from the launcher's start."""

    url: str
    ready: bool
    model: str
    version: int
    versions: list[int]
    terms: str | None
    derived_from: str | None
    pending_pairs: int
    pending_limit: int
    restarts: int
    memory_bytes: int
    pairs_per_second: dict[str, float]
    errors_per_second: dict[str, float]
    mean_latency_seconds: float | None
    stages: dict[str, StageStatus]


def read_status(replica: Replica, seconds: float) -> Status:
    earlier, started = replica.samples(), time.monotonic()
    time.sleep(seconds)
    now, elapsed = replica.samples(), time.monotonic() - started

    def value(name: str) -> int:
        return round(_totals(now, name).total())

    def growth(name: str, by: str = "") -> Counter[str]:
        return _totals(now, name, by) - _totals(earlier, name, by)

    def rates(name: str, by: str) -> dict[str, float]:
        return {label: count / elapsed for label, count in growth(name, by).items()}

    model = next(sample.labels for sample in now if sample.name == "tabcap_model_info")
    requests = growth("tabcap_request_seconds_count").total()
    batches, spent = growth("tabcap_stage_batch_rows_count", "stage"), growth("tabcap_stage_seconds_sum", "stage")
    return Status(
        url=replica.name,
        ready=bool(value("tabcap_ready")),
        model=model["name"],
        version=int(model["version"]),
        versions=sorted(map(int, _totals(now, "tabcap_version_exported", "version"))),
        terms=model.get("terms") or None,
        derived_from=model.get("derived_from") or None,
        pending_pairs=value("tabcap_pending_pairs"),
        pending_limit=value("tabcap_pending_limit"),
        restarts=value("tabcap_restarts_total"),
        memory_bytes=value("tabcap_memory_bytes"),
        pairs_per_second=rates("tabcap_pairs_total", "outcome"),
        errors_per_second=rates("tabcap_errors_total", "cause"),
        mean_latency_seconds=growth("tabcap_request_seconds_sum").total() / requests if requests else None,
        stages={
            stage: StageStatus(pairs_per_batch=rows / batches[stage], milliseconds_per_pair=1000 * spent[stage] / rows)
            for stage, rows in sorted(growth("tabcap_stage_batch_rows_sum", "stage").items())
            if batches[stage]
        },
    )


def _totals(samples: list[Sample], name: str, by: str = "") -> Counter[str]:
    totals: Counter[str] = Counter()
    for sample in samples:
        if sample.name == name:
            totals[sample.labels.get(by, "")] += sample.value  # type: ignore[assignment]  # a Counter adds floats too
    return totals
