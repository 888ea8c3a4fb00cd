"""Calling a real server as an outsider would: with plain tritonclient, plain HTTP and the installed command."""

import io
import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import tritonclient.grpc as triton
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import needs
from tabcap import Result
from tabcap_serving.triton import has_triton

COMMAND = [sys.executable, "-m", "tabcap_cli"]
ANY_PORTS = ["--grpc-port", "0", "--http-port", "0", "--metrics-port", "0"]
ONE_THREAD = {"TABCAP_THREADS": "1"}


def need_triton():
    if not has_triton():
        needs.lacking("Triton has no build for this machine")


@contextmanager
def serving(repository, environment=None, **settings):
    need_triton()
    from tabcap_serving.server import running_server

    with running_server(repository, environment=ONE_THREAD | (environment or {}), **settings) as server:
        yield server


def tabcap(*arguments, **environment):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | ONE_THREAD | environment,
        timeout=300,
    )


def png(seed, size=(72, 48)):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)).save(file, "PNG")
    return file.getvalue()


def inputs(pairs, protocol=triton, **floats):
    tensors = {
        side: np.array([[pair[index]] for pair in pairs], object) for index, side in enumerate(["before", "after"])
    }
    tensors |= {name: np.asarray(values, np.float32) for name, values in floats.items()}
    return [
        protocol.InferInput(name, values.shape, "BYTES" if values.dtype == object else "FP32").set_data_from_numpy(
            values
        )
        for name, values in tensors.items()
    ]


def results(response):
    return [json.loads(row[0]) for row in response.as_numpy("result")]


def http(url, data=None):
    try:
        with urllib.request.urlopen(url, data, timeout=120) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def is_ready(server):
    return http(f"{server.http_url}/v2/health/ready")[0] == 200


def metric(server, name, **labels):
    families = text_string_to_metric_families(http(server.metrics_url)[1])
    samples = (sample for family in families for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def descendants(launcher):
    return psutil.Process(launcher.pid).children(recursive=True)


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def stubs(launcher, name):
    found = []
    for child in descendants(launcher):
        with suppress(psutil.NoSuchProcess):
            found += [child] if f"{name}/1/model.py" in " ".join(child.cmdline()) else []
    return found


def stub(launcher, model):
    """One that a deployment has retired may linger for a moment."""
    return wait_until(lambda: len(found := stubs(launcher, model)) == 1 and found[0])


def wait_until(condition, seconds=120):
    """The limit only ends a test that would otherwise hang; benchmarks/recovery.py has the timings."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.1)
    return found


def assert_same_answer(result, expected):
    """The last digits depend on the processor, the threads and the other rows of a batch."""

    def split(one):
        numbers = [one.score, one.confidence, *np.ravel([one.attention.before, one.attention.after])]
        return (one.id, one.model, one.size, one.caption, [(each.caption, each.box) for each in one.changes]), numbers

    (words, numbers), (expected_words, expected_numbers) = split(result), split(expected)
    assert words == expected_words
    np.testing.assert_allclose(numbers, expected_numbers, atol=1e-4)


def assert_same_output(response, expected, name):
    for row, expected_row in zip(response.as_numpy(name), expected.as_numpy(name), strict=True):
        if name == "result":
            assert_same_answer(Result.model_validate_json(row[0]), Result.model_validate_json(expected_row[0]))
        elif name == "caption":
            assert row.tolist() == expected_row.tolist()
        else:
            np.testing.assert_allclose(row, expected_row, atol=1e-4)


GATED_MODEL = """
import time
from pathlib import Path
from tabcap_serving.adapter import StageModel

GATE = Path({folder!r})

class TritonPythonModel(StageModel):
    stage_name = "decoder"

    def execute(self, requests):
        for order in GATE.glob("hang-between-batches"):
            order.unlink()
            time.sleep(3600)
        return super().execute(requests)

    def _run(self, batches):
        for order in [*GATE.glob("hang-asleep"), *GATE.glob("hang-spinning")]:
            order.unlink()  # or the next stub would hang too
            while True:
                time.sleep(3600 if order.name == "hang-asleep" else 0)
                sum(range(10**6))
        while (GATE / "closed").exists():
            (GATE / "reached").touch()
            until = time.process_time() + 0.003  # enough work to count as slow, and too little to count as spinning
            while time.process_time() < until:
                pass
            time.sleep(0.1)
        return super()._run(batches)
"""


class Gate:
    """Lets a test hold requests inside version 1's decoder for as long as it needs, or hang that stage."""

    def __init__(self, folder):
        self.folder = folder

    def install(self, repository):
        (repository / "decoder_v1/1/model.py").write_text(GATED_MODEL.format(folder=str(self.folder)))

    @contextmanager
    def closed(self):
        (self.folder / "reached").unlink(missing_ok=True)
        (self.folder / "closed").touch()
        try:
            yield
        finally:
            (self.folder / "closed").unlink()

    def wait_until_reached(self):
        wait_until((self.folder / "reached").exists)

    def hang(self, how):
        (self.folder / f"hang-{how}").touch()
