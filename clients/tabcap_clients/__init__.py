"""The gRPC client, and the change reports built on any captioner."""

from tabcap_clients.client import Client

__all__ = ["Client"]
