import errno
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest
import torch

import exported_once
from tabcap import SetupError
from tabcap.fingerprints import checkpoint_hash
from tabcap_export import export, exporter
from tabcap_export.words import BestWord
from tabcap_serving import Pipeline
from tabcap_serving.repository import Repository


@pytest.fixture
def repository(tiny_repository, tmp_path):
    return shutil.copytree(tiny_repository, tmp_path / "repository")


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.suffix != ".lock")
    return {path: path.read_bytes() if path.is_file() else None for path in paths}


def test_an_export_adds_the_next_version_and_changes_nothing_else(repository, tiny_outliner_checkpoint, noise_pairs):
    before = contents(repository)
    assert export(tiny_outliner_checkpoint, repository, verify_pairs=noise_pairs[:1]).model.version == 2
    assert before.items() <= contents(repository).items()
    assert Pipeline(repository).info().name == "tiny"
    assert Pipeline(repository, version=2).info().name == "tiny-outliner"


def test_a_version_can_be_exported_again_from_its_own_weights(repository, tiny_checkpoint, noise_pairs):
    again = export(repository, repository, from_version=1, precision="int8", verify_pairs=noise_pairs[:1])
    assert (again.model.version, again.checkpoint_hash) == (2, checkpoint_hash(tiny_checkpoint))
    (Repository(repository).checkpoint(1) / "weights.safetensors").write_bytes(b"")
    with pytest.raises(SetupError, match=r"version 1 .* is damaged"):
        export(repository, repository)
    shutil.rmtree(Repository(repository).checkpoint(2))
    with pytest.raises(SetupError, match="holds no trained weights"):
        export(repository, repository, from_version=2)
    assert Pipeline(repository, version=2).caption(*noise_pairs[0]).model.version == 2


def test_activating_switches_the_record_and_the_ensemble(repository, tiny_checkpoint, noise_pairs):
    export(tiny_checkpoint, repository, verify_pairs=noise_pairs[:1], activate=True)
    assert Pipeline(repository).caption(*noise_pairs[0]).model.version == 2
    assert '"encoder_v2"' in (repository / "tabcap" / "config.pbtxt").read_text()


def test_two_exports_at_once_get_a_version_each(repository, tiny_checkpoint, noise_pairs):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda _: export(tiny_checkpoint, repository, verify_pairs=noise_pairs[:1]), range(2)))
    assert [Repository(repository).check(version).model.version for version in (1, 2, 3)] == [1, 2, 3]


def test_the_manifest_records_source_libraries_and_differences(tiny_repository, tiny_checkpoint):
    manifest = json.loads((tiny_repository / "manifest_v1.json").read_bytes())
    assert manifest["checkpoint_hash"] == checkpoint_hash(tiny_checkpoint)
    assert manifest["libraries"]["torch"] == torch.__version__
    differences = manifest["verification"]["differences"]
    assert {name.partition(".")[0] for name in differences} == set(manifest["model"]["graphs"])
    assert 0 < max(differences.values()) < 1e-5
    assert manifest["verification"]["agreement"]["cases"] == 12  # three pairs, plain and with three edits


def test_every_graph_is_valid_and_the_bottleneck_takes_overrides_with_a_dynamic_batch(tiny_repository):
    models = {path.stem: onnx.load(path) for path in tiny_repository.glob("*/1/*.onnx")}
    assert len(models) == 5
    for model in models.values():
        onnx.checker.check_model(model)
    graph = models["bottleneck"].graph
    shapes = {
        value.name: [axis.dim_param or axis.dim_value for axis in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.output)
    }
    assert shapes["attention_override"] == shapes["attention"] == ["batch", "maps", 17]
    assert shapes["override_weight"] == ["batch", "maps"]


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_graph_that_differs_from_pytorch_is_not_published(
    repository, tiny_checkpoint, noise_pairs, monkeypatch, precision
):
    tuned = exporter.tuned_graphs

    def spoilt(model, target):
        made = tuned(model, target)
        made["pair_encoder"].module.encoder.positions.data *= -30
        return made

    monkeypatch.setattr(exporter, "tuned_graphs", spoilt)
    before = contents(repository)
    with pytest.raises(SetupError, match=r"pair_encoder\.tokens differs from PyTorch"):
        export(tiny_checkpoint, repository, precision=precision, verify_pairs=noise_pairs[:1])
    assert contents(repository) == before


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_wrong_captions_are_not_published_though_each_graph_matches(
    repository, tiny_checkpoint, noise_pairs, monkeypatch, precision
):
    class WorstWord(BestWord):
        def forward(self, logits):
            return logits.argmin(-1), super().forward(logits)[1]

    tuned = exporter.tuned_graphs

    def spoilt(model, target):
        made = tuned(model, target)
        made["decoder_step"].module.choose.best_word = WorstWord()
        return made

    monkeypatch.setattr(exporter, "tuned_graphs", spoilt)
    with pytest.raises(SetupError, match="disagrees with PyTorch in 4 of 4 cases"):
        export(tiny_checkpoint, repository, precision=precision, verify_pairs=noise_pairs[:1])
    assert Repository(repository).versions() == [1]


