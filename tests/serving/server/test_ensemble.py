"""The ensemble, as a plain tritonclient script sees it."""

import itertools
import queue
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.json_format import MessageToDict
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from served import assert_same_output, inputs, metric, png, results, wait_until
from tabcap.wire import pack_pixels
from tabcap_serving import Pipeline

N = 37
PAIR = (png(1), png(2))
OUTPUTS = ("caption", "attention", "score", "result")


def refusal(client, tensors, model="tabcap"):
    with pytest.raises(triton.InferenceServerException) as caught:
        client.infer(model, tensors)
    return caught.value.status().removeprefix("StatusCode."), caught.value.message()


def test_it_is_a_triton_ensemble_of_separate_stages(plain):
    config = plain.get_model_config("tabcap").config
    assert (plain.get_server_metadata().name, config.platform) == ("triton", "ensemble")
    steps = ["preprocess", "encoder", "bottleneck", "regions", "bottleneck", "naming", "decoder", "result"]
    assert [step.model_name for step in config.ensemble_scheduling.step] == [f"{name}_v1" for name in steps]
    assert {tensor.name: list(tensor.dims) for tensor in config.input}["attention_override"] == [2, N]


def test_each_row_of_a_batch_gets_what_the_pipeline_gives_in_process(plain, two_versions):
    pairs = [(png(seed), png(seed + 10, (40, 90))) for seed in range(5)]
    response, pipeline = plain.infer("tabcap", inputs(pairs)), Pipeline(two_versions)
    for row, (pair, result) in enumerate(zip(pairs, results(response), strict=True)):
        expected = pipeline.caption(*pair)
        assert response.as_numpy("caption")[row, 0].decode() == result["caption"] == expected.caption
        assert [tuple(change["box"]) for change in result["changes"]] == [change.box for change in expected.changes]
        assert response.as_numpy("score")[row, 0] == pytest.approx(expected.score, abs=1e-4)
        np.testing.assert_allclose(
            response.as_numpy("attention")[row, 1, 1:], np.ravel(expected.attention.after), atol=1e-4
        )


def test_any_subset_of_the_outputs_can_be_asked_for(plain):
    whole = plain.infer("tabcap", inputs([PAIR]))
    for names in itertools.chain.from_iterable(itertools.combinations(OUTPUTS, count) for count in (1, 2, 3)):
        part = plain.infer("tabcap", inputs([PAIR]), outputs=[triton.InferRequestedOutput(name) for name in names])
        assert {output.name for output in part.get_response().outputs} == set(names)
        for name in names:
            assert_same_output(part, whole, name)


def test_zeroed_attention_gives_one_caption_for_any_images(plain):
    pairs = [(png(seed), png(seed + 20)) for seed in range(6)]
    zeroed = results(plain.infer("tabcap", inputs(pairs, attention_override=np.zeros((6, 2, N)))))
    assert len({result["caption"] for result in zeroed}) == 1
    assert not any(result["changed"] for result in zeroed)
    assert len({result["score"] for result in results(plain.infer("tabcap", inputs(pairs)))}) > 1


