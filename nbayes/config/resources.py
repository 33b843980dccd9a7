"""The memory and CPUs that this machine has, and those that a task may use."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec


def get_machine_memory() -> int:
    """Return the machine's memory in bytes, or its container's limit if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):  # cgroup v2 and v1
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Resources(msgspec.Struct, frozen=True):
    """The resources that a task may use."""

    scratch_directory: str  # for its results; readable by the process that started the job
    thread_count: int
    memory_bytes: int
