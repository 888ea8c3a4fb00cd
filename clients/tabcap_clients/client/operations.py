"""What an operator asks of each replica: its state, and a change of version."""

import os
import socket
from collections.abc import Iterator
from contextlib import closing, suppress

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample
from tritonclient.grpc import service_pb2

from tabcap.wire import ADMIN_KEY_VARIABLE, API_KEY_VARIABLE, ENSEMBLE, METRICS_METHOD
from tabcap_clients.client.channel import Channel, join_address, split_addresses

DEPLOY_SECONDS = 900
_STATUS_SECONDS = 15


class Replica:
    """One server. Its key comes from $TABCAP_ADMIN_KEY, or else from $TABCAP_API_KEY."""

    def __init__(self, url: str, address: str | None = None) -> None:
        key = os.environ.get(ADMIN_KEY_VARIABLE) or os.environ.get(API_KEY_VARIABLE)
        self._channel = Channel(url, key, None, address)
        self.name = self._channel.url

    def deploy(self, version: int) -> None:
        """Returns once the version answers every new request, or raises with the old one still serving."""
        request = service_pb2.RepositoryModelLoadRequest(model_name=ENSEMBLE)
        request.parameters["version"].int64_param = version
        self._channel.call("RepositoryModelLoad", request, DEPLOY_SECONDS)

    def samples(self) -> list[Sample]:
        """tabcap's own metrics, as of now."""
        text = self._channel.call(METRICS_METHOD, b"", _STATUS_SECONDS).decode()
        return [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def close(self) -> None:
        self._channel.close()


def replicas(url: str) -> Iterator[Replica]:
    """Each server in a list of addresses, or behind a DNS name. One is closed when the next is taken."""
    scheme = "grpcs://" if "grpcs://" in url.lower() else ""
    for host, port in split_addresses(url):
        numbers: list[str] = []
        with suppress(OSError):  # an IPv6 address, or a name whose failure the call will report
            numbers = sorted(set(socket.gethostbyname_ex(host)[2]))
        for number in numbers if len(numbers) > 1 else [None]:
            with closing(Replica(scheme + join_address(host, port), number)) as replica:
                yield replica
