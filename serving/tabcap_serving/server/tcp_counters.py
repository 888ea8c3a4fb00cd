"""How many bytes a gRPC caller's connection has delivered. gRPC shows nothing of a message until it is whole."""

import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

_BYTES_RECEIVED = slice(128, 136)  # tcpi_bytes_received, in Linux's struct tcp_info


class TcpCounters:
    def __init__(self) -> None:
        self._descriptors: dict[str, int] = {}

    def bytes_received(self, peer: str) -> int:
        """`peer` is as gRPC writes it, such as `ipv4:10.0.0.7:41522`. A connection that has closed gives 0."""
        address = unquote(peer).partition(":")[2].replace("[", "").replace("]", "")
        if (count := self._read(address)) is None:
            self._descriptors = dict(_connections())
            count = self._read(address)
        return count or 0

    def _read(self, address: str) -> int | None:
        if (descriptor := self._descriptors.get(address)) is not None:
            with suppress(OSError), _borrowed(descriptor) as connection:
                if _address(connection) == address:  # the number may since have gone to another connection
                    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.stop)
                    return int.from_bytes(info[_BYTES_RECEIVED], sys.byteorder)
        return None


def _connections() -> Iterator[tuple[str, int]]:
    for entry in Path("/proc/self/fd").iterdir():
        with suppress(OSError), _borrowed(int(entry.name)) as connection:
            if address := _address(connection):
                yield address, int(entry.name)


def _address(connection: socket.socket) -> str | None:
    if connection.family not in (socket.AF_INET, socket.AF_INET6):
        return None
    host, port = connection.getpeername()[:2]
    return f"{host.removeprefix('::ffff:')}:{port}"


@contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    connection = socket.socket(fileno=descriptor)
    try:
        yield connection
    finally:
        connection.detach()
