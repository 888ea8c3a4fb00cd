"""Slow work that one request needs, done on a thread of its own, so that other requests never queue behind it.

A stage that lacks something raises `NotReadyError` with the tasks that would make it. Whoever sent the request has
them done, and sends it again. A step of its own in the ensemble would not serve, since every request passes every step.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from tabcap.errors import ServiceError

PREPARING = "preparing"
TASKS_AHEAD = 8  # of one request: callers then take turns, and one that has left soon costs nothing more
MOST_QUEUED = 128

_Answer = TypeVar("_Answer")
_worker = ThreadPoolExecutor(1, thread_name_prefix="preparing")
_queued: set[str] = set()
_failures: dict[str, Exception] = {}


class NotReadyError(ServiceError):
    def __init__(self, message: str, tasks: Mapping[str, Callable[[], object]]) -> None:
        super().__init__(message, PREPARING)
        self._tasks = tasks

    def finish_tasks(self) -> None:
        for task in self._tasks.values():
            _worker.submit(task).result()

    def start_tasks(self) -> None:
        """Queue the first few, and return at once. If one of them failed since the last call, raise its error."""
        for key, task in islice(self._tasks.items(), TASKS_AHEAD):
            if failure := _failures.pop(key, None):
                raise failure
            if key not in _queued and len(_queued) < MOST_QUEUED:
                _queued.add(key)
                _worker.submit(_do, key, task)


def _do(key: str, task: Callable[[], object]) -> None:
    try:
        task()
    except Exception as error:
        _failures[key] = error
    finally:
        _queued.remove(key)


def when_ready(attempt: Callable[[], _Answer]) -> _Answer:
    while True:
        try:
            return attempt()
        except NotReadyError as error:
            error.finish_tasks()
