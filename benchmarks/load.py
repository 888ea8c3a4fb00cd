"""Timing calls, and watching memory while they run."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import numpy as np
import psutil

Figures = dict[str, Any]


def closed_loop(call: Callable[[], object], concurrency: int, seconds: float, least: int, pairs: int = 1) -> Figures:
    """Each caller calls again once it is answered, for `seconds` and `least` calls. A call handles `pairs` pairs."""
    started, tickets = time.perf_counter(), count()

    def caller(_: int) -> list[float]:
        latencies = []
        while next(tickets) < least or time.perf_counter() - started < seconds:
            sent = time.perf_counter()
            call()
            latencies.append(time.perf_counter() - sent)
        return latencies

    with ThreadPoolExecutor(concurrency) as pool:
        latencies = np.concatenate(list(pool.map(caller, range(concurrency))))
    p50, p99 = np.percentile(latencies, [50, 99]).tolist()
    return {
        "concurrency": concurrency * pairs,
        "calls": len(latencies),
        "p50_ms": round(1000 * p50, 1),
        "p99_ms": round(1000 * p99, 1),
        "pairs_per_second": round(len(latencies) * pairs / (time.perf_counter() - started), 3),
    }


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

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield figures
    finally:
        done.set()
        watcher.join()


def matrix_gflops(size: int = 2048) -> float:
    """NumPy's float32 matrix product at its best: this machine's yardstick."""
    matrix = np.ones((size, size), np.float32)
    times = []
    for _ in range(8):
        started = time.perf_counter()
        matrix @ matrix
        times.append(time.perf_counter() - started)
    return round(2 * size**3 / min(times) / 1e9, 1)
