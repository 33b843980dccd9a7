"""Leases, which identify the runs in progress, and pruning of the versions that no run needs.

work/RUN/         the run's work directory, which only its user can read
work/RUN.lease    identifies the run's process
work/RUN.uses-N   pins version N, so that it isn't pruned
"""

import os
import socket
import time
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from nbayes import storage
from nbayes.errors import ModelError
from nbayes.registry.model_registry import ModelRegistry

LEASE_SUFFIX = ".lease"
LEASE_SECONDS = 3 * 24 * 3600  # since the run last wrote its lease, a pin or its work directory
PIN_INFIX = ".uses-"


class Lease(
    msgspec.Struct, rename={"is_training": "training", "machine_id": "machine", "process_id": "process"}
):
    """Marks a work directory as in use."""

    is_training: bool
    machine_id: str
    process_id: int | None  # None if the run moves between processes, as in Airflow

    @property
    def has_ended(self) -> bool:
        """Whether the process is known to have exited, which only its own machine can tell."""
        if self.process_id and self.machine_id == get_machine_id():
            try:
                os.kill(self.process_id, 0)
            except OSError as error:  # With a PermissionError, it is running as another user.
                return isinstance(error, ProcessLookupError)
        return False


class ActiveRuns(NamedTuple):
    run_count: int
    has_training_run: bool
    pinned_versions: set[int]


@cache
def get_machine_id() -> str:
    """Return an id of this PID namespace. Containers can have the same host name, but not the same id."""
    with suppress(OSError):
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot_id} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def acquire_lease(work_directory: str, *, training: bool, one_process: bool) -> None:
    """Write or renew the lease, and create `work_directory`. If `one_process`, it ends with this process."""
    lease = Lease(training, get_machine_id(), os.getpid() if one_process else None)
    storage.write_json(work_directory + LEASE_SUFFIX, lease)
    storage.make_private_directory(work_directory)


def pin_version(work_directory: str, version: int) -> None:
    """Keep `version` from being pruned for as long as `work_directory` is leased."""
    storage.write_json(f"{work_directory}{PIN_INFIX}{version}", version)


def release_lease(work_directory: str) -> None:
    """Delete `work_directory`, and then its lease and pins."""
    storage.remove(work_directory)
    for entry in storage.list_directory(storage.get_parent(work_directory)):
        if entry.path.startswith(f"{work_directory}."):
            storage.remove(entry.path)


def clean_up_dead_runs(registry: ModelRegistry) -> ActiveRuns:
    """Delete dead runs' work directories and unfinished versions, and return a summary of the active runs."""
    # Listed before the pins are, since a run pins a version before it starts to store it.
    unfinished_versions = registry.list_unfinished_versions()
    entries_by_run = defaultdict(list)
    for entry in storage.list_directory(f"{registry.path}/work"):
        if run_name := storage.get_name(entry.path).partition(".")[0]:
            entries_by_run[f"{registry.path}/work/{run_name}"].append(entry)
    active_leases = []
    pinned_versions: set[int] = set()
    for work_directory, entries in entries_by_run.items():
        idle_seconds = time.time() - max(map(storage.get_last_modified, entries))
        lease = _read_lease(work_directory)
        if lease.has_ended or idle_seconds > LEASE_SECONDS:
            with suppress(PermissionError):  # another user's run
                release_lease(work_directory)
        else:
            active_leases.append(lease)
            pins = (storage.get_name(entry.path).partition(PIN_INFIX)[2] for entry in entries)
            pinned_versions.update(int(pin) for pin in pins if pin)
    for version in unfinished_versions:
        if version.number not in pinned_versions:
            storage.remove(version.directory)
    return ActiveRuns(len(active_leases), any(lease.is_training for lease in active_leases), pinned_versions)


def prune_versions(registry: ModelRegistry, keep_count: int) -> set[str] | None:
    """Delete all but the newest `keep_count` versions and those in use. An empty registry is deleted.

    Returns the cache keys that a later run may need, or None if it isn't safe to delete the others now.
    """
    versions = registry.list_versions()
    active = clean_up_dead_runs(registry)
    served_numbers = registry.list_served_versions()[-2:]  # the current version and a rollback's target
    if not active.run_count and not registry.list_versions() and not registry.promotion_log.read_entries():
        registry.delete()
        return None
    retained_numbers = active.pinned_versions.union(
        served_numbers, (version.number for version in versions[-keep_count:])
    )
    for version in versions:
        if version.number not in retained_numbers:
            version.delete()
    cache_keys: set[str] = set()
    for version in registry.list_recent_versions():
        with suppress(ModelError):
            cache_keys.update(version.inputs.cache_keys)
    return None if active.has_training_run else cache_keys


def _read_lease(work_directory: str) -> Lease:
    """An unreadable lease is assumed to be that of a training run on another machine."""
    try:
        return storage.read_json(work_directory + LEASE_SUFFIX, Lease)
    except (OSError, ModelError):
        return Lease(is_training=True, machine_id="", process_id=None)
