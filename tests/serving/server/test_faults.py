"""Stages that die or hang, too much work, and the launcher's own end."""

import json
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import tritonclient.grpc as triton

import served
from served import alive, descendants, inputs, is_ready, metric, png, results, stub, wait_until
from tabcap import ServiceError
from tabcap_clients import Client
from tabcap_serving.repository import Repository
from tabcap_serving.server.watchdog import BLOCKED_TICKS, STOPPED_TICKS, TICK_SECONDS, Watchdog

PAIR = (png(1), png(2))


def test_a_killed_stage_shows_as_not_ready_and_is_restored(server, plain):
    expected, old = results(plain.infer("tabcap", inputs([PAIR]))), descendants(server.process)
    stub(server.process, "encoder_v1").kill()
    wait_until(lambda: not is_ready(server))
    assert not plain.is_server_ready() and not plain.is_model_ready("tabcap") and plain.is_server_live()
    assert metric(server, "tabcap_ready") == 0
    wait_until(lambda: is_ready(server))
    assert results(plain.infer("tabcap", inputs([PAIR]))) == expected
    assert not any(map(alive, old))
    assert "encoder_v1 has died" in server.log.read_text()


def test_a_deadlocked_stage_fails_its_request_as_retryable_and_is_restored(server, plain, gate):
    gate.write_text("sleep")
    with pytest.raises(triton.InferenceServerException, match="UNAVAILABLE"):
        plain.infer("tabcap", inputs([PAIR]), client_timeout=120)
    gate.unlink()
    wait_until(lambda: is_ready(server))
    assert results(plain.infer("tabcap", inputs([PAIR])))
    assert "decoder_v1 is hung" in server.log.read_text()


def test_a_stopped_process_is_hung_even_with_no_work():
    with subprocess.Popen(["sleep", "600"]) as sleeper:
        try:
            process = psutil.Process(sleeper.pid)
            watchdog = Watchdog({"stage": process}, lambda pid: False)
            assert not any(watchdog.tick() for _ in range(2 * BLOCKED_TICKS))
            process.suspend()
            wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
            assert [watchdog.tick() for _ in range(STOPPED_TICKS)][-1].cause == "hung"
        finally:
            sleeper.kill()


def test_a_process_that_only_waits_for_the_cpu_is_not_hung():
    with subprocess.Popen(["sh", "-c", "echo; while :; do :; done"], stdout=subprocess.PIPE) as spinner:
        try:
            spinner.stdout.readline()
            watchdog = Watchdog({"stage": psutil.Process(spinner.pid)}, lambda pid: True)
            # With no time between ticks it gains no CPU time, as if it were starved.
            assert not any(watchdog.tick() for _ in range(5 * BLOCKED_TICKS))
        finally:
            spinner.kill()


def test_overload_is_refused_while_a_slow_stage_keeps_what_was_admitted(server, plain, gate):
    restarts = metric(server, "tabcap_restarts_total")
    gate.touch()
    with ThreadPoolExecutor(40) as pool:
        answers = [pool.submit(plain.infer, "tabcap", inputs([PAIR])) for _ in range(40)]
        wait_until(lambda: sum(answer.done() for answer in answers) == 16)
        assert metric(server, "tabcap_pending_pairs") == 24
        with Client(server.url) as client, pytest.raises(ServiceError) as caught:
            client.caption(*PAIR)
        assert caught.value.code == "overloaded"
        time.sleep((BLOCKED_TICKS + 4) * TICK_SECONDS)
        gate.unlink()
    assert [answer.exception().status() for answer in answers if answer.exception()] == ["StatusCode.UNAVAILABLE"] * 16
    assert metric(server, "tabcap_restarts_total") == restarts


@contextmanager
def command_serving(repository):
    served.need_triton()
    command = [*served.COMMAND, "serve", "--repository", repository, *served.ANY_PORTS]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as launcher:
        try:
            yield launcher, json.loads(launcher.stdout.readline())
        finally:
            launcher.kill()


def test_sigterm_answers_the_requests_in_flight_and_takes_no_more(two_versions, gate):
    with (
        command_serving(two_versions) as (launcher, addresses),
        triton.InferenceServerClient(addresses["grpc"]) as plain,
    ):
        children = descendants(launcher)
        listening = {
            connection.laddr.ip.removeprefix("::ffff:")
            for process in (psutil.Process(launcher.pid), *children)
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
        assert listening == {"127.0.0.1"}
        gate.touch()
        with ThreadPoolExecutor(6) as pool:
            try:
                answers = [pool.submit(plain.infer, "tabcap", inputs([PAIR])) for _ in range(6)]
                wait_until(
                    lambda: "tabcap_pending_pairs 6.0" in served.http(f"http://{addresses['metrics']}/metrics")[1]
                )
                launcher.send_signal(signal.SIGTERM)
                wait_until(lambda: not plain.is_server_ready())
                with pytest.raises(triton.InferenceServerException, match="shutting down"):
                    plain.infer("tabcap", inputs([PAIR]))
            finally:
                gate.unlink()
        assert all(results(answer.result()) for answer in answers)
        assert launcher.wait(120) == 0
        assert not any(map(alive, children))


def test_a_restart_follows_the_record_and_a_killed_launcher_leaves_nothing_behind(two_versions, tmp_path):
    repository = shutil.copytree(two_versions, tmp_path / "repository", ignore=shutil.ignore_patterns("__pycache__"))
    Repository(repository).activate(2)
    with command_serving(repository) as (launcher, addresses), Client(addresses["grpc"]) as client:
        assert client.caption(*PAIR).model.version == 2
        children, encoder = descendants(launcher), stub(launcher, "encoder_v2")
        regions = [Path(mapped.path) for mapped in encoder.memory_maps() if mapped.path.startswith("/dev/shm/")]
        assert regions
        encoder.suspend()  # so it cannot notice that its parent has gone
        launcher.kill()
        wait_until(lambda: not any(map(alive, children)))
        assert not any(region.exists() for region in regions)


def test_a_batch_over_two_replicas_loses_and_repeats_nothing_when_one_is_killed(server, two_versions, tmp_path):
    count = 40
    for seed in range(count):
        (tmp_path / f"{seed}.png").write_bytes(png(seed))
    rows = (f"{seed},{seed}.png,{(seed + 1) % count}.png\n" for seed in range(count))
    (tmp_path / "pairs.csv").write_text("id,before,after\n" + "".join(rows))
    answered = metric(server, "tabcap_request_seconds_count")
    served.add_gate(shutil.copytree(two_versions, tmp_path / "repository"), tmp_path / "gate")
    with served.serving(tmp_path / "repository") as doomed:
        (tmp_path / "gate").touch()  # whatever reaches this replica is still there when it dies
        command = ["batch", tmp_path / "pairs.csv", "--out", tmp_path / "out", "--url", f"{server.url},{doomed.url}"]
        with ThreadPoolExecutor(1) as pool:
            run = pool.submit(served.tabcap, *command)
            wait_until(lambda: run.done() or metric(doomed, "tabcap_pending_pairs") > 0)
            assert not run.done(), run.result().stderr
            doomed.process.kill()
    assert run.result().returncode == 0, run.result().stderr
    lines = [json.loads(line) for line in (tmp_path / "out" / "results.jsonl").read_text().splitlines()]
    assert sorted(int(line["id"]) for line in lines if "caption" in line) == list(range(count))
    assert metric(server, "tabcap_request_seconds_count") == answered + count
