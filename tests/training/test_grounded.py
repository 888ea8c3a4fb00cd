"""From a labelled folder to a scored export, with the commands that a user runs."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

import labels
from tabcap import Edit, SetupError
from tabcap.fingerprints import checkpoint_hash
from tabcap_cli.main import app
from tabcap_export import export
from tabcap_serving import Pipeline
from tabcap_training.checkpoint import load_checkpoint, save_checkpoint
from tabcap_training.config import read_config
from tabcap_training.data.pairs import read_pairs
from tabcap_training.objectives import calibration


def tabcap(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False).stdout


def finetune(folder, data):
    paths = {
        "start_from": folder / "start",
        "out": folder / "run",
        "cache": folder / "cache",
        "data": json.dumps([str(data)]),
    }
    settings = paths | {"steps": 250, "batch": 4, "optimizer.rate": 1e-2, "terms": "Crates are ours."}
    settings |= {"objective.keep": "false", "objective.closeups": 12}  # random weights know nothing to keep
    tabcap("train", "finetune", *(part for key, value in settings.items() for part in ("--set", f"{key}={value}")))


@pytest.fixture(scope="module")
def run(tmp_path_factory, tiny_outliner_checkpoint):
    """A tiny checkpoint that has never heard of crates, fine-tuned on them and exported."""
    folder = tmp_path_factory.mktemp("grounded")
    source = labels.change_folder(folder / "labelled", count=20)
    tabcap("data", "changes", source, "--class", "255=crate", "--scenes", 40, "--size", 84, "--out", folder / "set")
    start = load_checkpoint(tiny_outliner_checkpoint)
    decoding = start.spec.decoding.model_copy(update={"max_tokens": 16})
    start.model.spec = start.spec.model_copy(update={"terms": "For research only.", "decoding": decoding})
    save_checkpoint(start, folder / "start")
    finetune(folder, folder / "set")
    export(folder / "run" / "checkpoint", folder / "repository", verify_pairs=[(labels.ground(0), labels.ground(1))])
    return folder


def test_a_fine_tuned_model_has_its_own_name_and_the_origin_and_terms_of_its_start(run):
    info = Pipeline(run / "repository").info()
    assert (info.name, info.terms) == ("run", "For research only. Crates are ours.")
    assert info.derived_from == f"tiny-outliner ({checkpoint_hash(run / 'start')[:12]})"


def test_what_counts_as_unfamiliar_is_fitted_to_the_unchanged_pairs(run, monkeypatch):
    pairs = read_pairs(run / "set")
    similarity = np.array([0.2 if pair.changed else 0.8 for pair in pairs])
    seen = SimpleNamespace(log_odds=1 - 2 * similarity, similarity=similarity)
    monkeypatch.setattr(calibration, "observe", lambda *_: seen)
    model = load_checkpoint(run / "start").model
    calibration.calibrate(SimpleNamespace(model=model), pairs)
    assert model.spec.min_similarity == 0.8


def test_repeating_a_finished_run_leaves_its_checkpoint_so_that_a_run_from_it_can_resume(run):
    before = checkpoint_hash(run / "run/checkpoint")
    finetune(run, run / "set")
    assert checkpoint_hash(run / "run/checkpoint") == before


def test_a_finished_run_is_not_passed_off_as_trained_on_corrected_labels(run, tmp_path):
    pairs = shutil.copytree(run / "set", tmp_path / "set") / "pairs.jsonl"
    pairs.write_text(pairs.read_text().replace("crate", "barrel"))
    with pytest.raises(SetupError, match="a run with another value of data"):
        finetune(run, tmp_path / "set")


def test_the_export_names_the_new_class_where_it_is(run):
    before, pipeline = labels.ground(99), Pipeline(run / "repository")
    after, _ = labels.with_crate(before, 12, 12)
    result = pipeline.caption(before, after)
    assert [(change.object, change.event) for change in result.changes] == [("crate", "appeared")]
    x0, y0, x1, y1 = result.changes[0].box
    assert x0 < 25 < x1 <= 70 and y0 < 27 < y1 <= 70
    assert [change.event for change in pipeline.caption(after, before).changes] == ["disappeared"]
    assert pipeline.caption(before, after, edit=Edit(ignore=[(0, 0, 64, 64)])).caption == "there is no change"


def test_evaluation_scores_held_back_scenes_and_writes_its_page(run):
    summary = json.loads(
        tabcap("evaluate", run / "set", "--repository", run / "repository", "--out", run / "scores", "--json")
    )
    assert summary["overall"]["balanced_accuracy"]["value"] > 85
    assert summary["overall"]["zeroed_says_no_change"]["value"] == 100
    assert summary["overall"]["pg_plus"]["value"] > 70
    assert json.loads((run / "scores" / "evaluation.json").read_text()) == summary


def test_a_model_that_knows_nothing_is_clearly_worse_than_a_trained_one(run, tiny_outliner_repository):
    command = ["evaluate", run / "set", "--repository", tiny_outliner_repository, "--against", run / "repository"]
    command += ["--split", "val", "--no-edits", "--view", "land", "--no-align"]
    done = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
    assert done.exit_code == 1 and "The model is clearly worse than run, version 1." in done.stdout


def test_a_manifests_wrong_answers_are_shown_with_its_text_escaped(run, tmp_path):
    Image.fromarray(labels.ground(1)).save(tmp_path / "a.png")
    (tmp_path / "pairs.csv").write_text(
        "ID;Before;After;Event;Object\n<b>x</b>;a.png;a.png;Appeared;crate\ny;a.png;a.png;none;\n"
    )
    table = tabcap("evaluate", tmp_path / "pairs.csv", "--repository", run / "repository", "--out", tmp_path)
    assert [line.split()[-3] for line in table.splitlines() if line.startswith(("change found", "no change"))] == [
        "0.0%",
        "100.0%",
    ]
    page = (tmp_path / "evaluation.html").read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in page and page.count("<figure>") == 1


@pytest.mark.parametrize(
    ("setting", "message"),
    [("optimizer.rat=1", "optimizer.rat: unknown key"), ("batch=0", "batch: "), ("start_from=x", "either")],
)
def test_a_mistake_in_a_configuration_names_its_key(setting, message):
    with pytest.raises(SetupError, match=message):
        read_config("bundled", [setting])


def test_every_configuration_is_checked_before_the_first_is_trained(tmp_path):
    (tmp_path / "second.toml").write_text("base = 'finetune'\nbatch = 0\n")
    with pytest.raises(SetupError, match=r"second\.toml: batch"):
        tabcap("train", "finetune", tmp_path / "second.toml", "--set", f"data=['{tmp_path}']")
