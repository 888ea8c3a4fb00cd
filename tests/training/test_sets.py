"""Sets that follow their labels, and sets made from verdicts."""

import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import labels
from reviewing import give, run_batch
from tabcap import SetupError
from tabcap.fingerprints import checkpoint_hash
from tabcap.images import read_image
from tabcap_cli.main import app
from tabcap_training.config import read_config
from tabcap_training.data.pairs import read_pairs, set_hash
from tabcap_training.data.reviewed import Mark, Reviewed, make_reviewed_set
from tabcap_training.runs import open_run

RUN = """
base = "finetune"
data = ["set"]
out = "run"
[recipe]
size = 32
folders.mine = { path = "labelled", classes = { "*" = "crate" } }
sources = [{ kind = "changes", folders = ["mine"], scenes = 2 }]
"""


@pytest.fixture
def begun(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels.change_folder(tmp_path / "labelled", count=3)
    (tmp_path / "run.toml").write_text(RUN)
    return open_run(read_config("run.toml"), None, pytest.fail)[1]


def add_a_tile(folder):
    for side in ("A", "B", "label"):
        shutil.copy(folder / side / "1.png", folder / side / "9.png")


def test_a_changed_recipe_is_refused_before_it_replaces_the_set(begun, tmp_path):
    before = set_hash(tmp_path / "set")
    with pytest.raises(SetupError, match="another value of recipe"):
        open_run(read_config("run.toml", ["recipe.seed=5"]), begun, pytest.fail)
    assert set_hash(tmp_path / "set") == before
    assert open_run(read_config("run.toml"), begun, pytest.fail)[1] is begun


def test_added_labels_stop_a_begun_run_and_reach_a_new_one(begun, tmp_path):
    add_a_tile(tmp_path / "labelled")
    with pytest.raises(SetupError, match="labelled have changed since the run"):
        open_run(read_config("run.toml"), begun, pytest.fail)
    open_run(read_config("run.toml", ["out=another"]), None, print)
    assert any(pair.scene.endswith("9.png") for pair in read_pairs(tmp_path / "set"))


def test_a_set_without_a_recipe_is_said_to_be_behind_its_labels(begun, tmp_path):
    add_a_tile(tmp_path / "labelled")
    lines = []
    open_run(read_config("finetune", ["data=['set']"]), None, lines.append)
    assert len(lines) == 1 and "run `tabcap data` again" in lines[0]


def test_a_run_goes_on_from_its_copy_when_the_bundled_model_is_upgraded(begun, tmp_path, tiny_checkpoint, monkeypatch):
    monkeypatch.setattr("tabcap_training.checkpoint.BUNDLED_CHECKPOINT", tiny_checkpoint)
    config, _ = open_run(read_config("run.toml"), begun, pytest.fail)
    assert checkpoint_hash(tmp_path / config.start_from) == begun.settings["start_from"]


def test_verdicts_become_pairs_with_rejections_unchanged(tmp_path):
    job = run_batch(tmp_path)
    command = ["data", "reviewed", str(job), "--out", str(tmp_path / "set")]
    with pytest.raises(SetupError, match="no verdict"):
        CliRunner().invoke(app, command, catch_exceptions=False)
    give(job, ("reject", "glare"), ("accept", "person"), ("relabel", "suitcase", "pram"), ("relabel", "far", "van"))
    CliRunner().invoke(app, command, catch_exceptions=False)
    pairs = read_pairs(tmp_path / "set")
    taught = {tuple(change.object for change in pair.changes) for pair in pairs}
    assert taught == {(), ("person",), ("pram",), ("vehicle",)}
    splits = [{pair.split for pair in pairs if pair.scene == scene} for scene in {pair.scene for pair in pairs}]
    assert sorted(map(sorted, splits)) == [["test"], ["train"], ["train"], ["val"]]


def test_the_unchanged_pair_of_a_rejection_keeps_it_and_loses_the_true_change_beside_it(tmp_path):
    before = labels.ground(0)
    after, false = labels.with_crate(before, 10, 10)
    after, true = labels.with_crate(after, 80, 80)
    marks = [
        Mark(mask > 0, verdict, "appeared", "building", "building", "field", "building")
        for mask, verdict in ((false, "rejected"), (true, "accepted"))
    ]
    pairs = {pair.id: pair for pair in make_reviewed_set([Reviewed("a", "land", "", before, after, marks)], tmp_path)}
    quiet, (change,) = pairs["a-rejected-0"], pairs["a-true-0"].changes
    differs = np.abs(read_image(quiet.after).astype(int) - read_image(quiet.before)).max(axis=2) > 60
    assert not quiet.changed and differs[false > 0].all() and not differs[true > 0].any()
    assert (change.after.box, change.before_object, change.after_object) == ((80, 80, 106, 110), "field", "building")
