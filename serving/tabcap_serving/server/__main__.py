"""The process behind `running_server`. It stops when its standard input closes, so it never outlives its parent."""

import logging
import os
import signal
import sys
import threading

from tabcap.errors import TabcapError
from tabcap_serving.server.launcher import serve
from tabcap_serving.server.settings import Settings


def _stop_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


logging.basicConfig(level=logging.INFO, format="%(message)s")
threading.Thread(target=_stop_with_parent, daemon=True).start()
try:
    serve(Settings.model_validate_json(sys.argv[1]))
except TabcapError as error:
    sys.exit(error.message)
