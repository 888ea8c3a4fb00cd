"""What the launcher measures. It sees every request once, whichever step refused it and whether or not Triton did."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from tabcap.captioner import ModelInfo
from tabcap.results import Result
from tabcap_serving.repository import Repository
from tabcap_serving.server.admission import Admission
from tabcap_serving.triton.stage_metrics import SECONDS_BUCKETS, read_stage_metrics

_MODEL_LABELS = ("name", "version", "fingerprint", "terms", "derived_from")
_TENTHS = [tenth / 10 for tenth in range(1, 11)]
# A counter that first appears at 1 shows no increase, so those that alerts watch start at 0.
_CAUSES = ("overloaded", "unavailable", "deadline", "internal", "bad_key", "unreadable_image", "invalid_override")


class Metrics:
    def __init__(self, repository: Repository, admission: Admission) -> None:
        self._repository, self._admission = repository, admission
        self._registry = registry = CollectorRegistry()
        self.stage_folder: Path | None = None
        registry.register(self)
        self._pairs = Counter("tabcap_pairs", "Pairs asked for.", ["outcome", "version"], registry=registry)
        self._errors = Counter("tabcap_errors", "Requests that failed.", ["cause"], registry=registry)
        self._warnings = Counter("tabcap_warnings", "Warnings in results.", ["code"], registry=registry)
        self._seconds = Histogram(
            "tabcap_request_seconds", "Time to answer a request.", buckets=SECONDS_BUCKETS, registry=registry
        )
        self._score = Histogram("tabcap_score", "Change scores.", ["version"], buckets=_TENTHS, registry=registry)
        self._confidence = Histogram(
            "tabcap_confidence", "Captions' confidence.", ["version"], buckets=_TENTHS, registry=registry
        )
        self._model = Gauge("tabcap_model_info", "The model being served.", _MODEL_LABELS, registry=registry)
        self.ready = Gauge("tabcap_ready", "1 while requests are taken.", registry=registry)
        self.pending = Gauge("tabcap_pending_pairs", "Pairs admitted and not yet answered.", registry=registry)
        self.pending_limit = Gauge("tabcap_pending_limit", "Pending pairs at which to refuse more.", registry=registry)
        self.stalled_uploads = Gauge("tabcap_stalled_uploads", "Requests that stopped part-way.", registry=registry)
        self.restarts = Counter("tabcap_restarts", "Restarts of Triton after a fault.", ["cause"], registry=registry)
        self.deployments = Counter("tabcap_deployments", "Attempts to change version.", ["outcome"], registry=registry)
        memory = Gauge("tabcap_memory_bytes", "Launcher, Triton and stages; shared pages once.", registry=registry)
        memory.set_function(_memory)
        for counter, labels in (
            (self._errors, _CAUSES),
            (self._warnings, ("unfamiliar_pair",)),
            (self.restarts, ("died", "hung")),
            (self.deployments, ("done", "failed")),
        ):
            for label in labels:
                counter.labels(label)

    def serving(self, model: ModelInfo) -> None:
        self._model.clear()
        self._model.labels(*(getattr(model, label) or "" for label in _MODEL_LABELS)).set(1)
        for outcome in ("changed", "unchanged", "error"):
            self._pairs.labels(outcome, model.version)

    def answered(self, results: Iterable[Result], seconds: float) -> None:
        self._seconds.observe(seconds)
        for result in results:
            version = result.model.version
            self._pairs.labels("changed" if result.changed else "unchanged", version).inc()
            self._score.labels(version).observe(result.score)
            self._confidence.labels(version).observe(result.confidence)
            for warning in result.warnings:
                self._warnings.labels(warning.code).inc()

    def failed(self, cause: str, pairs: int, version: int) -> None:
        self._errors.labels(cause).inc()
        self._pairs.labels("error", version).inc(pairs)

    def collect(self) -> list[Metric]:
        exported = GaugeMetricFamily("tabcap_version_exported", "Versions in the repository.", labels=["version"])
        for version in self._repository.versions():
            exported.add_metric([str(version)], 1)
        load = CounterMetricFamily(
            "tabcap_pending_pair_seconds", "Its rate is the mean of pending pairs.", self._admission.pair_seconds()
        )
        with suppress(FileNotFoundError):  # Triton is being restarted
            return [exported, load, *(read_stage_metrics(self.stage_folder) if self.stage_folder else [])]
        return [exported, load]

    def exposition(self) -> bytes:
        return generate_latest(self._registry)


def _memory() -> float:
    total, launcher = 0, psutil.Process()
    for process in (launcher, *launcher.children(recursive=True)):
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total
