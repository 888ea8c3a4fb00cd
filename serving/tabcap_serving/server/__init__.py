"""The server: NVIDIA's Triton running the ensemble, and the launcher that guards, watches and measures it."""

from tabcap_serving.server.background import RunningServer, running_server

__all__ = ["RunningServer", "running_server"]