def huge_png():
    header = b"IHDR" + struct.pack(">2I5B", 20_000, 20_000, 8, 2, 0, 0, 0)
    return png(0)[:12] + header + struct.pack(">I", zlib.crc32(header)) + png(0)[33:]


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        (inputs([(b"not an image", PAIR[1])]), "[unreadable_image] before image"),
        (inputs([(PAIR[0], PAIR[1][:200])]), "[unreadable_image] after image"),
        (inputs([PAIR, (b"", PAIR[1]), PAIR]), "row 1: before image cannot be decoded: it is empty"),
        (inputs([(PAIR[0], b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 8 8\n")]), "is not one of JPEG"),
        (inputs([(huge_png(), PAIR[1])]), "[image_too_large]"),
        (inputs([(pack_pixels(np.zeros((4, 4, 3), np.uint8), (4, 4))[:-1], PAIR[1])]), "holds 47 bytes"),
        (inputs([PAIR], attention_override=np.full((1, 2, N), -0.01)), "negative"),
        (inputs([PAIR], attention_override=np.full((1, 2, N), np.nan)), "not finite"),
        (inputs([PAIR], attention_override=np.full((1, 2, N), 0.5)), "sums to 18.5"),
        (inputs([PAIR], attention_override=np.zeros((1, 2, 5))), "[invalid_override] unexpected shape"),
        (inputs([PAIR], attention_override=np.zeros((1, 2, N)))[2:], 'no "before" image'),
        (inputs([PAIR] * 65), "65 pairs; the limit is 64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause_and_counted_once(server, plain, tensors, cause):
    errors = metric(server, "tabcap_errors_total")
    status, message = refusal(plain, tensors)
    assert status == "INVALID_ARGUMENT"
    assert cause in message
    assert metric(server, "tabcap_errors_total") == errors + 1


def test_a_path_in_a_request_is_not_opened(plain, tmp_path):
    (tmp_path / "image.png").write_bytes(PAIR[0])
    assert "cannot be decoded" in refusal(plain, inputs([(str(tmp_path / "image.png"), PAIR[1])]))[1]


def test_calls_that_name_files_on_the_server_do_not_exist(plain, tmp_path):
    for call in (
        lambda: plain.register_system_shared_memory("region", "/tabcap-test-region", 8),
        lambda: plain.update_trace_settings(settings={"trace_file": str(tmp_path / "trace")}),
        lambda: plain.unload_model("tabcap"),
    ):
        with pytest.raises(triton.InferenceServerException, match="UNIMPLEMENTED"):
            call()
    with pytest.raises(triton.InferenceServerException, match="one parameter"):
        plain.load_model("tabcap", config="{}")
    assert refusal(plain, inputs([PAIR]), "preprocess_v1")[0] == "NOT_FOUND"


def test_classification_is_refused_since_it_would_crash_triton(plain):
    with pytest.raises(triton.InferenceServerException, match=r"INVALID_ARGUMENT.*classification"):
        plain.infer("tabcap", inputs([PAIR]), outputs=[triton.InferRequestedOutput("caption", class_count=1)])


def test_waiting_requests_run_together_and_a_bad_one_fails_alone(server, plain, gate):
    def counts():
        return np.array(
            [metric(server, f"tabcap_stage_batch_rows_{part}", stage="decoder") for part in ("sum", "count")]
        )

    requests = [inputs([(png(seed), png(seed + 1))]) for seed in range(9)]
    requests += [inputs([PAIR], patch_mask=np.ones((1, 2, N))), inputs([(b"broken", PAIR[1])])]
    before = counts()
    with ThreadPoolExecutor(12) as pool, gate.closed():
        answers = [pool.submit(plain.infer, "tabcap", inputs([PAIR]))]
        gate.wait_until_reached()
        answers += [pool.submit(plain.infer, "tabcap", request) for request in requests]
        wait_until(lambda: metric(server, "nv_inference_pending_request_count", model="decoder_v1") == 10)
    assert [answer.exception() is None for answer in answers] == [True] * 11 + [False]
    rows, batches = counts() - before
    assert batches < rows == 11


def test_a_stream_answers_every_request_in_order(plain):
    answers = queue.Queue()
    plain.start_stream(lambda result, error: answers.put(error or result))
    for index, before in enumerate([PAIR[0], b"broken", PAIR[1]]):
        plain.async_stream_infer("tabcap", inputs([(before, PAIR[1])]), request_id=str(index))
    first, second, third = (answers.get(timeout=120) for _ in range(3))
    plain.stop_stream()
    assert [first.get_response().id, third.get_response().id] == ["0", "2"]
    assert first.get_response().parameters["triton_final_response"].bool_param
    assert "unreadable_image" in second.message()


def test_reflection_describes_enough_to_make_a_call(server):
    with grpc.insecure_channel(server.url) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        assert {"inference.GRPCInferenceService", "grpc.health.v1.Health"} < set(database.get_services())
        check = DescriptorPool(database).FindServiceByName("grpc.health.v1.Health").methods_by_name["Check"]
        reply = channel.unary_unary("/grpc.health.v1.Health/Check")(b"")
        assert MessageToDict(GetMessageClass(check.output_type).FromString(reply)) == {"status": "SERVING"}
        assert DescriptorPool(database).FindMessageTypeByName("inference.ModelInferRequest").fields_by_name["inputs"]
