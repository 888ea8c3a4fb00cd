"""What is chosen for each kind of machine. docs/install.md lists the installs that have been run whole."""

import os
import shutil
import subprocess
import sys
import termios
import threading
import tomllib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from scripts.install import extras, triton_obstacle

import needs
from tabcap_training.models import hub

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def requirements(names):
    return [Requirement(line) for lines in (PROJECT["dependencies"], *map(EXTRAS.get, names)) for line in lines]


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        (("linux", "x86_64", ("glibc", "2.35"), (3, 11)), None),
        (("linux", "aarch64", ("glibc", "2.39"), (3, 12)), None),
        (("linux", "x86_64", ("glibc", "2.36"), (3, 13)), "Python 3.12"),
        (("linux", "x86_64", ("glibc", "2.4"), (3, 11)), "has glibc 2.4"),
        (("linux", "x86_64", ("", ""), (3, 11)), "has none"),
        (("darwin", "arm64", ("", ""), (3, 12)), "darwin"),
    ],
)
def test_triton_is_left_out_with_the_reason_where_it_has_no_build(machine, cause):
    assert cause in triton_obstacle(*machine) if cause else triton_obstacle(*machine) is None


def test_the_demo_installs_no_tools_and_a_gpu_has_one_onnx_runtime():
    demo = {each.name for each in requirements(extras(everything=False, gpu=False, triton=False))}
    assert {"onnxruntime", "torch", "tokenizers"} < demo
    assert not demo & {"pytest", "transformers", "embreex", "rasterio", "nvidia-pytriton"}
    everything = requirements(extras(everything=True, gpu=True, triton=True))
    runtimes = [(each.name, each.extras) for each in everything if each.name.startswith("onnxruntime")]
    assert runtimes == [("onnxruntime-gpu", {"cuda", "cudnn"})]


def test_the_tested_versions_lie_within_the_declared_ones():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = {canonicalize_name(name): version for name, _, version in (line.partition("==") for line in lines)}
    pinned = [(each, pins[name]) for each in requirements(EXTRAS) if (name := canonicalize_name(each.name)) in pins]
    assert pinned and [str(each) for each, version in pinned if version not in each.specifier] == []


def test_make_installs_once_and_keeps_the_choice_of_a_gpu(tmp_path):
    for name in ("Makefile", "pyproject.toml", "constraints.txt", "scripts/install.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    (programs := tmp_path / ".venv/bin").mkdir(parents=True)
    for name in ("python", "pip", "tabcap"):
        (programs / name).symlink_to(shutil.which("echo"))

    def installs(*arguments):
        command = [needs.program("make"), "--silent", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env={"PATH": "/usr/bin:/bin"}, capture_output=True, check=True)
        return [line.split()[1:] for line in done.stdout.decode().splitlines() if "install.py" in line]

    assert installs("demo") == [["demo", "cpu"]]
    assert installs("demo") == []
    assert installs("setup", "GPU=1") == [["everything", "gpu"]]
    assert installs("demo") == installs("setup") == []
    assert installs("setup", "GPU=0") == [["everything", "cpu"]]


@pytest.mark.parametrize("named", ["", "@" + "a" * 40])
def test_a_backbone_stays_at_its_commit_when_the_hub_moves_on(monkeypatch, tmp_path, named):
    model = tmp_path / "models--facebook--dinov2-small"
    for commit in ("a" * 40, "b" * 40, hub.REVISIONS["facebook/dinov2-small"]):
        (model / "snapshots" / commit).mkdir(parents=True)
        (model / "snapshots" / commit / hub.WEIGHTS).write_text(commit)
    (model / "refs").mkdir()
    (model / "refs/main").write_text("b" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert hub.fetch(f"facebook/dinov2-small{named}").read_text()[:8] == ("aaaaaaaa" if named else "ed25f3a3")


def test_a_backbone_is_downloaded_once_at_its_commit_with_its_size_and_a_bar(tmp_path):
    name = "google/siglip-base-patch16-224"
    commit, asked = hub.REVISIONS[name], []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_response(200)
            for header in (("Content-Length", 3_000_000), ("ETag", '"1234"'), ("X-Repo-Commit", commit)):
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(bytes(3_000_000))

    # The file is run by itself, since its package would load torch.
    program = f"import runpy; fetch = runpy.run_path({hub.__file__!r})['fetch']; fetch({name!r}); fetch({name!r})"
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        subprocess.run([sys.executable, "-c", program], env=settings, stderr=terminal, check=True)
        server.shutdown()
    with os.fdopen(screen, "rb", buffering=0) as output, os.fdopen(terminal, "wb"):
        shown = output.read(2**16).decode()
    assert shown.count(f"of {name} (3 MB)") == 1 and "100%" in shown
    assert {path for path in asked if name in path} == {f"/{name}/resolve/{commit}/{hub.WEIGHTS}"}
