"""Callers whose uploads stop part-way, as on a link that has failed."""

import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import grpc

INFER = "/inference.GRPCInferenceService/ModelInfer"


def _forward(source: socket.socket, target: socket.socket, budget: float) -> None:
    with suppress(OSError):
        while budget > 0 and (data := source.recv(int(min(budget, 2**20)))):
            target.sendall(data)
            budget -= len(data)


@contextmanager
def stalled_grpc_uploads(url: str, count: int, after_bytes: int) -> Iterator[list[Any]]:
    """Real calls, each through a relay that forwards `after_bytes` and then no more. Yields the calls' futures."""
    server, message, calls = urlsplit(f"//{url}"), bytes(2 * after_bytes), []
    with ExitStack() as stack:
        for _ in range(count):
            with socket.create_server(("127.0.0.1", 0)) as relay:
                channel = grpc.insecure_channel(f"127.0.0.1:{relay.getsockname()[1]}", [("grpc.enable_retries", 0)])
                calls.append(stack.enter_context(channel).unary_unary(INFER).future(message))
                near, far = relay.accept()[0], socket.create_connection((server.hostname, server.port))
            for source, target, budget in ((near, far, after_bytes), (far, near, float("inf"))):
                stack.enter_context(source)
                stack.callback(_shut, source)
                threading.Thread(target=_forward, args=(source, target, budget), daemon=True).start()
        yield calls


@contextmanager
def stalled_http_uploads(url: str, count: int, after_bytes: int) -> Iterator[None]:
    server = urlsplit(url)
    head = f"POST /v2/models/tabcap/infer HTTP/1.1\r\nHost: tabcap\r\nContent-Length: {2 * after_bytes}\r\n\r\n"
    with ExitStack() as stack:
        for _ in range(count):
            connection = stack.enter_context(socket.create_connection((server.hostname, server.port)))
            connection.sendall(head.encode() + bytes(after_bytes))
        yield


def _shut(connection: socket.socket) -> None:
    """Closing alone would not wake the thread that reads it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
