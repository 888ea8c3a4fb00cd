"""Calling a real server as an outsider would: with plain tritonclient, plain HTTP and the installed command."""

import io
import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager

import numpy as np
import psutil
import tritonclient.grpc as triton
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

import needs
from tabcap_serving.triton import has_triton

COMMAND = [sys.executable, "-m", "tabcap_cli"]
ANY_PORTS = ["--grpc-port", "0", "--http-port", "0", "--metrics-port", "0"]


def need_triton():
    if not has_triton():
        needs.lacking("Triton has no build for this machine")


@contextmanager
def serving(repository, environment=None, **settings):
    need_triton()
    from tabcap_serving.server import running_server

    with running_server(repository, environment={"TABCAP_THREADS": "1", **(environment or {})}, **settings) as server:
        yield server


def tabcap(*arguments, **environment):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, env=os.environ | environment, timeout=300
    )


def png(seed, size=(72, 48)):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8)).save(file, "PNG")
    return file.getvalue()


def inputs(pairs, **floats):
    tensors = {
        side: np.array([[pair[index]] for pair in pairs], object) for index, side in enumerate(["before", "after"])
    }
    tensors |= {name: np.asarray(values, np.float32) for name, values in floats.items()}
    return [
        triton.InferInput(name, values.shape, "BYTES" if values.dtype == object else "FP32").set_data_from_numpy(values)
        for name, values in tensors.items()
    ]


def results(response):
    return [json.loads(row[0]) for row in response.as_numpy("result")]


def http(url, data=None):
    try:
        with urllib.request.urlopen(url, data, timeout=30) as response:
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


def stub(launcher, model):
    (found,) = (child for child in descendants(launcher) if alive(child) and f"/{model}/" in " ".join(child.cmdline()))
    return found


def wait_until(condition, seconds=120):
    """The limit only ends a test that would otherwise hang; benchmarks/recovery.py has the timings."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never came to pass"
        time.sleep(0.1)
    return found


GATED_MODEL = """
import time
from contextlib import suppress
from pathlib import Path
from tabcap_serving.adapter import StageModel

class TritonPythonModel(StageModel):
    stage_name = "decoder"

    def _run(self, batches):
        with suppress(FileNotFoundError):
            while Path({gate!r}).read_text() != "sleep":
                pass
            time.sleep(3600)
        return super()._run(batches)
"""


def add_gate(repository, gate, version=1):
    """Make the decoder slow while the file `gate` exists, or deadlock it if that file says "sleep"."""
    (repository / f"decoder_v{version}/1/model.py").write_text(GATED_MODEL.format(gate=str(gate)))
