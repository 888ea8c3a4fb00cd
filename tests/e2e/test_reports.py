"""The report commands as a user runs them, on a tiny model: in process, and through the real Triton."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import urllib.request

import pytest

from difference import ground, with_block
from jobs import BLOCK, rows, write_manifest, write_raster, write_stills, write_video
from served import COMMAND, serving, wait_until
from tabcap_clients import Client, read_pairs

# The command as the base install has it: importing any extra fails.
EXTRAS = ["torch", "onnxruntime", "cv2", "tokenizers", "rasterio", "av"]
BASE_INSTALL = [
    sys.executable,
    "-c",
    f"import sys; sys.modules.update(dict.fromkeys({EXTRAS})); import tabcap_cli.__main__",
]


@pytest.fixture(scope="module")
def url(tiny_outliner_repository):
    with serving(tiny_outliner_repository) as server:
        yield server.url


def run(*arguments, program=COMMAND):
    return subprocess.run([*program, *map(str, arguments)], capture_output=True, text=True, timeout=300)


def answers(out):
    return [(row["id"], row["caption"], row["changes"] and row["changes"][0]["box"]) for row in rows(out)]


def test_a_killed_batch_carries_on_and_ends_with_each_pair_once(tmp_path, url):
    manifest, out, journal = write_manifest(tmp_path, 12), tmp_path / "out", tmp_path / "out/results.jsonl"
    manifest.write_text(manifest.read_text() + "slow,empty.png,slow.png\nlost,empty.png,gone.png\n")
    os.mkfifo(slow := tmp_path / "slow.png")  # reading it never ends, so the job is still there to be killed
    arguments = ["batch", manifest, "--out", out, "--url", url]
    with subprocess.Popen([*BASE_INSTALL, *map(str, arguments)]) as job:
        try:
            wait_until(lambda: journal.exists() and journal.read_bytes().count(b"\n") == 12)
        finally:
            job.kill()
    slow.unlink()
    shutil.copy(tmp_path / "block.png", slow)

    finished = run(*arguments, program=BASE_INSTALL)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert "12 kept from an earlier run" in finished.stderr
    assert "failed: lost: pairs.csv, row 15" in finished.stderr
    assert [row["id"] for row in rows(out)] == [*(f"p{index}" for index in range(12)), "slow", "lost"]
    with Client(url) as client:
        captions = [getattr(answer, "caption", None) for answer in client.batch(read_pairs(manifest))]
    assert captions == [row.get("caption") for row in rows(out)]


@pytest.mark.parametrize("command", ["raster", "camera"])
def test_a_server_and_the_same_model_in_process_give_the_same_report(tmp_path, url, tiny_outliner_repository, command):
    before = ground(300, 300)
    after = with_block(before, BLOCK)
    if command == "raster":
        after[:, 250:] = 0
        inputs = [write_raster(tmp_path / "a.tif", before), write_raster(tmp_path / "b.tif", after, nodata=0)]
    else:
        inputs = [write_video(tmp_path / "yard.mp4", [before, after, before]), "--tiles", 2, "--ignore", "0,0,99,20"]
    for name, model in (("served", ["--url", url]), ("local", ["--repository", tiny_outliner_repository])):
        finished = run(command, *inputs, "--out", tmp_path / name, *model, "--concurrency", 1)  # so batches are equal
        assert finished.returncode == 0, finished.stderr
    assert len(answers(tmp_path / "served")) == {"raster": 4, "camera": 2}[command]
    assert answers(tmp_path / "served") == answers(tmp_path / "local")


def test_the_base_install_reads_stills_and_names_the_extra_that_a_video_needs(tmp_path, url):
    stills = write_stills(tmp_path / "stills", [ground(64, 64, seed) for seed in range(2)])
    assert run("camera", stills, "--out", tmp_path / "a", "--url", url, program=BASE_INSTALL).returncode == 0
    (tmp_path / "day.mp4").touch()
    refused = run("camera", tmp_path / "day.mp4", "--out", tmp_path / "b", "--url", url, program=BASE_INSTALL)
    assert (refused.returncode, '"video" extra' in refused.stderr) == (2, True)


def test_the_command_that_the_editor_suggests_applies_the_saved_edit(tmp_path, url):
    write_manifest(tmp_path, 0)
    inspect = [*BASE_INSTALL, "inspect", "empty.png", "block.png", "--url", url]
    with subprocess.Popen(inspect, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as editor:
        try:
            address = editor.stdout.readline().strip()
            request = urllib.request.Request(f"{address}save", b'{"zero": true}', {"Content-Type": "application/json"})
            with urllib.request.urlopen(request) as response:
                _, *arguments = shlex.split(json.load(response)["command"])
        finally:
            editor.terminate()
    assert json.loads(subprocess.check_output([*COMMAND, *arguments, "--json"], cwd=tmp_path))["score"] == 0
