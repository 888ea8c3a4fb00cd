"""How the launcher tells the stages that nobody waits for a request any more: an empty file named by its id.

Cancelling the call to Triton would be the usual way, but can crash it (triton-inference-server/server, 7368 and 8034),
and would hide when the request has left it.
"""

import os
from pathlib import Path

FOLDER_VARIABLE = "TABCAP_ABANDONED_FOLDER"


def has_launcher() -> bool:
    return FOLDER_VARIABLE in os.environ


def abandoned_requests() -> set[str]:
    """Their ids. Under a bare `tritonserver` there are none."""
    folder = os.environ.get(FOLDER_VARIABLE)
    return {file.name for file in Path(folder).iterdir()} if folder else set()
