"""Telling a dead or hung stage from a slow one. Triton itself notices neither, and goes on reporting ready."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

TICK_SECONDS = 0.25
# Limits count ticks, not seconds: time during which the launcher could not run proves nothing about a stage.
STOPPED_TICKS = 8
BLOCKED_TICKS = 20
_PROGRESS_CPU_SECONDS = 0.05  # more than an idle stub's health thread spends in BLOCKED_TICKS


@dataclass(frozen=True)
class Fault:
    cause: str
    message: str


class Watchdog:
    """A process is hung if it is stopped, or holds a batch while neither using the CPU nor waiting for it."""

    def __init__(self, processes: dict[str, psutil.Process | None], is_busy: Callable[[int], bool]) -> None:
        """`is_busy` says whether the process with that id is inside a batch."""
        self._is_busy = is_busy
        self._processes = processes
        self._stopped: Counter[int] = Counter()
        self._blocked: Counter[int] = Counter()
        self._cpu: dict[int, float] = {}

    def tick(self) -> Fault | None:
        for name, process in self._processes.items():
            try:
                if process is None or not process.is_running() or (status := process.status()) == psutil.STATUS_ZOMBIE:
                    return Fault("died", f"{name} has died")
                blocked = self._is_busy(process.pid) and not self._advances(process)
            except psutil.NoSuchProcess:
                return Fault("died", f"{name} has died")
            pid = process.pid
            self._stopped[pid] = self._stopped[pid] + 1 if status == psutil.STATUS_STOPPED else 0
            self._blocked[pid] = self._blocked[pid] + 1 if blocked else 0
            if self._stopped[pid] >= STOPPED_TICKS or self._blocked[pid] >= BLOCKED_TICKS:
                return Fault("hung", f"{name} is hung")
        return None

    def _advances(self, process: psutil.Process) -> bool:
        cpu = sum(process.cpu_times()[:2])
        if cpu - self._cpu.get(process.pid, 0) >= _PROGRESS_CPU_SECONDS:
            self._cpu[process.pid] = cpu
            return True
        return any(_wants_to_run(thread) for thread in Path(f"/proc/{process.pid}/task").glob("*"))


def _wants_to_run(thread: Path) -> bool:
    try:
        return (thread / "stat").read_text().rpartition(") ")[2][0] in "RD"  # runnable, or waiting for the disk
    except OSError:
        return False
