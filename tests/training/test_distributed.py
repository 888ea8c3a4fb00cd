"""However a run is split, among processes, accumulated parts or sittings, it must end with the same weights."""

import os
import socket
import subprocess
import sys

import pytest
import torch
from accelerate.state import AcceleratorState
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import papers
from tabcap_training.config import read_config
from tabcap_training.loop import train

STAGE_1, STAGE_2 = "objective.kind=contrastive", "objective={kind='captioning', supervise_attention=true}"
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}


@pytest.fixture
def config(tiny_scenes, tmp_path):
    head = f"data = ['{tiny_scenes / 'single'}']\nsteps = 3\nbatch = 8\noptimizer = {{ rate = 1e-3, clip = 1e9 }}\n"
    (path := tmp_path / "run.toml").write_text(head + papers.TINY_TAB)
    AcceleratorState._reset_state(reset_partial_state=True)  # accelerate keeps one precision per process
    yield path
    AcceleratorState._reset_state(reset_partial_state=True)


def run(config, name, *settings):
    out = config.parent / name
    train(read_config(config, [f"out={out}", *settings]), print)
    return load_file(out / "state.safetensors")


def arguments(config, name, *settings):
    settings = (f"--set={setting}" for setting in (f"out={config.parent / name}", *settings))
    return ["-m", "tabcap_cli", "train", str(config), *settings]


def gradients(state):
    """Adam's first moments: unlike the weights, they show a gradient that is wrong only in scale."""
    return torch.cat([value.flatten() for key, value in sorted(state.items()) if key.endswith("exp_avg")])


def distance(state, other):
    return ((gradients(state) - gradients(other)).norm() / gradients(other).norm()).item()


@pytest.mark.parametrize("settings", [[STAGE_1], [STAGE_2, "accumulate=2"]], ids=["contrastive", "captioning"])
def test_two_processes_train_as_one_does(config, settings):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, *torchrun, *arguments(config, "two", *settings)]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("step 3/3 loss") == 1  # not two runs that know nothing of each other
    assert distance(load_file(config.parent / "two/state.safetensors"), run(config, "one", settings[0])) < 1e-3


def test_accumulated_parts_train_as_the_whole_batch_does(config):
    assert distance(run(config, "parts", STAGE_2, "accumulate=4"), run(config, "whole", STAGE_2)) < 1e-3


def test_mixed_precision_is_close_to_float32_and_keeps_float32_weights(config):
    full = run(config, "full", STAGE_2)
    AcceleratorState._reset_state(reset_partial_state=True)
    mixed = run(config, "mixed", STAGE_2, "precision=bf16")
    assert 1e-4 < distance(mixed, full) < 0.2
    assert {value.dtype for value in mixed.values()} == {torch.float32}


def points(out, name):
    return [(point.step, point.value) for point in EventAccumulator(str(out / "curves")).Reload().Scalars(name)]


def test_a_killed_run_resumes_to_the_very_same_weights_and_curves(config):
    settings = [STAGE_2, "steps=60", "save_every=3", "validate_every=10", "model.architecture.language.dropout=0.1"]
    killed, whole = config.parent / "killed", config.parent / "whole"
    # Each sitting is a process of its own, as for a user: TensorBoard orders its files by the second they were made in.
    command = [sys.executable, *arguments(config, "killed", *settings)]
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("step 20/60 validation") for line in process.stderr)
        process.kill()
    said = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, check=True).stderr
    subprocess.run([sys.executable, *arguments(config, "whole", *settings)], env=ENVIRONMENT, check=True)

    assert "step 10/60" not in said
    assert "step 60/60 loss" in said
    torch.testing.assert_close(*(load_file(out / "state.safetensors") for out in (killed, whole)), atol=0, rtol=0)
    weights = "checkpoint/weights.safetensors"
    assert (killed / weights).read_bytes() == (whole / weights).read_bytes()
    assert [step for step, _ in points(whole, "validation/quality")] == [10, 20, 30, 40, 50, 60]
    assert points(killed, "validation/quality") == points(whole, "validation/quality")
