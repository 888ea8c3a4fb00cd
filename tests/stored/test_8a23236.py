"""An outliner's files, as 8a23236 stored them, open, answer as they did, and resume."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from archives import PAIR, assert_as_before, unpack
from tabcap import Edit
from tabcap.fingerprints import checkpoint_hash
from tabcap_export import export
from tabcap_serving import Pipeline
from tabcap_training.config import read_config
from tabcap_training.data.pairs import read_pairs
from tabcap_training.loop import train
from tabcap_training.stored import runs


@pytest.fixture(autouse=True)
def answers(tmp_path, monkeypatch):
    return unpack("8a23236", tmp_path, monkeypatch)


def test_a_repository_and_a_new_export_of_its_checkpoint_answer_as_before(answers):
    assert export("finished/checkpoint", "repository", verify_pairs=[PAIR]).model.version == 2
    for version in (1, 2):
        pipeline = Pipeline("repository", version)
        result = pipeline.caption(*PAIR)
        assert_as_before(result, answers["outliner"])
        assert [(change.object, change.event) for change in result.changes] == [("crate", "appeared")]
        assert_as_before(pipeline.caption(*PAIR, edit=Edit.read(Path("edit.json"))), answers["edited"])


def test_a_training_set_opens_whole():
    pairs = read_pairs(Path("set"))
    assert len(pairs) == json.loads(Path("set/dataset.json").read_bytes())["pairs"]
    assert {change.object for pair in pairs for change in pair.changes} == {"crate"}


def assert_resumes(*settings):
    """To the weights that 8a23236 itself reached, which five steps from any other start could not."""
    lines = []
    train(read_config("run.toml", settings), lines.append)
    assert {line.split()[1] for line in lines if line.startswith("step")} == {"300/300"}
    key = "weights/model.pair_encoder.compare.weight"
    torch.testing.assert_close(
        *(load_file(f"{out}/state.safetensors")[key] for out in ("run", "finished")), atol=1e-3, rtol=0
    )


def test_an_interrupted_run_goes_on_from_its_state():
    assert_resumes()


@pytest.mark.parametrize("validated", [True, False])
def test_a_fine_tuning_goes_on_without_the_bundled_weights_that_it_began_from(validated, tmp_path, monkeypatch):
    described = tmp_path / "bundled-then" / checkpoint_hash(Path("untrained"))[:12]
    described.parent.mkdir()
    Path("untrained").rename(described)
    (described / "weights.safetensors").unlink()
    monkeypatch.setattr(runs, "_BUNDLED", described.parent)
    if not validated:
        shutil.rmtree("run/checkpoint")
    assert_resumes("start_from=compact")


def test_a_finished_run_is_left_as_it_is():
    before = checkpoint_hash(Path("finished/checkpoint"))
    assert checkpoint_hash(train(read_config("run.toml", ["out=finished"]), pytest.fail)) == before
