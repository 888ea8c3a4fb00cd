"""Stages that die or hang, too much work, and the launcher's own end."""

import itertools
import json
import math
import os
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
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


def caption(plain):
    return results(plain.infer("tabcap", inputs([PAIR]), client_timeout=240))[0]["caption"]


def test_a_killed_stage_shows_as_not_ready_and_is_restored(server, plain, gate):
    expected, old = caption(plain), descendants(server.process)
    with gate.closed():  # holds up the new stages' probe
        stub(server.process, "encoder_v1").kill()
        wait_until(lambda: not is_ready(server))
        assert not plain.is_server_ready() and not plain.is_model_ready("tabcap") and plain.is_server_live()
        assert metric(server, "tabcap_ready") == 0
    wait_until(lambda: is_ready(server))
    assert caption(plain) == expected
    assert not any(map(alive, old))
    assert "encoder_v1 has died" in server.log.read_text()


@pytest.mark.parametrize("how", ["asleep", "spinning"])
def test_a_hung_stage_fails_its_request_as_retryable_and_is_restored(server, plain, gate, how):
    reports = server.log.read_text().count("decoder_v1 is hung")
    gate.hang(how)
    with pytest.raises(triton.InferenceServerException, match="UNAVAILABLE"):
        caption(plain)
    wait_until(lambda: is_ready(server))
    assert caption(plain)
    assert server.log.read_text().count("decoder_v1 is hung") == reports + 1


def test_a_request_that_no_stage_is_working_on_shows_that_triton_is_hung(server, plain, gate):
    gate.hang("between-batches")
    with pytest.raises(triton.InferenceServerException, match="UNAVAILABLE"):
        caption(plain)
    assert "Triton holds a request that no stage is working on" in server.log.read_text()
    wait_until(lambda: is_ready(server))
    assert caption(plain)


def test_triton_is_given_under_half_a_minute_and_all_the_time_that_the_stages_need():
    watchdog, request = Watchdog({}, lambda pid: 0), object()
    ticks = range(int(30 / TICK_SECONDS))
    assert not any(watchdog.tick_request(object(), stage_at_work=False) for _ in ticks)
    assert not any(watchdog.tick_request(request, stage_at_work=True) for _ in ticks)
    assert any(watchdog.tick_request(request, stage_at_work=False) for _ in ticks)


def test_a_stage_that_triton_has_given_up_on_is_replaced_even_if_it_wakes(server, plain, gate):
    """Triton would take its late answer for that of the next batch."""
    expected, decoder = caption(plain), stub(server.process, "decoder_v1")
    with ThreadPoolExecutor(1) as pool, gate.closed():
        lost = pool.submit(caption, plain)
        gate.wait_until_reached()
        decoder.suspend()
        assert lost.exception().status() == "StatusCode.UNAVAILABLE"
        with suppress(psutil.NoSuchProcess):
            decoder.resume()
        wait_until(lambda: not is_ready(server))
    wait_until(lambda: is_ready(server))
    assert not alive(decoder)
    assert caption(plain) == expected


def test_a_stopped_process_is_hung_even_with_no_work():
    with subprocess.Popen(["sleep", "600"]) as sleeper:
        try:
            process = psutil.Process(sleeper.pid)
            watchdog = Watchdog({"stage": process}, lambda pid: 0)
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
            watchdog = Watchdog({"stage": psutil.Process(spinner.pid)}, lambda pid: math.inf)
            # With no time between ticks it gains no CPU time, as if it were starved.
            assert not any(watchdog.tick() for _ in range(5 * BLOCKED_TICKS))
        finally:
            spinner.kill()


def test_overload_is_refused_while_a_slow_stage_keeps_what_was_admitted(server, plain, gate):
    with ThreadPoolExecutor(40) as pool, gate.closed():
        answers = [pool.submit(plain.infer, "tabcap", inputs([PAIR])) for _ in range(40)]
        wait_until(lambda: sum(answer.done() for answer in answers) == 16)
        assert metric(server, "tabcap_pending_pairs") == 24
        with Client(server.url) as client, pytest.raises(ServiceError) as caught:
            client.caption(*PAIR)
        assert caught.value.code == "overloaded"
    assert [answer.exception().status() for answer in answers if answer.exception()] == ["StatusCode.UNAVAILABLE"] * 16


@contextmanager
def command_serving(repository):
    served.need_triton()
    command = [*served.COMMAND, "serve", "--repository", repository, *served.ANY_PORTS]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | served.ONE_THREAD) as launcher:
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
        with ThreadPoolExecutor(6) as pool, gate.closed():
            answers = [pool.submit(caption, plain) for _ in range(6)]
            wait_until(lambda: "tabcap_pending_pairs 6.0" in served.http(f"http://{addresses['metrics']}/metrics")[1])
            launcher.send_signal(signal.SIGTERM)
            wait_until(lambda: not plain.is_server_ready())
            with pytest.raises(triton.InferenceServerException, match="shutting down"):
                caption(plain)
        assert all(answer.result() for answer in answers)
        assert launcher.wait(120) == 0
        wait_until(lambda: not any(map(alive, children)))


def test_a_restart_follows_the_record_and_a_killed_launcher_leaves_nothing_behind(two_versions, tmp_path):
    repository = shutil.copytree(two_versions, tmp_path / "Zoë's models (new)")  # a name that a shell would trip on
    Repository(repository).activate(2)
    assert all(any(path.iterdir()) for path in repository.rglob("*") if path.is_dir())
    for folder in (lost := list(repository.glob("tabcap*/1"))):  # empty in format 1, so git and S3 dropped them
        shutil.rmtree(folder)
    with command_serving(repository) as (launcher, addresses), Client(addresses["grpc"]) as client:
        assert client.caption(*PAIR).model.version == 2
        children, encoder = descendants(launcher), stub(launcher, "encoder_v2")
        regions = [Path(mapped.path) for mapped in encoder.memory_maps() if mapped.path.startswith("/dev/shm/")]
        assert regions
        encoder.suspend()  # so it cannot notice that its parent has gone
        os.kill(os.getpgid(encoder.pid), signal.SIGHUP)  # the kernel's, for an orphaned group with a stopped process
        launcher.kill()
        wait_until(lambda: not any(map(alive, children)))
        assert not any(region.exists() for region in regions)
    assert Repository(repository).check()
    assert len(lost) == 3 and not any(folder.exists() for folder in lost)  # so it may be read-only


def test_a_batch_over_two_replicas_loses_and_repeats_nothing_when_one_is_killed(server, two_versions, tmp_path):
    widths, killed = [], threading.Event()

    def pairs():
        """Until the replica is killed, and 20 more. Each has a width of its own, which its result repeats."""
        for _ in itertools.chain(iter(killed.is_set, True), range(20)):
            widths.append(8 + len(widths))
            yield PAIR[0], png(0, (widths[-1], 8))

    answered, own_gate = metric(server, "tabcap_request_seconds_count"), served.Gate(tmp_path)
    own_gate.install(repository := shutil.copytree(two_versions, tmp_path / "repository"))
    with (
        served.serving(repository) as doomed,
        Client(f"{server.url},{doomed.url}") as client,
        ThreadPoolExecutor(1) as pool,
        own_gate.closed(),  # whatever reaches this replica is still there when it dies
    ):
        batch = pool.submit(list, client.batch(pairs()))
        try:
            own_gate.wait_until_reached()
            doomed.process.kill()
        finally:
            killed.set()
    assert [result.size[0] for result in batch.result()] == widths
    assert metric(server, "tabcap_request_seconds_count") == answered + len(widths)
