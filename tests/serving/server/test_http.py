"""The HTTP port, as tritonclient's HTTP client and curl see it."""

import base64
import json

import numpy as np
import pytest
import tritonclient.http as triton_http

from served import assert_same_output, http, inputs, metric, png, results

PAIRS = [(png(1), png(2)), (png(3), png(4))]
OUTPUTS = ("caption", "attention", "score", "result")


@pytest.fixture
def over_http(server):
    with triton_http.InferenceServerClient(server.http_url.removeprefix("http://")) as client:
        yield client


def test_every_output_is_what_grpc_gives(plain, over_http):
    expected, response = plain.infer("tabcap", inputs(PAIRS)), over_http.infer("tabcap", inputs(PAIRS, triton_http))
    for name in OUTPUTS:
        assert_same_output(response, expected, name)


def test_overrides_and_outputs_may_travel_as_json(over_http):
    maps = np.zeros((1, 2, 37), np.float32)
    maps[0, 1, 5] = 0.25
    override = triton_http.InferInput("attention_override", maps.shape, "FP32")
    tensors = [override.set_data_from_numpy(maps, binary_data=False), *inputs(PAIRS[:1], triton_http)]
    outputs = [triton_http.InferRequestedOutput(name, binary_data=name == "score") for name in OUTPUTS[:3]]
    response = over_http.infer("tabcap", tensors, outputs=outputs, request_id="gate")
    assert response.get_response()["id"] == "gate" and response.get_output("result") is None
    assert response.get_output("attention")["data"] == maps.ravel().tolist()
    assert isinstance(response.get_output("caption")["data"][0], str)
    assert response.as_numpy("score").tolist() == [[0.25]]


def test_a_flag_travels_as_json_or_as_binary_data(over_http):
    flag = triton_http.InferInput("embeddings", [1, 1], "BOOL")
    for value, binary in ((True, False), (False, False), (True, True)):
        flag.set_data_from_numpy(np.array([[value]]), binary_data=binary)
        (result,) = results(over_http.infer("tabcap", [flag, *inputs(PAIRS[:1], triton_http)]))
        assert {"embedding" in change for change in result["changes"]} == {value}


@pytest.mark.parametrize("encode", [base64.b64encode, base64.encodebytes])
@pytest.mark.parametrize("nested", [False, True])
def test_plain_json_carries_images_as_base64(server, plain, encode, nested):
    tensors = []
    for name, files in zip(("before", "after"), zip(*PAIRS, strict=True), strict=True):
        data = [[encode(file).decode()] if nested else encode(file).decode() for file in files]
        tensors.append({"name": name, "datatype": "BYTES", "shape": [2, 1], "data": data, "parameters": None})
    body = {"id": None, "inputs": tensors, "outputs": [{"name": "caption"}]}
    status, answer = http(f"{server.http_url}/v2/models/tabcap/infer", json.dumps(body).encode())
    expected = [result["caption"] for result in results(plain.infer("tabcap", inputs(PAIRS)))]
    assert (status, json.loads(answer)["outputs"][0]["data"]) == (200, expected)


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/", 404),
        ("/v1/models/tabcap", 404),
        ("/v2/models/tabcap/nothing", 404),
        ("/v2/models/other", 404),
        ("/v2/models/tabcap/infer", 405),
        ("/v2/logging", 403),
        ("/v2/systemsharedmemory/status", 403),
    ],
)
def test_a_route_that_is_unknown_is_told_from_one_that_is_refused(server, path, status):
    found, body = http(server.http_url + path)
    assert found == status and json.loads(body)["error"]


def test_the_metadata_lists_only_extensions_that_are_served(plain, over_http):
    described = over_http.get_server_metadata()
    assert described == plain.get_server_metadata(as_json=True) and described["name"] == "triton"
    assert described["extensions"] == ["binary_tensor_data", "model_configuration", "statistics"]
    assert "tabcap" in {model["name"] for model in over_http.get_inference_statistics()["model_stats"]}


def test_a_bad_image_is_refused_with_its_cause_and_counted(server, over_http):
    errors = metric(server, "tabcap_errors_total", cause="unreadable_image")
    with pytest.raises(triton_http.InferenceServerException, match=r"\[400\] \[unreadable_image\] before image"):
        over_http.infer("tabcap", inputs([(b"broken", png(0))], triton_http))
    assert metric(server, "tabcap_errors_total", cause="unreadable_image") == errors + 1


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (png(0), "not an inference request"),
        (b'{"inputs": [{"name": "before", "datatype": "BYTES", "shape": [1, 1], "data": ["a.png"]}]}', "not base64"),
        (b'{"inputs": [{"name": "before", "datatype": "BYTES", "shape": [1, 1], "data": [7]}]}', "must be strings"),
        (b'{"inputs": [{"name": "align", "datatype": "BOOL", "shape": [1, 1], "data": ["false"]}]}', "true or false"),
        (b'{"inputs": []}', 'no "before" image'),
    ],
    ids=["a bare image", "a path", "a number", "a word for a flag", "nothing"],
)
def test_a_body_in_another_form_is_explained(server, body, cause):
    status, answer = http(f"{server.http_url}/v2/models/tabcap/infer", body)
    assert status == 400 and cause in json.loads(answer)["error"]


def test_it_describes_the_models_but_does_not_control_them(over_http):
    assert over_http.is_server_live() and over_http.is_model_ready("tabcap", "1")
    assert over_http.get_model_config("tabcap")["platform"] == "ensemble"
    assert "decoder_v1" in {model["name"] for model in over_http.get_model_repository_index()}
    for call in (over_http.load_model, over_http.unload_model):
        with pytest.raises(triton_http.InferenceServerException, match="403"):
            call("tabcap")
