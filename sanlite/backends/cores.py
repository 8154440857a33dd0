"""How many CPU threads a backend uses."""

import math
import os
from pathlib import Path

MAX_DEFAULT_THREADS = 4  # more seldom help one image, and would crowd out the caller's own
_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def usable_cores() -> int:
    """The cores that this process may use: its affinity, cut to its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = _QUOTA.read_text().split()
        return min(cores, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):  # no such file, or a quota of "max"
        return cores


def thread_count(threads: int | None) -> int:
    return threads or min(usable_cores(), MAX_DEFAULT_THREADS)
