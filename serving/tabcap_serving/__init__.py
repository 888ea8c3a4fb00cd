"""The stages of the service, run in process or inside Triton."""

from tabcap_serving.options import Options
from tabcap_serving.pipeline import Pipeline

__all__ = ["Options", "Pipeline"]
