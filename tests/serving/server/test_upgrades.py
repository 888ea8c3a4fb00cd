"""Changing version while requests keep coming."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest

from served import assert_same_answer, is_ready, metric, png, stubs, tabcap, wait_until
from tabcap import Edit, SetupError
from tabcap.images import read_image
from tabcap_clients import Client
from tabcap_clients.client.operations import Replica
from tabcap_serving import Pipeline
from tabcap_serving.repository import Repository

FILES = png(1, (200, 150)), png(2, (200, 150))
# Pixels are resized, and masks cut, for the version that the client last heard of.
CASES = [(FILES, None), (tuple(map(read_image, FILES)), None), (FILES, Edit(focus=[(0, 0, 100, 75)]))]


@contextmanager
def traffic(server):
    """Yields the growing list of (case, result). Any failed request fails the test, even one that a client retried."""
    answers, done = [], threading.Event()
    failures = metric(server, "tabcap_errors_total", cause="unavailable")

    def call(case):
        with Client(server.url) as client:
            while not done.wait(0.2):
                answers.append((case, client.caption(*CASES[case][0], edit=CASES[case][1])))

    with ThreadPoolExecutor(len(CASES)) as pool:
        callers = [pool.submit(call, case) for case in range(len(CASES))]
        try:
            wait_until(lambda: answers)
            yield answers
        finally:
            done.set()
    for caller in callers:
        caller.result()
    assert metric(server, "tabcap_errors_total", cause="unavailable") == failures


def test_deploying_and_rolling_back_under_load_loses_and_mixes_nothing(server, two_versions):
    def all_cases_get(version, since):
        return len({case for case, result in answers[since:] if result.model.version == version}) == len(CASES)

    with traffic(server) as answers, Client(server.url) as client:
        for version in (2, 1):
            run = tabcap("deploy", version, "--url", server.url)
            assert run.returncode == 0, run.stderr
            assert client.caption(*FILES).model.version == Repository(two_versions).active_version() == version
            wait_until(partial(all_cases_get, version, len(answers)))
    pipelines = {version: Pipeline(two_versions, version) for version in (1, 2)}
    for case, result in answers:
        pair, edit = CASES[case]
        assert_same_answer(result, pipelines[result.model.version].caption(*pair, edit=edit))
    wait_until(lambda: not stubs(server.process, "_v2"))


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("decoder_v2/1/decoder_step.onnx", "cut short", "has changed since export"),
        ("decoder_v2/1/model.py", "raise ImportError('no such library')", "no such library"),
        (
            "decoder_v2/1/model.py",
            "class TritonPythonModel:\n    def execute(self, requests):\n        raise MemoryError('wrong')",
            "MemoryError",
        ),
    ],
    ids=["checksum", "loading", "probe"],
)
def test_a_broken_version_leaves_the_old_one_serving(server, two_versions, tmp_path, file, content, cause):
    kept = shutil.copy(two_versions / file, tmp_path)
    (two_versions / file).write_text(content)
    try:
        with traffic(server) as answers, pytest.raises(SetupError, match=f"{cause}.*still serving version 1"):
            Replica(server.url).deploy(2)
    finally:
        shutil.copy(kept, two_versions / file)
    assert {result.model.version for _, result in answers} == {1}
    assert is_ready(server)
    assert Repository(two_versions).active_version() == 1


def test_status_shows_versions_and_rates(server):
    def state_with_traffic():  # on a slow machine, an interval may pass with no answer
        state = json.loads(tabcap("status", "--url", server.url, "--json", "--seconds", 1).stdout)
        return state["pairs_per_second"] and "decoder" in state["stages"] and state

    with traffic(server):
        state = wait_until(state_with_traffic)
    assert (state["ready"], state["model"], state["version"], state["versions"]) == (True, "tiny-outliner", 1, [1, 2])
    assert set(state["pairs_per_second"]) <= {"changed", "unchanged"}
    assert state["stages"]["decoder"]["pairs_per_batch"] >= 1
