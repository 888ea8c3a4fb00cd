"""What every part of tabcap shares: results, errors, attention edits and the `Captioner` protocol."""

from tabcap.captioner import Captioner, ModelInfo
from tabcap.edits import Edit
from tabcap.errors import InputError, ServiceError, SetupError, TabcapError
from tabcap.results import Change, Result

__all__ = [
    "Captioner",
    "Change",
    "Edit",
    "InputError",
    "ModelInfo",
    "Result",
    "ServiceError",
    "SetupError",
    "TabcapError",
]
