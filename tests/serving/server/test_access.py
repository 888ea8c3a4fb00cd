"""TLS and the two keys."""

import subprocess
from functools import partial
from pathlib import Path

import pytest
import tritonclient.grpc as triton
import tritonclient.http as triton_http

import needs
import served
from served import http, inputs, png
from tabcap import ServiceError, SetupError
from tabcap_clients import Client
from tabcap_serving.server.settings import Access, Settings

API_KEY, ADMIN_KEY = "for-the-callers", "for-the-operators"
PAIR = (png(1), png(2))


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "cert.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    command = [needs.program("openssl"), *request.split(), "-out", path, "-keyout", path.with_name("key.pem")]
    subprocess.run(command, check=True, capture_output=True)
    return path


@pytest.fixture(scope="module")
def guarded(tiny_repository, certificate):
    keys = {"TABCAP_API_KEY": API_KEY, "TABCAP_ADMIN_KEY": ADMIN_KEY}
    with served.serving(
        tiny_repository, keys, tls_cert=certificate, tls_key=certificate.with_name("key.pem")
    ) as server:
        yield server


def test_the_key_and_certificate_work_by_argument_by_environment_and_in_plain_grpc(guarded, certificate, monkeypatch):
    with Client(guarded.url, api_key=API_KEY, tls_ca=certificate) as client:
        caption = client.caption(*PAIR).caption
    with triton.InferenceServerClient(guarded.url, ssl=True, root_certificates=str(certificate)) as plain:
        assert (
            served.results(plain.infer("tabcap", inputs([PAIR]), headers={"tabcap-key": API_KEY}))[0]["caption"]
            == caption
        )
    monkeypatch.setenv("TABCAP_API_KEY", API_KEY)
    monkeypatch.setenv("TABCAP_TLS_CA", str(certificate))
    with Client(f"{guarded.url},{guarded.url}") as client:
        assert client.caption(*PAIR).caption == caption


@pytest.mark.parametrize(("key", "cause"), [(None, "missing"), ("guess", "wrong")])
def test_without_the_key_nothing_is_captioned_or_described(guarded, certificate, key, cause):
    with Client(guarded.url, api_key=key, tls_ca=certificate) as client:
        for call in (client.info, lambda: client.caption(*PAIR)):
            with pytest.raises(SetupError, match=f"the key is {cause}"):
                call()


def test_a_stream_needs_the_key_too(guarded, certificate):
    errors = []
    with triton.InferenceServerClient(guarded.url, ssl=True, root_certificates=str(certificate)) as plain:
        plain.start_stream(lambda result, error: errors.append(error))
        assert served.wait_until(lambda: errors)[0].status() == "StatusCode.UNAUTHENTICATED"


def test_a_client_without_tls_is_not_served(guarded):
    with Client(guarded.url, api_key=API_KEY) as client, pytest.raises(ServiceError, match="TLS"):
        client.caption(*PAIR)


def test_without_tls_http_takes_the_same_key_as_grpc(tiny_repository):
    with (
        served.serving(tiny_repository, {"TABCAP_API_KEY": API_KEY}) as server,
        triton_http.InferenceServerClient(server.http_url.removeprefix("http://")) as plain,
    ):
        assert plain.is_server_ready()
        for call in (partial(plain.infer, "tabcap", inputs([PAIR], triton_http)), plain.get_server_metadata):
            for headers in (None, {"tabcap-key": "guess"}):
                with pytest.raises(triton.InferenceServerException, match=r"401.*bad_key"):
                    call(headers=headers)
            assert call(headers={"tabcap-key": API_KEY})


def test_with_tls_http_answers_probes_and_nothing_else(guarded):
    assert served.is_ready(guarded)
    assert http(f"{guarded.http_url}/v2/models/tabcap/config")[0] == 403
    assert http(f"{guarded.http_url}/v2/models/tabcap/infer", b"{}")[0] == 403
    assert http(f"{guarded.http_url}/elsewhere")[0] == 404


def test_deploying_takes_the_admin_key(guarded, certificate):
    command = ("deploy", 1, "--url", guarded.url)
    refused = served.tabcap(*command, TABCAP_TLS_CA=str(certificate), TABCAP_API_KEY=API_KEY)
    assert refused.returncode == 2 and "TABCAP_ADMIN_KEY" in refused.stderr
    assert served.tabcap(*command, TABCAP_TLS_CA=str(certificate), TABCAP_ADMIN_KEY=ADMIN_KEY).returncode == 0


def test_keys_are_in_no_argument_log_or_metric_and_do_not_reach_triton(guarded):
    visible = [guarded.log.read_text(), http(guarded.metrics_url)[1], *map(str, guarded.process.args)]
    for child in served.descendants(guarded.process):
        visible += [*child.cmdline(), *child.environ().values()]
    assert not [text for text in visible if API_KEY in text or ADMIN_KEY in text]


@pytest.mark.parametrize(("host", "api_key"), [("127.0.0.1", API_KEY), ("0.0.0.0", "")])
def test_deploying_is_off_without_an_admin_key_unless_the_server_is_local_and_open(monkeypatch, host, api_key):
    monkeypatch.setenv("TABCAP_API_KEY", api_key)
    access = Access.from_environment(Settings(repository=Path(), host=host, allow_no_key=True))
    with pytest.raises(SetupError, match="deploying is off"):
        access.check_control(api_key)