@pytest.mark.parametrize(
    ("where", "error", "raised"),
    [
        ("os.fsync", OSError(errno.ENOSPC, "No space left on device"), SetupError),
        ("shutil.copyfile", OSError(errno.ENOSPC, "No space left on device"), SetupError),
        ("tabcap_serving.repository._Active.write", KeyboardInterrupt(), KeyboardInterrupt),
    ],
)
def test_a_full_disk_or_an_interruption_leaves_the_repository_as_it_was(
    repository, tiny_checkpoint, noise_pairs, monkeypatch, where, error, raised
):
    def fail_once(*_):
        monkeypatch.undo()
        raise error

    before = contents(repository)
    monkeypatch.setattr(where, fail_once)
    with pytest.raises(raised):
        export(tiny_checkpoint, repository, verify_pairs=noise_pairs[:1], activate=True)
    assert contents(repository) == before


def test_an_export_killed_while_publishing_is_no_version_and_the_next_one_succeeds(
    repository, tiny_checkpoint, noise_pairs
):
    script = """
import os, pathlib, sys, tabcap_export
rename = pathlib.Path.rename
pathlib.Path.rename = lambda old, new: os._exit(9) if old.name.startswith("manifest") else rename(old, new)
tabcap_export.export(sys.argv[1], sys.argv[2], activate=True)
"""
    script = exported_once.IN_A_SCRIPT + script
    assert subprocess.run([sys.executable, "-c", script, tiny_checkpoint, repository]).returncode == 9
    assert (repository / "encoder_v2").exists()
    assert Pipeline(repository).info().version == 1
    assert export(tiny_checkpoint, repository, verify_pairs=noise_pairs[:1]).model.version == 2
    assert Pipeline(repository, version=2).caption(*noise_pairs[0]).model.version == 2
    assert not (repository / ".draft").exists()


def test_the_templates_folder_is_not_taken_for_a_repository(tiny_checkpoint, tmp_path):
    templates = shutil.copytree(Path(__file__).parents[2] / "model_repository", tmp_path / "templates")
    before = contents(templates)
    with pytest.raises(SetupError, match="choose another folder"):
        export(tiny_checkpoint, templates)
    assert contents(templates) == before


def test_another_projects_model_of_the_same_name_is_left_alone(tiny_checkpoint, tmp_path, noise_pairs):
    (tmp_path / "encoder_v1" / "1").mkdir(parents=True)
    (tmp_path / "encoder_v1" / "1" / "model.onnx").write_bytes(b"theirs")
    before = contents(tmp_path)
    with pytest.raises(SetupError, match="encoder_v1 is in the way"):
        export(tiny_checkpoint, tmp_path, verify_pairs=noise_pairs[:1])
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"precision": "int8", "runtime": "tensorrt"}, "use --precision fp16"),
        ({"precision": "int8", "backend": "native"}, "--backend python"),
        ({"runtime": "tensorrt", "device": "cpu"}, "only on a GPU"),
        ({"max_batch": 0}, "max_batch"),
        ({"verify_pairs": []}, "no pairs"),
        ({"verify_pairs": [("nowhere.png", "nowhere.png")]}, "nowhere.png"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(tiny_checkpoint, tmp_path, options, cause):
    with pytest.raises(SetupError, match=cause):
        export(tiny_checkpoint, tmp_path / "repository", **options)
    assert not (tmp_path / "repository").exists()
