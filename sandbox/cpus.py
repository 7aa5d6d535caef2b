"""How many cores this process may really use."""

import contextlib
import math
import os
from pathlib import Path


def cpu_allowance(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """The affinity mask, lowered to the tightest quota of this cgroup and those above it."""
    allowance = float(len(os.sched_getaffinity(0)))
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)  # version 2 names no controllers
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for part in (group, *group.parents):
            allowance = min(allowance, _quota(cgroups / controllers / part, files))
    return max(1, math.floor(allowance))


def _quota(folder: Path, files: tuple[str, ...]) -> float:
    """One cgroup's quota, in cores. The files together hold the quota and its period."""
    with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
        text = " ".join((folder / file).read_text() for file in files)
        quota, period = map(int, text.split())
        if quota > 0:
            return quota / period
    return math.inf
