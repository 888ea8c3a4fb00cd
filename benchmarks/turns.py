"""Measurements that take turns. A shared host's speed drifts, and a ratio needs both sides to feel that alike."""

import multiprocessing
from collections.abc import Callable, Generator, Hashable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

from benchmarks.load import Figures

Key = TypeVar("Key", bound=Hashable)
Measurement = Generator[None, None, Figures]
"""Yields whenever it can pause, and returns its figures."""

_measurement: Measurement  # in a worker


def take_turns(starts: Mapping[Key, Callable[[], Measurement]]) -> dict[Key, Figures]:
    """Each runs in a process of its own, so that no other's memory or threads are counted in it."""
    results: dict[Key, Figures] = {}
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        workers = {
            key: stack.enter_context(ProcessPoolExecutor(1, context, _begin, (start,))) for key, start in starts.items()
        }
        while waiting := [key for key in workers if key not in results]:
            for key in waiting:
                if (figures := workers[key].submit(_advance).result()) is not None:
                    results[key] = figures
    return results


def _begin(start: Callable[[], Measurement]) -> None:
    global _measurement
    _measurement = start()


def _advance() -> Figures | None:
    try:
        next(_measurement)
    except StopIteration as end:
        return end.value
    return None
