"""The gRPC client, and the change reports built on any captioner."""

from tabcap_clients.client.captioner import Client
from tabcap_clients.jobs.pairs.manifest import read_pairs
from tabcap_clients.jobs.runner import Failure, caption_pairs

__all__ = ["Client", "Failure", "caption_pairs", "read_pairs"]
