"""A gRPC connection to one server or to several replicas, and the one place where its errors become tabcap's."""

import json
import os
import socket
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import grpc
from tritonclient.grpc import service_pb2_grpc

from tabcap.errors import InputError, ServiceError, SetupError, TabcapError
from tabcap.wire import KEY_HEADER, parse_error

DEFAULT_PORT = 8001

# Calls are stateless, so one that a replica refuses or drops can go straight to the next.
_SERVICE_CONFIG = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "methodConfig": [
        {
            "name": [{"service": "inference.GRPCInferenceService", "method": "ModelInfer"}],
            "retryPolicy": {
                "maxAttempts": 4,
                "initialBackoff": "0.02s",
                "maxBackoff": "0.1s",
                "backoffMultiplier": 2,
                "retryableStatusCodes": ["UNAVAILABLE"],
            },
        }
    ],
    "retryThrottling": {"maxTokens": 50, "tokenRatio": 1},
}
_OPTIONS = {
    "grpc.service_config": json.dumps(_SERVICE_CONFIG),
    "grpc.per_rpc_retry_buffer_size": 32 * 2**20,
    "grpc.max_reconnect_backoff_ms": 2000,  # the default of two minutes would long shun a replica that is back
    # A replica that freezes or loses power closes no connection. Its calls go to another after 20 s.
    "grpc.keepalive_time_ms": 10_000,
    "grpc.keepalive_timeout_ms": 10_000,
    "grpc.http2.ping_timeout_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
    "grpc.use_local_subchannel_pool": 1,  # a new client does not inherit an old one's back-off
}
_ERRORS: dict[grpc.StatusCode, tuple[type[TabcapError], str]] = {
    grpc.StatusCode.INVALID_ARGUMENT: (InputError, "invalid_input"),
    grpc.StatusCode.RESOURCE_EXHAUSTED: (InputError, "image_too_large"),
    grpc.StatusCode.UNAVAILABLE: (ServiceError, "unavailable"),
    grpc.StatusCode.CANCELLED: (ServiceError, "unavailable"),
    grpc.StatusCode.DEADLINE_EXCEEDED: (ServiceError, "deadline"),
    grpc.StatusCode.UNAUTHENTICATED: (SetupError, "bad_key"),
    grpc.StatusCode.PERMISSION_DENIED: (SetupError, "bad_key"),
    grpc.StatusCode.FAILED_PRECONDITION: (SetupError, "setup"),
    grpc.StatusCode.NOT_FOUND: (SetupError, "setup"),
    grpc.StatusCode.UNIMPLEMENTED: (SetupError, "setup"),
}


class Channel:
    def __init__(
        self, url: str, key: str | None, tls_ca: str | os.PathLike[str] | None, only: str | None = None
    ) -> None:
        """`only` picks one of a DNS name's IPv4 addresses."""
        self.url = f"{url} ({only})" if only else url
        tls_ca = tls_ca or os.environ.get("TABCAP_TLS_CA")
        addresses = split_addresses(url)
        options = dict(_OPTIONS)
        if all(host in ("localhost", "127.0.0.1", "::1") for host, _ in addresses):
            options["grpc.enable_http_proxy"] = 0
        authority = join_address(*addresses[0])
        target = f"dns:///{authority}"
        if only or len(addresses) > 1:
            # gRPC's lists hold numbers only. Certificates are then checked against the first name.
            target = "ipv4:" + ",".join(f"{only or _resolve(host)}:{port}" for host, port in addresses)
            options["grpc.default_authority"] = authority
        if tls_ca or "grpcs://" in url.lower():
            credentials = grpc.ssl_channel_credentials(Path(tls_ca).read_bytes() if tls_ca else None)
            self._channel = grpc.secure_channel(target, credentials, list(options.items()))
        else:
            self._channel = grpc.insecure_channel(target, list(options.items()))
        self._stub = service_pb2_grpc.GRPCInferenceServiceStub(self._channel)
        key = (key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise SetupError("the key holds characters other than printable ASCII", "bad_key")
        self._metadata = [(KEY_HEADER, key)] if key else []

    def call(self, method: str, request: Any, timeout: float) -> Any:
        """One of Triton's unary calls, by its name; or, by its path, one that takes and gives bytes."""
        send = self._channel.unary_unary(method) if method.startswith("/") else getattr(self._stub, method)
        try:
            return send(request, timeout=timeout, metadata=self._metadata)
        except grpc.RpcError as error:
            kind, default_code = _ERRORS.get(error.code(), (TabcapError, "internal"))
            code, message = parse_error(error.details() or "")
            if code is None and error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
                message = f"no answer within {timeout:g} s"
            elif code is None and kind is ServiceError:
                message = f"cannot be reached; check the address, TLS, and that `tabcap serve` is running ({message})"
            raise kind(message if kind is InputError else f"{self.url}: {message}", code or default_code) from None

    def close(self) -> None:
        self._channel.close()


def split_addresses(url: str) -> list[tuple[str, int]]:
    """The hosts and ports in `HOST:PORT[,HOST:PORT…]`."""
    addresses = []
    for address in url.replace(",", " ").split() or [""]:
        try:
            parts = urlsplit(address if "://" in address else f"grpc://{address}")
            if not parts.hostname or parts.scheme not in ("grpc", "grpcs"):
                raise ValueError(address)
            addresses.append((parts.hostname, parts.port or DEFAULT_PORT))
        except ValueError:
            raise SetupError(
                f'"{address}" is not a gRPC address: write HOST:PORT, such as localhost:{DEFAULT_PORT}, '
                "or grpcs://HOST:PORT for TLS"
            ) from None
    return addresses


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _resolve(host: str) -> str:
    try:
        return socket.gethostbyname(host)
    except OSError as error:
        raise SetupError(f'"{host}", in a list of replicas, has no IPv4 address: {error.strerror}') from error
