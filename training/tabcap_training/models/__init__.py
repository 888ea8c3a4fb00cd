"""The networks, built from a `ModelSpec`."""

from pkgutil import resolve_name

from tabcap.spec import ModelSpec
from tabcap_training.models.network import Network


def build_model(spec: ModelSpec) -> Network:
    """A model with fresh weights, apart from a frozen backbone, which is loaded."""
    return resolve_name(spec.family.network)(spec)
