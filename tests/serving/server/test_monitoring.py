"""The shipped Prometheus configuration, alerts and dashboard, and the manifests that no engine runs here."""

import json
import math
import re
import subprocess
import sys
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from prometheus_client import Gauge, start_http_server

import needs
from served import http, inputs, metric, png, wait_until
from tabcap import Edit, InputError
from tabcap_clients import Client
from tabcap_clients.jobs.cameras.live.metrics import WatchMetrics
from tabcap_clients.jobs.runner import CONCURRENCY

ROOT = Path(__file__).parents[3]
DEPLOY = ROOT / "serving" / "deploy"
PANELS = json.loads((DEPLOY / "grafana" / "tabcap.json").read_text())["panels"]
RULES = [
    rule for group in yaml.safe_load((DEPLOY / "prometheus/rules.yml").read_text())["groups"] for rule in group["rules"]
]
CEILINGS = {"percentunit": 1, "s": 60, "bytes": 2**33}
QUIET_WHEN_WELL = {"Restarts in the last hour", "Warnings"}


def succeeds(*command):
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return True


@contextmanager
def prometheus(folder, targets):
    """The shipped configuration, with only its addresses and pace changed. Yields a function that runs a query."""
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "2s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    for job in config["scrape_configs"]:
        job["static_configs"] = [{"targets": [targets[job["job_name"]]]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    options = [f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}"]
    command = [needs.program("prometheus"), *options, "--web.listen-address=127.0.0.1:0"]

    def query(expression):
        status, body = http(f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}")
        assert status == 200, body
        values = [float(series["value"][1]) for series in json.loads(body)["data"]["result"]]
        return [value for value in values if not math.isnan(value)]  # versions that were retired leave 0/0

    with (folder / "log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            address = wait_until(lambda: re.search(r'"Listening on".*address=(\S+)\s', Path(log.name).read_text()))[1]
            wait_until(lambda: http(f"http://{address}/-/ready")[0] == 200)
            yield query
        finally:
            process.kill()


@pytest.fixture
def job():
    metrics = WatchMetrics()
    metrics.begin("gate")
    metrics.up.labels("gate").set(1)
    metrics.backlog.labels("gate", "webhook").set(2)
    metrics.remaining.set(5)
    # Stands in for what Triton adds on a machine with two GPUs.
    for name in ("utilization", "memory_used_bytes", "memory_total_bytes", "power_usage"):
        gauge = Gauge(f"nv_gpu_{name}", "", ["gpu_uuid"], registry=metrics.registry)
        for card in ("GPU-a", "GPU-b"):
            gauge.labels(card).set(0.75)
    listener, _ = start_http_server(0, "127.0.0.1", metrics.registry)
    yield metrics, f"127.0.0.1:{listener.server_port}"
    listener.shutdown()
    listener.server_close()


def shows_sense(panel, query):
    expressions = [target["expr"] for target in panel["targets"]]
    found = [query(text.replace("$instance", ".*").replace("$__rate_interval", "10m")) for text in expressions]
    if panel["title"].startswith("GPU"):
        return all(series == [0.75, 0.75] for series in found)
    values, ceiling = (
        [value for series in found for value in series],
        CEILINGS.get(panel["fieldConfig"]["defaults"]["unit"], 10_000),
    )
    return (
        all(found) and 0 <= min(values) <= max(values) <= ceiling and (any(values) or panel["title"] in QUIET_WHEN_WELL)
    )


def test_every_panel_and_rule_finds_sensible_data_on_a_loaded_server(server, job, tmp_path):
    metrics, job_address = job
    targets = {"tabcap": urllib.parse.urlsplit(server.metrics_url).netloc, "tabcap-jobs": job_address}
    panels = [panel for panel in PANELS if panel["type"] != "row"]
    names = {name for rule in RULES for name in re.findall(r"\b(?:tabcap|nv)[_:][\w:]+", rule["expr"])}
    queries = [*sorted(names), "tabcap:queue_seconds:mean1m > 0"]
    with prometheus(tmp_path, targets) as query, Client(server.url) as client:
        # Rates need two scrapes, and a slow one blanks every series: so each query is asked until it has shown sense.
        seed, give_up = 1000, time.monotonic() + 180
        while (panels or queries) and time.monotonic() < give_up:
            seed += 1
            for edit in (None, Edit(zero=True), Edit(focus=[(0, 0, 9, 9)])):
                with metrics.seconds.time():
                    client.caption(png(seed), png(seed, (30, 90)), edit=edit)
                metrics.pairs.labels("changed").inc()
            metrics.samples.labels("gate", "idle").inc()
            metrics.events.labels("gate", "left").inc()
            metrics.delay.labels("gate").observe(0.2)
            with pytest.raises(InputError):
                client.caption(b"broken", png(0))
            time.sleep(0.5)
            panels = [panel for panel in panels if not shows_sense(panel, query)]
            queries = [expression for expression in queries if not query(expression)]
    assert ([panel["title"] for panel in panels], queries) == ([], [])


def test_the_autoscalers_metric_passes_its_target_when_two_replicas_share_a_job(server, plain, gate):
    (rule,) = yaml.safe_load((DEPLOY / "prometheus/adapter-values.yaml").read_text())["rules"]["custom"]
    (scaler,) = yaml.safe_load((DEPLOY / "kubernetes/autoscaler.yaml").read_text())["spec"]["metrics"]
    assert scaler["pods"]["metric"]["name"] == rule["name"]["as"]
    (record,) = (each for each in RULES if each.get("record") == rule["seriesQuery"].partition("{")[0])
    counter = re.fullmatch(r"rate\((\w+)\[1m\]\)", record["expr"])[1]
    with ThreadPoolExecutor(pairs := CONCURRENCY // 2) as pool, gate.closed():
        for _ in range(pairs):
            pool.submit(plain.infer, "tabcap", inputs([(png(0), png(1))]))
        wait_until(lambda: metric(server, "tabcap_pending_pairs") == pairs)
        outer, first, inner = time.monotonic(), metric(server, counter), time.monotonic()
        time.sleep(0.3)
        inner, second, outer = time.monotonic() - inner, metric(server, counter), time.monotonic() - outer
    assert pairs * inner <= second - first <= pairs * outer
    assert pairs > 1.1 * float(scaler["pods"]["target"]["averageValue"])  # Kubernetes ignores 10%


def test_pairs_are_counted_by_outcome_and_version(server):
    def counts():
        return [metric(server, "tabcap_pairs_total", outcome=name, version="1") for name in ("unchanged", "error")]

    before, overrides = counts(), metric(server, "tabcap_overrides_used_total")
    with Client(server.url) as client:
        for _ in range(2):
            client.caption(png(0), png(1), edit=Edit(zero=True))
        with pytest.raises(InputError):
            client.caption(b"", png(1))
    assert counts() == [before[0] + 2, before[1] + 1]
    assert metric(server, "tabcap_overrides_used_total") == overrides + 2


def test_alerts_fire_and_stay_quiet_as_their_unit_tests_say():
    assert succeeds(needs.program("promtool"), "check", "config", DEPLOY / "prometheus/prometheus.yml")
    assert succeeds(needs.program("promtool"), "test", "rules", DEPLOY / "prometheus/rules_test.yml")


@pytest.mark.parametrize("file", ["serving/deploy/prometheus/rules_test.yml", "docs/operations.md"])
def test_every_alert_has_a_unit_test_and_a_line_in_the_runbook(file):
    text = (ROOT / file).read_text()
    assert [rule["alert"] for rule in RULES if "alert" in rule and rule["alert"] not in text] == []


def test_the_manifests_and_the_compose_file_fit_their_schemas():
    manifests = sorted((DEPLOY / "kubernetes").glob("*.yaml"))
    assert succeeds(Path(sys.executable).with_name("kubernetes-validate"), "--strict", *manifests)
    compose = ["--builtin-schema", "vendor.compose-spec", DEPLOY / "compose.yaml"]
    assert succeeds(sys.executable, "-m", "check_jsonschema", *compose)
