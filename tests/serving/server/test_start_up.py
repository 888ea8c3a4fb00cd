"""Each thing that stops a server from starting gets one line that says what to do."""

import shutil
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

import served
from tabcap import SetupError
from tabcap_serving import triton
from tabcap_serving.triton import process


def refusal(repository, *options, **environment):
    served.need_triton()
    run = served.tabcap("serve", "--repository", repository, *served.ANY_PORTS, *options, **environment)
    assert (run.returncode, run.stdout) == (2, "")
    (line,) = run.stderr.splitlines()
    return line


@pytest.fixture
def copy(tiny_repository, tmp_path):
    return shutil.copytree(tiny_repository, tmp_path / "repository")


def test_a_port_in_use(tiny_repository):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} of 127.0.0.1: Address already in use" in refusal(tiny_repository, "--grpc-port", port)


def test_a_repository_from_a_later_release(copy):
    (copy / "manifest_v1.json").write_text('{"format_version": 99}')
    assert "upgrade tabcap" in refusal(copy)


def test_a_damaged_configuration(copy):
    (copy / "decoder_v1" / "config.pbtxt").write_text("name: {")
    message = refusal(copy)
    assert "is damaged" in message and "decoder_v1" in message


def test_listening_beyond_loopback_without_a_key(tmp_path):
    # No repository, so that nothing would listen even if the guard were gone.
    assert "--allow-no-key" in refusal(tmp_path / "none", "--host", "0.0.0.0", TABCAP_API_KEY="")


def test_a_certificate_that_is_not_one(tiny_repository, tmp_path):
    (tmp_path / "file").write_text("hello")
    assert "not a PEM certificate" in refusal(
        tiny_repository, "--tls-cert", tmp_path / "file", "--tls-key", tmp_path / "file"
    )


def test_triton_gets_pythons_library_and_nothing_else_ahead_of_the_machines_own_path(monkeypatch, tmp_path):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/usr/local/cuda/compat/lib")
    first, *rest = process._environment(tmp_path)["LD_LIBRARY_PATH"].split(":")
    assert rest == ["/usr/local/cuda/compat/lib"]
    assert [file.name.partition(".")[0] for file in Path(first).iterdir()] == ["libpython3"]


def test_too_little_shared_memory(monkeypatch):
    served.need_triton()
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=64 * 2**20))
    with pytest.raises(SetupError, match=r"64 MiB free.*--shm-size"):
        triton.check_machine()


def test_numpy_2(monkeypatch):
    served.need_triton()
    monkeypatch.setattr("numpy.__version__", "2.1.0")
    with pytest.raises(SetupError, match=r"numpy 2\.1\.0.*numpy<2"):
        triton.check_machine()
