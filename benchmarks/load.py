"""Timing calls, and watching memory while they run."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
import psutil

Figures = dict[str, Any]

ROUNDS = 3


@dataclass
class Timings:
    """The calls at one concurrency, gathered over several rounds. A call handles `pairs` pairs."""

    concurrency: int
    pairs: int = 1
    latencies: list[float] = field(default_factory=list)
    seconds: float = 0

    def add_round(self, call: Callable[[], object], seconds: float, least: int) -> None:
        """Each caller calls again once it is answered, for `seconds` and `least` calls."""
        started, tickets = time.perf_counter(), count()

        def caller(_: int) -> None:
            while next(tickets) < least or time.perf_counter() - started < seconds:
                self.latencies.append(timed(call))

        with ThreadPoolExecutor(self.concurrency) as pool:
            list(pool.map(caller, range(self.concurrency)))
        self.seconds += time.perf_counter() - started

    def figures(self) -> Figures:
        p50, p99 = np.percentile(self.latencies, [50, 99]).tolist()
        return {
            "concurrency": self.concurrency * self.pairs,
            "calls": len(self.latencies),
            "p50_ms": round(1000 * p50, 1),
            "p99_ms": round(1000 * p99, 1),
            "pairs_per_second": round(len(self.latencies) * self.pairs / self.seconds, 3),
        }


def timed(call: Callable[..., object], *arguments: object, **options: object) -> float:
    started = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - started


def rounds(concurrency: int) -> int:
    """Single calls are short, so their turns can be finer."""
    return 3 * ROUNDS if concurrency == 1 else ROUNDS


@contextmanager
def peak_memory(pid: int | None = None) -> Iterator[Figures]:
    """The most that a process and its descendants held together. A library that they share counts in each."""
    root, done, figures = psutil.Process(pid), threading.Event(), {"peak_memory_mb": 0}

    def watch() -> None:
        processes = [root, *root.children(recursive=True)]
        while True:
            with suppress(psutil.NoSuchProcess):
                held = sum(process.memory_info().rss for process in processes) // 10**6
                figures["peak_memory_mb"] = max(figures["peak_memory_mb"], held)
            if done.wait(0.1):
                return

    watcher = threading.Thread(target=watch, daemon=True)  # or an abandoned measurement could not exit
    watcher.start()
    try:
        yield figures
    finally:
        done.set()
        watcher.join()


def matrix_gflops(size: int = 2048) -> float:
    """NumPy's float32 matrix product at its best: this machine's yardstick."""
    matrix = np.ones((size, size), np.float32)
    return round(2 * size**3 / min(timed(np.matmul, matrix, matrix) for _ in range(8)) / 1e9, 1)
