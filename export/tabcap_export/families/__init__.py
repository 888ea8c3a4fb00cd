"""The graphs of each model family."""

from pkgutil import resolve_name

from tabcap_export.graphs import Graph
from tabcap_training.models.network import Network


def family_graphs(model: Network) -> dict[str, Graph]:
    return resolve_name(model.spec.family.graphs)(model)


def family_files(model: Network) -> dict[str, bytes]:
    files = model.spec.family.files
    return resolve_name(files)(model) if files else {}
