"""What a long job tells Prometheus."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, start_http_server

from tabcap import SetupError
from tabcap_clients.jobs.rows import Status


class JobMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.pairs = Counter("tabcap_job_pairs", "Pairs, tiles or samples finished.", ["outcome"], registry=registry)
        self.retries = Counter("tabcap_job_retries", "Requests that were sent again.", registry=registry)
        self.remaining = Gauge("tabcap_job_pairs_remaining", "Pairs that are still to do.", registry=registry)
        self.seconds = Histogram(
            "tabcap_job_pair_seconds",
            "Time for one pair, with its retries.",
            buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
            registry=registry,
        )
        for outcome in get_args(Status):
            self.pairs.labels(outcome)  # a series that starts at 1 has no rate

    @contextmanager
    def served(self, port: int | None) -> Iterator[None]:
        """Answer on this port, if any, while the block runs: on loopback, unless $TABCAP_METRICS_HOST is set."""
        if port is None:
            yield
            return
        try:
            server, _ = start_http_server(port, os.environ.get("TABCAP_METRICS_HOST") or "127.0.0.1", self.registry)
        except OSError as error:
            raise SetupError(f"metrics port {port}: {error.strerror}; choose another --metrics-port") from error
        try:
            yield
        finally:
            server.shutdown()
            server.server_close()
