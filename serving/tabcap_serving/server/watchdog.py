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
UNATTENDED_TICKS = 60
_PROGRESS_CPU_SECONDS = 0.05  # more than an idle stub's health thread spends in BLOCKED_TICKS


@dataclass(frozen=True)
class Fault:
    cause: str
    message: str


class Watchdog:
    """A process is hung if it is stopped, or holds a batch and either uses far too much CPU time or wants none.

    Neither depends on the clock, so a stage is never taken for hung because the machine is busy.
    """

    def __init__(self, processes: dict[str, psutil.Process | None], cpu_limit: Callable[[int], float]) -> None:
        """`cpu_limit` gives the CPU time by which the process with that id must finish its batch; 0 if it has none."""
        self._cpu_limit = cpu_limit
        self._processes = processes
        self._stopped: Counter[int] = Counter()
        self._blocked: Counter[int] = Counter()
        self._cpu: dict[int, float] = {}
        self._oldest: object = None
        self._unattended = 0

    def tick(self) -> Fault | None:
        for name, process in self._processes.items():
            try:
                if process is None or not process.is_running() or (status := process.status()) == psutil.STATUS_ZOMBIE:
                    return Fault("died", f"{name} has died")
                cpu = sum(process.cpu_times()[:2])  # read first, so that it cannot be of a later batch than the limit
            except psutil.NoSuchProcess:
                return Fault("died", f"{name} has died")
            pid = process.pid
            limit = self._cpu_limit(pid)
            blocked = limit and not self._advances(pid, cpu)
            self._stopped[pid] = self._stopped[pid] + 1 if status == psutil.STATUS_STOPPED else 0
            self._blocked[pid] = self._blocked[pid] + 1 if blocked else 0
            if self._stopped[pid] >= STOPPED_TICKS or self._blocked[pid] >= BLOCKED_TICKS or 0 < limit < cpu:
                return Fault("hung", f"{name} is hung")
        return None

    def tick_request(self, oldest: object, stage_at_work: bool) -> Fault | None:
        """Triton itself is hung if it keeps a request for long while no stage is at work."""
        if oldest is None or oldest is not self._oldest:
            self._oldest, self._unattended = oldest, 0
        elif not stage_at_work:
            self._unattended += 1
        if self._unattended >= UNATTENDED_TICKS:
            return Fault("hung", "Triton holds a request that no stage is working on")
        return None

    def triton_advances(self) -> bool:
        """The only sign of work in a native backend, which runs inside Triton."""
        process = self._processes["Triton"]
        try:
            return process is not None and self._advances(process.pid, sum(process.cpu_times()[:2]))
        except psutil.NoSuchProcess:
            return False

    def _advances(self, pid: int, cpu: float) -> bool:
        if cpu - self._cpu.get(pid, 0) >= _PROGRESS_CPU_SECONDS:
            self._cpu[pid] = cpu
            return True
        return any(_wants_to_run(thread) for thread in Path(f"/proc/{pid}/task").glob("*"))


def _wants_to_run(thread: Path) -> bool:
    try:
        return (thread / "stat").read_text().rpartition(") ")[2][0] in "RD"  # runnable, or waiting for the disk
    except OSError:
        return False
