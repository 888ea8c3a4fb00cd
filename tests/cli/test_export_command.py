import json
import os
import shutil
import subprocess
import sys

import pytest
from PIL import Image
from typer.testing import CliRunner

import exported_once
from tabcap import SetupError
from tabcap.bundled import example_pairs
from tabcap_cli import connection
from tabcap_cli.main import app
from tabcap_export import export, exporter, parity

FIRST_RUN = """
import pathlib, sys, tabcap.bundled
tabcap.bundled.BUNDLED_CHECKPOINT = pathlib.Path(sys.argv.pop(1))
from tabcap_cli.main import app
app(standalone_mode=False)
print("torch" in sys.modules)
"""


def test_verify_pairs_come_from_a_manifest_as_a_spreadsheet_saves_it(tiny_checkpoint, tmp_path, noise_pairs):
    for name, pixels in zip("ab", noise_pairs[0], strict=True):
        Image.fromarray(pixels).save(tmp_path / f"{name}.png")
    (tmp_path / "pairs.csv").write_text("Before;After\r\na.png;b.png\r\nb.png;a.png\r\n", encoding="utf-8-sig")
    options = ["--repository", tmp_path / "out", "--verify-pairs", tmp_path / "pairs.csv", "--precision", "INT8"]
    done = CliRunner().invoke(app, ["export", *map(str, (tiny_checkpoint, *options))], catch_exceptions=False)
    assert "version 1 (tiny, int8, onnx, cpu)" in done.stdout
    assert json.loads((tmp_path / "out" / "manifest_v1.json").read_bytes())["verification"]["agreement"]["pairs"] == 2


def test_a_folder_named_bundled_is_not_taken_for_the_bundled_model(tiny_checkpoint, tmp_path, monkeypatch):
    monkeypatch.setattr("tabcap_cli.export.BUNDLED_CHECKPOINT", tiny_checkpoint)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bundled").mkdir()
    assert "version 1 (tiny" in CliRunner().invoke(app, ["export"], catch_exceptions=False).stdout


def test_two_first_runs_export_once_and_a_warm_one_imports_no_torch(tiny_checkpoint, tmp_path):
    def start(script):
        command = [sys.executable, "-c", script, tiny_checkpoint, "caption", *example_pairs()["arrival"], "--json"]
        environment = os.environ | {"TABCAP_CACHE": str(tmp_path)}
        return subprocess.Popen(command, env=environment, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    racing = [start(exported_once.IN_A_SCRIPT + FIRST_RUN) for _ in range(2)]
    cold = [process.communicate() for process in racing]
    assert sum("writing bottleneck" in messages for _, messages in cold) == 1
    assert len(list(tmp_path.glob("*/manifest_v*.json"))) == 1
    output, messages = start(FIRST_RUN).communicate()
    assert (output.splitlines()[-1], messages) == ("False", "")
    assert {printed.splitlines()[0] for printed, _ in cold} == {output.splitlines()[0]}


def test_a_damaged_cache_is_exported_again(tiny_checkpoint, tmp_path, monkeypatch):
    monkeypatch.setenv("TABCAP_CACHE", str(tmp_path))
    monkeypatch.setattr(connection, "BUNDLED_CHECKPOINT", tiny_checkpoint)
    shutil.rmtree(connection.bundled_repository() / "decoder_v1")
    with connection.open_captioner(None, None) as captioner:
        assert captioner.caption(*example_pairs()["quiet"]).model.version == 1


@pytest.mark.parametrize(("tolerance", "precision"), [(0.25, "int8"), (1e-6, "fp32")])
def test_the_bundled_model_is_int8_only_if_that_passes(
    tiny_checkpoint, tmp_path, noise_pairs, monkeypatch, tolerance, precision
):
    monkeypatch.setattr(exporter, "BUNDLED_CHECKPOINT", tiny_checkpoint)
    monkeypatch.setitem(parity.TOLERANCES, "int8", tolerance)
    model = export(tiny_checkpoint, tmp_path, verify_pairs=noise_pairs[:1]).model
    assert (model.precision, model.version) == (precision, 1)


def test_a_url_and_a_repository_together_are_refused(tmp_path):
    with pytest.raises(SetupError, match="not both"), connection.open_captioner("127.0.0.1:1", tmp_path):
        pass
