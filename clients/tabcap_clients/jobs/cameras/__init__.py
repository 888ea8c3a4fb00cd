"""A fixed camera's footage. A video needs PyAV; a folder of stills does not."""

from tabcap_clients.jobs.cameras.source import CameraSource

__all__ = ["CameraSource"]
