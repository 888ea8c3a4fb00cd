"""`tabcap deploy`: change the version that running servers answer with."""

from typing import Annotated

import typer

from tabcap_cli.console import say

Servers = Annotated[
    str, typer.Option("--url", metavar="HOST:PORT", help="The gRPC address; a list or a DNS name means every replica.")
]
LOCAL_SERVER = "localhost:8001"


def deploy(
    version: Annotated[int, typer.Argument(min=1, max=2**31, metavar="VERSION", help="One that export has written.")],
    url: Servers = LOCAL_SERVER,
) -> None:
    """Switch to another version, newer or older, without dropping a request.

    Replicas are switched one at a time, and the first failure stops the rest. Reads TABCAP_ADMIN_KEY.
    """
    from tabcap_clients.client.operations import replicas

    for replica in replicas(url):
        say(f"{replica.name}: loading and probing version {version}")
        replica.deploy(version)
        print(f"{replica.name} is serving version {version}")
