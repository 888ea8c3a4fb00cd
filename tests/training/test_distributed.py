"""However a run is split, among processes, accumulated parts or sittings, it must end with the same weights."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import papers
from tabcap.errors import SetupError
from tabcap_training.config import read_config
from tabcap_training.loop import train
from tabcap_training.objectives.captioning import Captioning

STAGE_1, STAGE_2 = "objective.kind='contrastive'", "objective={kind='captioning', supervise_attention=true}"
ENVIRONMENT = os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
# The command, killed as it is about to rename files to each of the names in argv[1], in that order.
KILLED_AT = """
import os, signal, sys
from tabcap_cli.main import main

awaited = sys.argv.pop(1).split()

def watch(event, arguments):
    if event == "os.rename" and awaited[:1] == [os.path.basename(arguments[1])]:
        del awaited[0]
        if not awaited:
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(watch)
main()
"""


@pytest.fixture
def config(tiny_scenes, tmp_path):
    head = f"data = ['{tiny_scenes / 'single'}']\nsteps = 3\nbatch = 8\noptimizer = {{ rate = 1e-3, clip = 1e9 }}\n"
    (path := tmp_path / "run.toml").write_text(head + papers.TINY_TAB)
    return path


def run(config, name, *settings):
    out = config.parent / name
    train(read_config(config, [f"out={out}", *settings]), print)
    return load_file(out / "state.safetensors")


def arguments(config, name, *settings):
    settings = (f"--set={setting}" for setting in (f"out={config.parent / name}", *settings))
    return ["train", str(config), *settings]


def gradients(state):
    """Adam's first moments: unlike the weights, they show a gradient that is wrong only in scale."""
    return torch.cat([value.flatten() for key, value in sorted(state.items()) if key.endswith("exp_avg")])


def distance(state, other):
    return ((gradients(state) - gradients(other)).norm() / gradients(other).norm()).item()


def test_two_processes_train_each_run_of_a_command_as_one_does(config):
    runs = {"first": [STAGE_1], "second": [STAGE_2, "accumulate=2", "minutes=60"]}
    for name, settings in runs.items():
        lines = [f"base = '{config}'", f"out = '{config.parent / name}'", *settings]
        config.with_name(f"{name}.toml").write_text("\n".join(lines))
    any_port = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--rdzv-conf=is_host=1", "--local-addr=127.0.0.1"]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", *any_port]
    command = [
        sys.executable,
        *torchrun,
        "-m",
        "tabcap_cli",
        "train",
        *(config.with_name(f"{name}.toml") for name in runs),
    ]
    done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("step 3/3 loss") == 2  # not four runs that know nothing of each other
    assert done.stdout.splitlines() == [str(config.parent / name / "checkpoint") for name in runs]
    for name, settings in runs.items():
        alone = run(config, f"{name}-alone", settings[0])
        assert distance(load_file(config.parent / name / "state.safetensors"), alone) < 1e-3


def test_accumulated_parts_train_as_the_whole_batch_does(config):
    assert distance(run(config, "parts", STAGE_2, "accumulate=4"), run(config, "whole", STAGE_2)) < 1e-3


def test_mixed_precision_is_close_to_float32_and_keeps_float32_weights(config):
    full = run(config, "full", STAGE_2)
    mixed = run(config, "mixed", STAGE_2, "precision=bf16")
    assert 1e-4 < distance(mixed, full) < 0.2
    assert {value.dtype for value in mixed.values()} == {torch.float32}


def points(out, name):
    return [(point.step, point.value) for point in EventAccumulator(str(out / "curves")).Reload().Scalars(name)]


