"""Measures a run's process tree from outside, and says which limit it has passed."""

import contextlib
import os
import time
from dataclasses import dataclass

from . import kernel

_PAGE = os.sysconf("SC_PAGE_SIZE")
_TICKS = os.sysconf("SC_CLK_TCK")
_MAX_STRETCH = 5  # however busy the machine, a run ends after this many times its limit
_MAX_FILES = 65536
_DISK_INTERVAL = 0.25


@dataclass
class Process:
    """One process, as /proc/PID/stat shows it."""

    pid: int
    parent: int
    group: int
    running: bool
    threads: int
    cpu_seconds: float
    resident: int


def census(groups: set[int] | None) -> list[Process]:
    """The processes of these process groups, or all that can be seen."""
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError, IndexError):
            if groups is None or os.getpgid(pid) in groups:
                found.append(_read_process(pid))
    return found


def _read_process(pid: int) -> Process:
    stat = kernel.read(f"/proc/{pid}/stat").rpartition(b")")[2].split()  # a name may hold spaces
    return Process(
        pid=pid,
        parent=int(stat[1]),
        group=int(stat[2]),
        running=stat[0] in b"RD",
        threads=int(stat[17]),
        cpu_seconds=(int(stat[11]) + int(stat[12])) / _TICKS,
        resident=int(stat[21]) * _PAGE,
    )


def descendants(processes: list[Process], roots: set[int]) -> list[Process]:
    """The processes with these pids, and all that descend from them."""
    children: dict[int, list[Process]] = {}
    for process in processes:
        children.setdefault(process.parent, []).append(process)
    tree = [process for process in processes if process.pid in roots]
    for process in tree:
        tree.extend(children.pop(process.pid, []))
    return tree


class Meter:
    """Keeps account of one run's time, and checks its other limits."""

    def __init__(self, limits: dict[str, int], timeout: float, scratch: str | None) -> None:
        self._limits, self._timeout, self._scratch = limits, timeout, scratch
        self._started = self._disk_checked = time.monotonic()
        self._latest = _MAX_STRETCH * timeout + 1
        self._cpu: dict[int, float] = {}
        self._waited: dict[int, float] = {}
        self.asleep = False

    @property
    def seconds(self) -> float:
        """Wall time since the run began."""
        return time.monotonic() - self._started

    @property
    def charged_seconds(self) -> float:
        """Wall time less the time spent waiting for a core that someone else held."""
        wall = self.seconds
        return max(wall - sum(self._waited.values()), min(wall, sum(self._cpu.values())))

    def allow(self, seconds: float, ceiling: float) -> None:
        """Replace the time limit: `seconds` more from now, but at most `ceiling` in all."""
        self._timeout = min(self.charged_seconds + seconds, ceiling)
        self._latest = self.seconds + _MAX_STRETCH * seconds + 1

    def exceeded(self, tree: list[Process]) -> str | None:
        """The limit that these processes have passed, if any. It also sets `asleep`."""
        spent = sum(self._cpu.values())
        for process in tree:
            self._cpu[process.pid] = process.cpu_seconds
            with contextlib.suppress(OSError, IndexError):
                nanoseconds = kernel.read(f"/proc/{process.pid}/schedstat").split()[1]
                self._waited[process.pid] = int(nanoseconds) / 1e9
        has_computed = sum(self._cpu.values()) != spent
        self.asleep = not has_computed and not any(process.running for process in tree)
        memory = self._limits["memory_mb"] << 20
        if sum(process.threads for process in tree) >= self._limits["processes"]:
            return "processes"
        resident = sum(process.resident for process in tree)  # quick, but counts shared pages twice
        if resident > memory and sum(map(_own_memory, tree)) > memory:
            return "memory"
        if self.charged_seconds > self._timeout:
            return "timeout"
        if self.seconds > self._latest:
            return "starved"
        if self._scratch and time.monotonic() > self._disk_checked + _DISK_INTERVAL:
            self._disk_checked = time.monotonic()
            return "disk" if _overflows(self._scratch, self._limits["disk_mb"] << 20) else None
        return None


def _own_memory(process: Process) -> int:
    """Resident memory, with shared pages split between their users."""
    try:
        summary = kernel.read(f"/proc/{process.pid}/smaps_rollup")
        return int(summary.partition(b"Pss:")[2].split()[0]) << 10
    except (OSError, IndexError):
        return process.resident


def _overflows(scratch: str, limit: int) -> bool:
    """Whether a folder holds more bytes than `limit`, or too many files."""
    folders, size, files = [scratch], 0, 0
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                size, files = size + entry.stat(follow_symlinks=False).st_blocks * 512, files + 1
                if size > limit or files > _MAX_FILES:
                    return True
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
    return False
