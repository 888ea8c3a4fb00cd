"""The graphs of each model family, and the PyTorch answer that they are checked against."""

from tabcap_export.families import tab
from tabcap_export.families.family import Family

FAMILIES: dict[str, Family] = {
    "tab4idc": tab.FAMILY,
    "compact": tab.FAMILY,
}
