"""The shipped Prometheus configuration, alerts and dashboard, and the manifests that no engine runs here."""

import json
import math
import re
import socket
import subprocess
import sys
import time
import urllib.parse
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import yaml

import needs
from served import http, metric, png, wait_until
from tabcap import Edit, InputError
from tabcap_clients import Client
from tabcap_clients.job_metrics import JobMetrics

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


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def prometheus(folder, targets):
    """The shipped configuration, with only its addresses and pace changed. Yields a function that runs a query."""
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in config["rule_files"]]
    for job in config["scrape_configs"]:
        job["static_configs"] = [{"targets": [targets[job["job_name"]]]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"

    def query(expression):
        with suppress(OSError):
            status, body = http(f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}")
            assert status in (200, 503), body
            return [float(series["value"][1]) for series in json.loads(body)["data"]["result"]] if status == 200 else []
        return []

    options = [
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}",
        f"--web.listen-address={address}",
    ]
    with subprocess.Popen([needs.program("prometheus"), *options], stderr=subprocess.DEVNULL) as process:
        try:
            yield query
        finally:
            process.terminate()


def test_every_panel_and_rule_finds_sensible_data_on_a_loaded_server(server, tmp_path):
    job, job_port, seeds = JobMetrics(), free_port(), iter(range(1000, 10**6))
    targets = {"tabcap": urllib.parse.urlsplit(server.metrics_url).netloc, "tabcap-jobs": f"127.0.0.1:{job_port}"}
    with job.served(job_port), prometheus(tmp_path, targets) as query, Client(server.url) as client:

        def work_until_scraped():
            pair = png(next(seeds)), png(next(seeds), (30, 90))
            for edit in (None, Edit(zero=True), Edit(focus=[(0, 0, 9, 9)])):
                with job.seconds.time():
                    client.caption(*pair, edit=edit)
                job.pairs.labels("changed").inc()
            with pytest.raises(InputError):
                client.caption(b"broken", pair[1])
            time.sleep(0.3)
            return query("min(sum_over_time(up[10m])) > 3") and query("tabcap:queue_seconds:mean1m > 0")

        job.remaining.set(5)
        job.retries.inc()
        wait_until(work_until_scraped)
        for panel in (panel for panel in PANELS if panel["type"] != "row"):
            found = []
            for target in panel["targets"]:
                values = query(target["expr"].replace("$instance", ".*").replace("$__rate_interval", "10m"))
                # Versions that earlier tests have retired leave 0/0.
                values = [value for value in values if not math.isnan(value)]
                assert values, target["expr"]
                found += values
            ceiling = CEILINGS.get(panel["fieldConfig"]["defaults"]["unit"], 10_000)
            assert 0 <= min(found) <= max(found) <= ceiling, panel["title"]
            assert max(found) > 0 or panel["title"] in QUIET_WHEN_WELL, panel["title"]
        for name in {name for rule in RULES for name in re.findall(r"\b(?:tabcap|nv)[_:][\w:]+", rule["expr"])}:
            assert wait_until(lambda name=name: query(name), 30), name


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
