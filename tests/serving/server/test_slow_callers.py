"""Callers who stall, give up or do not read. benchmarks/recovery.py has the timings."""

import socket
import threading
from contextlib import ExitStack
from urllib.parse import urlsplit

import grpc
import psutil
import pytest
import tritonclient.http as triton_http
from benchmarks.stalling import stalled_grpc_uploads, stalled_http_uploads
from tritonclient.grpc import service_pb2, service_pb2_grpc

from served import inputs, metric, png, results, wait_until
from tabcap.wire import bytes_tensor

PAIR = (png(1, (8, 8)), png(2, (8, 8)))


def request(model="tabcap"):
    tensors = [{"name": name, "datatype": "BYTES", "shape": [1, 1]} for name in ("before", "after")]
    return service_pb2.ModelInferRequest(model_name=model, inputs=tensors, raw_input_contents=map(bytes_tensor, PAIR))


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.url) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def test_others_are_answered_while_64_uploads_stall(server, plain):
    with (
        ExitStack() as stack,
        triton_http.InferenceServerClient(server.http_url.removeprefix("http://")) as over_http,
    ):
        for wave in range(1, 5):  # more at one instant would be refused, as any 25 requests are by this server
            stack.enter_context(stalled_grpc_uploads(server.url, 8, after_bytes=100_000))
            stack.enter_context(stalled_http_uploads(server.http_url, 8, after_bytes=100_000))
            wait_until(lambda: metric(server, "tabcap_stalled_uploads") == 16 * wave)  # noqa: B023
        assert results(plain.infer("tabcap", inputs([PAIR]))) and over_http.infer("tabcap", inputs([PAIR], triton_http))
        assert metric(server, "tabcap_stalled_uploads") == 64
    wait_until(lambda: metric(server, "tabcap_stalled_uploads") == 0)


def test_stalled_uploads_give_up_their_memory_once_they_hold_too_much(server, plain):
    launcher, size = psutil.Process(server.process.pid), 50 * 2**20
    resident = launcher.memory_info().rss
    with ExitStack() as stack:
        calls = []
        for _ in range(3):
            calls.extend(stack.enter_context(stalled_grpc_uploads(server.url, 5, after_bytes=size)))
            wait_until(lambda: sum(not call.done() for call in calls) == metric(server, "tabcap_stalled_uploads") <= 5)
        assert {call.code() for call in calls if call.done()} == {grpc.StatusCode.UNAVAILABLE}
        assert results(plain.infer("tabcap", inputs([PAIR])))
        assert launcher.memory_info().rss - resident < 13 * size  # 15 were sent, and at most 10 held at once


def test_stages_pass_over_requests_whose_callers_have_left(server, plain, stub, gate):
    def decoded():
        return metric(server, "tabcap_stage_batch_rows_sum", stage="decoder")

    rows, abandoned = decoded(), metric(server, "tabcap_errors_total", cause="abandoned")
    body, length = triton_http.InferenceServerClient.generate_request_body(inputs([PAIR], triton_http))
    head = (
        "POST /v2/models/tabcap/infer HTTP/1.1\r\nHost: tabcap\r\n"
        f"Content-Length: {len(body)}\r\nInference-Header-Content-Length: {length}\r\n\r\n"
    )
    with gate.closed():
        first = stub.ModelInfer.future(request())
        gate.wait_until_reached()
        leaving, staying = [stub.ModelInfer.future(request()) for _ in range(10)], stub.ModelInfer.future(request())
        with socket.create_connection(("127.0.0.1", urlsplit(server.http_url).port)) as over_http:
            over_http.sendall(head.encode() + body)
            wait_until(lambda: metric(server, "tabcap_pending_pairs") == 13)
        for call in leaving:
            call.cancel()
        wait_until(lambda: metric(server, "tabcap_errors_total", cause="abandoned") == abandoned + 11)
    assert first.result().outputs and staying.result().outputs
    wait_until(lambda: not metric(server, "tabcap_pending_pairs"))
    assert decoded() == rows + 2


def test_a_stream_with_thousands_of_unread_replies_can_be_cancelled(server, plain, stub, gate):
    logged, refused = len(server.log.read_text()), metric(server, "tabcap_errors_total", cause="not_found")
    done = threading.Event()

    def requests():
        yield request()  # held at the gate, so that every later reply waits behind it
        yield from [request("another")] * 2000
        done.wait()

    with gate.closed():
        stream = stub.ModelStreamInfer(requests())
        try:
            wait_until(lambda: metric(server, "tabcap_errors_total", cause="not_found") == refused + 2000)
            stream.cancel()
        finally:
            done.set()
    assert results(plain.infer("tabcap", inputs([PAIR])))
    assert server.log.read_text()[logged:] == ""
