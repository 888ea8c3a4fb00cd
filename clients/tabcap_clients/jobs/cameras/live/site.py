"""Watching several cameras with one model."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

from tabcap import Captioner, ServiceError, SetupError, TabcapError
from tabcap_clients.jobs.cameras.events import Event
from tabcap_clients.jobs.cameras.live.config import LiveCamera
from tabcap_clients.jobs.cameras.live.metrics import WatchMetrics
from tabcap_clients.jobs.cameras.live.watcher import Watcher

PAUSE = 1.0  # seconds between the attempts to reach a server


def watch(
    cameras: Sequence[LiveCamera],
    captioner: Captioner,
    metrics: WatchMetrics,
    stop: threading.Event,
    on_event: Callable[[Event], None],
    say: Callable[[str], None],
    overwrite: bool = False,
) -> None:
    """Each on its own thread, until `stop` is set. One that fails does not stop the others."""
    for camera in cameras:
        metrics.begin(camera.name)
    has_warned = False
    while not stop.is_set():
        with ExitStack() as opened:
            try:
                watchers = [
                    opened.enter_context(closing(Watcher(camera, captioner, metrics, on_event, say, overwrite)))
                    for camera in cameras
                ]
            except ServiceError as error:
                if not has_warned:
                    say(f"warning: {error.message}; waiting for the server")
                has_warned = True
                stop.wait(PAUSE)
            else:
                _run(watchers, stop, say)
                return


def _run(watchers: Sequence[Watcher], stop: threading.Event, say: Callable[[str], None]) -> None:
    failures: list[TabcapError] = []

    def run(watcher: Watcher) -> None:
        try:
            watcher.run(stop)
        except Exception as error:
            cause = error.message if isinstance(error, TabcapError) else repr(error)
            failures.append(SetupError(f"{watcher.camera.name}: {cause}"))
            if len(failures) < len(watchers):
                say(f"error: {failures[-1].message}; this camera is not watched")

    threads = [threading.Thread(target=run, args=[watcher], name="tabcap-camera") for watcher in watchers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if len(failures) == len(watchers):
        raise failures[-1]
