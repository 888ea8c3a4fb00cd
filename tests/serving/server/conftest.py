import shutil

import pytest
import tritonclient.grpc as triton

import served


@pytest.fixture(scope="session")
def gate(tmp_path_factory):
    return served.Gate(tmp_path_factory.mktemp("gate"))


@pytest.fixture(scope="session")
def two_versions(tmp_path_factory, tiny_outliner_repository, tiny_checkpoint, noise_pairs, gate):
    """Version 1 is an outliner with a 6×6 grid, whose decoder can be held at `gate`. Version 2 is TAB4IDC."""
    from tabcap_export import export

    repository = shutil.copytree(tiny_outliner_repository, tmp_path_factory.mktemp("served") / "repository")
    export(tiny_checkpoint, repository, verify_pairs=noise_pairs)
    gate.install(repository)
    return repository


@pytest.fixture(scope="session")
def shared_server(two_versions):
    with served.serving(two_versions, max_pending=24) as server:
        yield server


@pytest.fixture
def server(shared_server):
    """Ready and idle, on version 1; a test that changes the version changes it back."""
    served.wait_until(
        lambda: served.is_ready(shared_server) and not served.metric(shared_server, "tabcap_pending_pairs")
    )
    return shared_server


@pytest.fixture
def plain(server):
    with triton.InferenceServerClient(server.url) as client:
        yield client