def test_a_killed_run_resumes_to_the_very_same_weights_and_curves(config):
    settings = [STAGE_2, "steps=12", "save_every=3", "validate_every=4", "model.architecture.language.dropout=0.1"]
    settings.append("optimizer.muon=['pair_encoder.blocks']")
    killed, whole = config.parent / "killed", config.parent / "whole"

    def validated(log):
        return [int(step) for step in re.findall(r"step (\d+)/12 validation", log)]

    def to_the_end(out):
        lines, threads = [], torch.get_num_threads()
        torch.set_num_threads(1)  # as in the other sittings, whose sums must be the same to the last bit
        try:
            train(read_config(config, [f"out={out}", *settings]), lines.append)
        finally:
            torch.set_num_threads(threads)
        return validated("\n".join(lines))

    def sitting(name, *renames):
        command = [sys.executable, "-c", KILLED_AT, " ".join(renames), *arguments(config, name, *settings)]
        done = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=600)
        assert done.returncode == -signal.SIGKILL, done.stderr
        return validated(done.stderr)

    # While step 9 is being saved: the curves and the best checkpoint are ahead of the state.
    assert sitting("killed", *["state.safetensors"] * 3) == [4, 8]
    # After the last step, with the best checkpoint moved aside and its successor not yet in place.
    assert sitting("killed", *["state.safetensors"] * 2, "checkpoint") == [8, 12]
    assert to_the_end(killed) == []
    assert to_the_end(whole) == [4, 8, 12]

    torch.testing.assert_close(*(load_file(out / "state.safetensors") for out in (killed, whole)), atol=0, rtol=0)
    weights = "checkpoint/weights.safetensors"
    assert (killed / weights).read_bytes() == (whole / weights).read_bytes()
    assert [step for step, _ in points(whole, "validation/quality")] == [4, 8, 12]
    assert points(killed, "validation/quality") == points(whole, "validation/quality")


def test_a_run_stops_before_one_bad_part_of_a_batch_reaches_its_saved_weights(config, monkeypatch):
    forward, factors = Captioning.forward, iter([1, 1, torch.nan, 1])
    monkeypatch.setattr(Captioning, "forward", lambda *args: {"loss": forward(*args)["caption"] * next(factors)})
    with pytest.raises(SetupError, match="not finite at step 2"):
        run(config, "bad", STAGE_2, "accumulate=2", "save_every=1")
    assert all(value.isfinite().all() for value in load_file(config.parent / "bad/state.safetensors").values())


def test_stage_2_does_not_resume_on_a_stage_1_that_was_trained_again(config):
    first, second = config.parent / "first", config.with_name("second.toml")
    second.write_text(f"start_from = '{first / 'checkpoint'}'\n" + config.read_text().replace(papers.TINY_TAB, ""))
    run(config, "first", STAGE_1, "steps=1")
    run(second, "second", STAGE_2, "steps=1")
    shutil.rmtree(first)
    run(config, "first", STAGE_1, "steps=2")
    with pytest.raises(SetupError, match="another value of start_from"):
        run(second, "second", STAGE_2, "steps=1")


def test_a_second_run_in_the_same_folder_is_refused_while_the_first_goes_on(config):
    refusals = []

    def try_another(_):
        with pytest.raises(SetupError, match=r"another run is training in .*shared") as refusal:
            run(config, "shared", STAGE_2)
        refusals.append(refusal)

    train(read_config(config, [f"out={config.parent / 'shared'}", STAGE_2]), try_another)
    assert refusals
    assert distance(run(config, "shared", STAGE_2), run(config, "alone", STAGE_2)) == 0


def test_a_run_that_is_out_of_time_ends_with_a_checkpoint_and_stays_ended(config):
    lines, settings = [], [f"out={config.parent / 'short'}", STAGE_2, "steps=1000000"]
    assert train(read_config(config, [*settings, "minutes=1e-6"]), lines.append).is_dir()
    train(read_config(config, settings), lines.append)
    assert [line.partition(":")[0] for line in lines] == ["step 1/1000000 loss", "step 1/1000000 validation"]


def test_a_state_of_version_1_goes_on_with_the_published_loss(config):
    published = [STAGE_2, "objective.teach_edits=false", "save_every=1", "validate_every=2"]

    def stop(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(read_config(config, [f"out={config.parent / 'old'}", *published]), stop)
    with safe_open(state := config.parent / "old/state.safetensors", "pt") as file:
        progress = json.loads(file.metadata()["run"])
    del progress["out_of_time"], progress["chosen"], progress["settings"]["objective"]["teach_edits"]
    save_file(load_file(state), state, {"run": json.dumps(progress | {"format_version": 1})})
    assert progress["step"] == 1
    assert distance(run(config, "old", STAGE_2), run(config, "whole", *published)) == 0
    assert distance(run(config, "old", STAGE_2), run(config, "taught", STAGE_2)) > 0.1
