"""How many cores this process may really use."""

import contextlib
import math
import os
from pathlib import Path


def cpu_allowance(
    cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> int:
    """The affinity mask, lowered to the tightest CPU quota of this process's cgroup and those above it."""
    allowance = float(len(os.sched_getaffinity(0)))
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, name = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(name.lstrip("/"))
        for folder in (cgroups / controllers / part for part in (group, *group.parents)):
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
                quota, period = map(
                    int, " ".join((folder / file).read_text() for file in files).split()
                )
                allowance = min(allowance, quota / period) if quota > 0 else allowance
    return max(1, math.floor(allowance))
