"""The gRPC client, and the change reports built on any captioner."""

from tabcap_clients.client import Client
from tabcap_clients.runner import Failure, caption_pairs
from tabcap_clients.sources.manifest import read_pairs

__all__ = ["Client", "Failure", "caption_pairs", "read_pairs"]
