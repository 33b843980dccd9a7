"""The script that a node runs: `task.py VERSION REPORT_DIRECTORY MODULE:JOB CONNECTION ARGUMENTS…`.

It is shipped with each job and imports nbayes late, so it can diagnose a node with another version or none.
A cluster may keep no logs that the driver can read, so errors are reported in files on HDFS.
"""

import os
import pkgutil
import platform
import re
import socket
import sys
import threading
import time
import traceback
import zlib

# Exit codes, for failures that prevent writing a report.
EXIT_NO_NBAYES = 80
EXIT_NO_HDFS = 81
EXIT_OLD_GLIBC = 82

MIN_GLIBC_VERSION = (2, 28)  # required by the wheels of NumPy, Numba and Arrow

COUNTER_GROUP = "nbayes"
BYTES_READ_COUNTER = "Input bytes read"
COMPILED_COUNTER = "Functions compiled"
HEARTBEAT_INTERVAL_SECONDS = 2


class RoundRobinProtocol:
    """A shuffle protocol that prefixes each line with a field that sends keys 0, 1, 2… to reducers in turn.

    Hashing whole keys would give some reducers three hash ranges and others none.
    """

    def __init__(self) -> None:
        from nbayes.jobs.base import KeyValueProtocol

        self._protocol = KeyValueProtocol()

    def read(self, line: bytes) -> tuple:
        return self._protocol.read(line.partition(b"\t")[2])

    def write(self, key: object, value: object) -> bytes:
        line = self._protocol.write(key, value)
        encoded_key = line.partition(b"\t")[0]
        numbers = re.findall(rb"\d{1,9}", encoded_key)
        key_index = int(numbers[-1]) if numbers else zlib.crc32(encoded_key)
        # KeyFieldBasedPartitioner hashes two bytes as 31 * first + second.
        first, second = divmod(key_index % int(os.environ["mapreduce_job_reduces"]), 31)  # noqa: SIM112
        return bytes([ord("!") + first, ord("!") + second]) + b"\t" + line


class Heartbeat:
    """Reports progress, but only while there is any. Hadoop kills a task after ten silent minutes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unreported_bytes = 0
        self._next_report_time = 0.0

    def __call__(self, size: int) -> None:
        with self._lock:
            self._unreported_bytes += size
            if time.monotonic() >= self._next_report_time:
                self.flush()

    def flush(self) -> None:
        increment_counter(BYTES_READ_COUNTER, self._unreported_bytes)
        self._unreported_bytes = 0
        self._next_report_time = time.monotonic() + HEARTBEAT_INTERVAL_SECONDS


def increment_counter(counter: str, amount: int) -> None:
    print(f"reporter:counter:{COUNTER_GROUP},{counter},{amount}", file=sys.stderr, flush=True)


def run_task(version: str, job_name: str, arguments: list) -> None:
    from nbayes import __version__, errors
    from nbayes.runtime import progress

    if __version__ != version:
        raise errors.SettingError(
            f"The node {socket.gethostname()} has nbayes {__version__} in {sys.executable}, but the driver "
            f"has {version}. Install the same version on both, or use an archive from `nbayes pack`."
        )
    from nbayes.runtime.process import configure_process

    configure_process()
    # Arrow's own allocator reserves a gigabyte of address space, which YARN counts against the task.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    from numba.core import event

    job_class = pkgutil.resolve_name(job_name)
    job_class.INTERNAL_PROTOCOL = RoundRobinProtocol
    heartbeat = Heartbeat()
    with progress.add_listener(heartbeat), event.install_recorder("numba:compile") as compile_events:
        job_class(arguments).execute()
    heartbeat.flush()
    increment_counter(COMPILED_COUNTER, len(compile_events.buffer) // 2)  # a start and an end event each


def has_old_glibc() -> bool:
    name, version = platform.libc_ver()
    return name == "glibc" and tuple(map(int, version.split(".")[:2])) < MIN_GLIBC_VERSION


def build_failure_report(error: Exception) -> dict:
    """Return the fields of a `failures.TaskFailure` for `error`, which is being handled."""
    import msgspec

    return {
        "class_names": [base.__name__ for base in type(error).__mro__],
        "arguments": list(map(str, error.args)),
        "setting": getattr(error, "setting", None),
        "value": msgspec.to_builtins(getattr(error, "value", None), enc_hook=str),
        "traceback": traceback.format_exc(),
        "node": socket.gethostname(),
    }


def main(version: str, report_directory: str, job_name: str, connection: str, *arguments: str) -> int:
    """Run the task, and return its exit code."""
    try:
        from nbayes import storage
        from nbayes.storage.hdfs.connection import HdfsConnection
    except (ImportError, SyntaxError):
        traceback.print_exc()
        return EXIT_OLD_GLIBC if has_old_glibc() else EXIT_NO_NBAYES
    with storage.use_connections(HdfsConnection.decode(connection)):
        try:
            run_task(version, job_name, list(arguments))
        except Exception as error:
            traceback.print_exc()
            if isinstance(error, (ImportError, OSError)) and "GLIBC_" in traceback.format_exc():
                return EXIT_OLD_GLIBC
            try:
                storage.write_json(
                    storage.make_unique_path(report_directory, ".json"), build_failure_report(error)
                )
            except Exception:
                return EXIT_NO_HDFS
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
