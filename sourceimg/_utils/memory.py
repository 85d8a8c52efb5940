"""The memory that this process can still allocate."""

import sys
from contextlib import suppress
from pathlib import Path

import psutil

# A container's limit, in versions 2 and 1 of Linux control groups.
_CGROUP_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def get_available_memory() -> int:
    """Return the available bytes, within any container limit and any ``ulimit``."""
    process = psutil.Process()
    usage, available = process.memory_info(), [psutil.virtual_memory().available]
    if sys.platform == "linux":
        for file in _CGROUP_FILES:
            with suppress(OSError, ValueError):  # absent, or "max"
                available.append(int(Path(file).read_text()) - usage.rss)
        used = {
            psutil.RLIMIT_AS: usage.vms,
            psutil.RLIMIT_DATA: usage.data,
            psutil.RLIMIT_RSS: usage.rss,
        }
        limits = {resource: process.rlimit(resource)[0] for resource in used}
        available += [limit - used[resource] for resource, limit in limits.items() if limit > 0]
    return max(min(available), 0)


def check_memory(required_bytes: float, task: str, remedy: str) -> None:
    """Raise `MemoryError` if ``required_bytes`` exceeds the available memory."""
    if required_bytes > (available := get_available_memory()):
        raise MemoryError(
            f"{task} needs about {required_bytes / 1e9:.1f} GB of memory, and "
            f"{available / 1e9:.1f} GB are free; {remedy}."
        )
