"""The networks, built from a `ModelSpec`."""

from collections.abc import Callable

from tabcap.spec import ModelSpec
from tabcap_training.models import compact, mccformers, tab4idc
from tabcap_training.models.network import Network

_BUILDERS: dict[str, Callable[[ModelSpec], Network]] = {
    "tab4idc": tab4idc.build,
    "compact": compact.build,
    "mccformers": mccformers.MccNetwork,
}


def build_model(spec: ModelSpec) -> Network:
    """A model with fresh weights, apart from a frozen backbone, which is loaded."""
    return _BUILDERS[spec.architecture.kind](spec)
