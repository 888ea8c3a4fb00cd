"""Changing version while requests keep coming."""

import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from served import is_ready, png, stub, tabcap, wait_until
from tabcap import Edit, SetupError
from tabcap.images import read_image
from tabcap_clients import Client
from tabcap_clients.operations import Replica
from tabcap_serving import Pipeline
from tabcap_serving.repository import Repository

FILES = png(1, (200, 150)), png(2, (200, 150))
# Pixels are resized, and masks cut, for the version that the client last heard of.
CASES = [(FILES, None), (tuple(map(read_image, FILES)), None), (FILES, Edit(focus=[(0, 0, 100, 75)]))]


@contextmanager
def traffic(url):
    """Yields the growing list of (case, result). Any failed request fails the test."""
    answers, done = [], threading.Event()

    def call(case):
        with Client(url) as client:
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


def test_deploying_and_rolling_back_under_load_loses_and_mixes_nothing(server, two_versions):
    with traffic(server.url) as answers:
        for version in (2, 1):
            run = tabcap("deploy", version, "--url", server.url)
            assert run.returncode == 0, run.stderr
            assert Repository(two_versions).active_version() == version
            seen = len(answers) + len(CASES)
            wait_until(lambda seen=seen: len(answers) > seen + 6)
            assert answers[-1][1].model.version == version
    expected = {
        (version, case): Pipeline(two_versions, version).caption(*pair, edit=edit)
        for version in (1, 2)
        for case, (pair, edit) in enumerate(CASES)
    }
    for case, result in answers:
        alone = expected[result.model.version, case]
        assert (result.caption, result.score) == (alone.caption, pytest.approx(alone.score, abs=1e-4))
    wait_until(
        lambda: (
            not any(
                "_v2/" in " ".join(child.cmdline()) for child in stub(server.process, "result_v1").parent().children()
            )
        )
    )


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
        with traffic(server.url) as answers, pytest.raises(SetupError, match=f"{cause}.*still serving version 1"):
            Replica(server.url).deploy(2)
    finally:
        shutil.copy(kept, two_versions / file)
    assert {result.model.version for _, result in answers} == {1}
    assert is_ready(server)
    assert Repository(two_versions).active_version() == 1


def test_status_shows_versions_and_rates(server):
    with traffic(server.url):
        state = json.loads(tabcap("status", "--url", server.url, "--json").stdout)
    assert (state["ready"], state["model"], state["version"], state["versions"]) == (True, "tiny-compact", 1, [1, 2])
    assert sum(state["pairs_per_second"].values()) > 0
    assert state["stages"]["decoder"]["pairs_per_batch"] >= 1
