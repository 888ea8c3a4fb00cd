"""What `tabcap watch` tells Prometheus."""

from prometheus_client import Counter, Gauge, Histogram

from tabcap_clients.jobs.cameras.events import KINDS
from tabcap_clients.jobs.metrics import JobMetrics


class WatchMetrics(JobMetrics):
    def __init__(self) -> None:
        super().__init__()
        registry, receiver = self.registry, ["camera", "receiver"]
        self.up = Gauge(
            "tabcap_watch_camera_up", "1 while frames arrive and are looked at.", ["camera"], registry=registry
        )
        self.samples = Counter(
            "tabcap_watch_samples", "Samples: idle, captioned or failed.", ["camera", "outcome"], registry=registry
        )
        self.events = Counter("tabcap_watch_events", "Events told.", ["camera", "event"], registry=registry)
        self.delay = Histogram(
            "tabcap_watch_delay_seconds",
            "From a frame's arrival until its events are out.",
            ["camera"],
            buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30),
            registry=registry,
        )
        self.backlog = Gauge("tabcap_watch_undelivered_events", "Events still to be sent.", receiver, registry=registry)
        self.refusals = Counter("tabcap_watch_delivery_failures", "Attempts that failed.", receiver, registry=registry)
        self.disk_full = Gauge(
            "tabcap_watch_disk_full", "1 while nothing can be stored.", ["camera"], registry=registry
        )

    def begin(self, camera: str) -> None:
        """With every series at 0, since one that starts at 1 shows no increase."""
        self.up.labels(camera)
        self.disk_full.labels(camera)
        for outcome in ("idle", "captioned", "failed"):
            self.samples.labels(camera, outcome)
        for kind in KINDS:
            self.events.labels(camera, kind)
