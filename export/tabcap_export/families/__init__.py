"""The graphs of each model family, and the PyTorch answer that they are checked against."""

from tabcap_export.families import mccformers, tab
from tabcap_export.families.family import Family

FAMILIES: dict[str, Family] = {
    "tab4idc": tab.FAMILY,
    "compact": tab.FAMILY,
    "mccformers": mccformers.FAMILY,
}
