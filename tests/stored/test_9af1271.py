"""What users stored with 9af1271 opens and answers as it did. Its unfinished runs become checkpoints."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import served
from archives import PAIR, assert_as_before, unpack
from tabcap import Edit, InputError, SetupError
from tabcap.fingerprints import checkpoint_hash
from tabcap_clients import Client
from tabcap_export import export
from tabcap_serving import Pipeline
from tabcap_training.checkpoint import load_checkpoint
from tabcap_training.config import read_config
from tabcap_training.data.pairs import read_pairs
from tabcap_training.loop import train

VERSIONS = {"compact": 1, "tab4idc": 2, "mccformers": 3}


@pytest.fixture(autouse=True)
def answers(tmp_path, monkeypatch):
    return unpack("9af1271", tmp_path, monkeypatch)


def assert_gives_the_new_fields(captioner):
    info = captioner.info()
    assert (info.regions, info.names, info.outlines, "crate" in info.categories) == (True, False, False, True)
    (change,) = captioner.caption(*PAIR).changes
    assert (change.event, change.category, change.object) == ("appeared", "crate", "crate")
    assert (change.before_object, change.after_object, change.outline) == (None, "crate", None)
    assert [change.event for change in captioner.caption(*PAIR[::-1]).changes] == ["disappeared"]
    with pytest.raises(InputError, match="takes no classes") as refusal:
        captioner.caption(*PAIR, classes=["crate"])
    assert refusal.value.code == "no_names"


@pytest.mark.parametrize("family", VERSIONS)
def test_a_checkpoint_is_exported_into_the_old_repository_and_both_versions_answer_as_before(family, answers):
    assert export(f"checkpoints/{family}", "repository", verify_pairs=[PAIR]).model.version == 4
    for version in (VERSIONS[family], 4):
        assert_as_before(Pipeline("repository", version).caption(*PAIR), answers[family])


def test_a_repository_takes_a_saved_edit_and_gives_the_new_fields_in_process(answers):
    pipeline = Pipeline("repository")
    assert_as_before(pipeline.caption(*PAIR, edit=Edit.read(Path("edit.json"))), answers["edited"])
    assert_gives_the_new_fields(pipeline)


def test_a_repository_does_the_same_under_triton(answers, tmp_path):
    with served.serving(tmp_path / "repository") as server, Client(server.url) as client:
        assert_as_before(client.caption(*PAIR), answers["compact"])
        assert_as_before(client.caption(*PAIR, edit=Edit.read(Path("edit.json"))), answers["edited"])
        assert_gives_the_new_fields(client)


def test_a_training_set_opens_whole():
    pairs = read_pairs(Path("set"))
    assert len(pairs) == json.loads(Path("set/dataset.json").read_bytes())["pairs"]
    changes = [(change, pair.size) for pair in pairs for change in pair.changes]
    assert {change.object for change, _ in changes} == {"crate"}
    assert all((change.after or change.before).pixels(size).any() for change, size in changes)


@pytest.mark.parametrize("validated", [True, False])
def test_an_unfinished_compact_run_becomes_a_checkpoint_of_its_last_weights(validated):
    if not validated:
        shutil.rmtree("run/checkpoint")
    lines = []
    folder = train(read_config("run.toml"), lines.append)
    assert "no longer trained" in lines[0] and "step 390" in lines[0]
    converted, expected = load_checkpoint(folder), load_checkpoint("checkpoints/compact")
    assert converted.tokenizer.get_vocab() == expected.tokenizer.get_vocab()
    state = load_file("run/state.safetensors")
    weights = converted.model.stored_weights()
    assert all(torch.equal(weight, state[f"weights/model.{name}"]) for name, weight in weights.items())
    assert checkpoint_hash(train(read_config("run.toml"), lines.append)) == checkpoint_hash(folder)


def test_a_new_run_from_a_compact_checkpoint_is_refused_with_the_way_out():
    with pytest.raises(SetupError, match='no longer trained; set start_from = "bundled"'):
        train(read_config("run.toml", ["out=another"]), print)
