"""Time and memory of a process tree."""

import contextlib
import subprocess
import time
from typing import Any

import psutil


def tree_memory(process: psutil.Process) -> int:
    """Proportional set size of a process and its descendants, in MiB."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total >> 20


def run_measured(command: list[str], **options: Any) -> tuple[float, int]:
    """Wall seconds, and the peak of the memory as sampled every five seconds."""
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(command, **options) as child:
        while child.poll() is None:
            peak = max(peak, tree_memory(psutil.Process(child.pid)))
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(5)
    if child.returncode:
        raise SystemExit(f"{command[0]} failed with exit code {child.returncode}")
    return time.perf_counter() - started, peak
