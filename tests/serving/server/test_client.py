"""The Python client and `tabcap caption`, against the real server."""

import json
import socket
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

from served import assert_same_answer, metric, png, tabcap, wait_until
from tabcap import Edit, InputError, Result, ServiceError, SetupError
from tabcap.bundled import example_pairs
from tabcap.images import read_image, read_pair
from tabcap_clients import Client
from tabcap_clients.client.packing import pack_for
from tabcap_serving import Pipeline


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


@pytest.fixture
def files(tmp_path):
    paths = tmp_path / "before.png", tmp_path / "after [1].png"
    for seed, path in enumerate(paths):
        path.write_bytes(png(seed, (300, 200)))
    return paths


@pytest.mark.parametrize("size", [(300, 200), (20, 30)])
def test_paths_bytes_and_arrays_give_one_answer_in_the_originals_pixels(client, tmp_path, size):
    pair = png(0, size), png(1, size)
    (tmp_path / "after.png").write_bytes(pair[1])
    expected = client.caption(*pair, id="gate")
    assert (expected.id, expected.size) == ("gate", size)
    assert_same_answer(client.caption(*map(read_image, pair), id="gate"), expected)
    assert_same_answer(client.caption(read_image(pair[0]), tmp_path / "after.png", id="gate"), expected)
    packed, edit = [pack_for(client.info(), read_image(image)) for image in pair], Edit(ignore=[(10, 10, 150, 100)])
    assert_same_answer(client.caption(*packed, edit=edit), client.caption(*pair, edit=edit))


def test_a_deep_pair_is_read_as_a_pair_whether_it_travels_as_files_or_as_pixels(client, files):
    counts = [3000 + 900 * index + read_image(path).astype(np.uint16) for index, path in enumerate(files)]
    for path, values in zip(files, counts, strict=True):
        tifffile.imwrite(path, values, photometric="rgb", compression="lzw")
    expected = client.caption(*read_pair(*counts))
    assert expected.attention != client.caption(*map(read_image, counts)).attention
    for pair in (files, counts, (counts[0], files[1])):
        assert_same_answer(client.caption(*pair), expected)


def test_edits_and_info_are_those_of_the_pipeline_in_process(client, two_versions, files):
    pipeline = Pipeline(two_versions)
    assert client.info() == pipeline.info()
    for edit in (Edit(focus=[(0, 0, 100, 100)]), Edit(after=np.eye(6) / 6), Edit(zero=True)):
        assert_same_answer(client.caption(*files, edit=edit), pipeline.caption(*files, edit=edit))


def test_the_other_options_give_what_they_give_in_process(server, client, two_versions):
    before, after = read_pair(*example_pairs()["arrival"])
    pair, pipeline, errors = (before, after[20:, 25:]), Pipeline(two_versions), metric(server, "tabcap_errors_total")
    names = [f"thing {number}" for number in range(20)]  # more than one try's worth
    for options in (
        {"view": "land", "align": False, "followed": [(0, 0, 9, 9)]},
        {"view": "cameras", "embeddings": True, "classes": names},
    ):
        result = client.caption(*pair, **options)
        assert_same_answer(result, pipeline.caption(*pair, **options))
        assert (result.alignment is not None) == options.get("align", True)
        assert {change.embedding is not None for change in result.changes} == {"embeddings" in options}
    assert metric(server, "tabcap_errors_total") == errors
    with pytest.raises(InputError, match="must be cameras or land"):
        client.caption(*pair, view="sea")


def test_an_unreadable_file_is_named_in_the_error(client, files):
    files[1].write_text("not a picture")
    with pytest.raises(InputError, match=r'after image ".*after \[1\].png" cannot be decoded') as caught:
        client.caption(*files)
    assert caught.value.code == "unreadable_image"


def test_a_late_answer_is_a_service_error_and_its_work_stays_counted(server, gate, files):
    def gives_up_on_admitted_work():
        with pytest.raises(ServiceError, match=r"within 0\.5 s") as caught:
            client.caption(*files)
        assert caught.value.code == "deadline"
        return metric(server, "tabcap_pending_pairs")  # on a slow machine, time may run out before it arrives

    with gate.closed(), Client(server.url, timeout=0.5) as client:
        wait_until(gives_up_on_admitted_work)
    wait_until(lambda: metric(server, "tabcap_pending_pairs") == 0)


def test_no_server_is_a_service_error_that_names_the_address(files):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{closed.getsockname()[1]}"
        with Client(url) as client, pytest.raises(ServiceError, match=f"{url}: cannot be reached"):
            client.caption(*files)


@pytest.mark.parametrize("url", ["", "http://localhost:8000", "localhost:port", "localhost:70000"])
def test_a_malformed_address_is_explained(url):
    with pytest.raises(SetupError, match="write HOST:PORT"):
        Client(url)


def test_the_command_prints_the_same_result_through_the_server_and_in_process(server, two_versions, files, tmp_path):
    Edit(ignore=[(0, 0, 50, 200)]).write(tmp_path / "edit.json")
    options = ["--json", "--edit", tmp_path / "edit.json", "--ignore", "250,0,300,200", "--ignore", "0,0,300,33"]
    remote = tabcap("caption", *files, *options, "--url", server.url, "--overlay", tmp_path / "new" / "heat.png")
    local = tabcap("caption", *files, *options, "--repository", two_versions)
    assert_same_answer(Result.model_validate_json(remote.stdout), Result.model_validate_json(local.stdout))
    seen = np.array(json.loads(remote.stdout)["attention"]["after"]) > 0
    assert seen[1:, 1:5].any() and not (seen[0].any() or seen[:, [0, 5]].any())
    assert Image.open(tmp_path / "new" / "heat.png").format == "PNG"


def test_the_overlay_never_replaces_an_input(files):
    original = files[1].read_bytes()
    run = tabcap("caption", *files, "--overlay", files[1])
    assert (run.returncode, files[1].read_bytes()) == (2, original)
    assert "would overwrite" in run.stderr


def test_calling_a_server_needs_only_the_base_install(server, files):
    script = f"""
import sys
sys.modules.update(dict.fromkeys(["torch", "cv2", "onnxruntime", "tokenizers", "tabcap_serving", "psutil", "aiohttp"]))
from tabcap_cli.main import main
sys.argv[1:] = ["caption", *{list(map(str, files))}, "--url", "{server.url}", "--zero-attention", "--json"]
main()
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert json.loads(run.stdout)["score"] == 0, run.stderr
