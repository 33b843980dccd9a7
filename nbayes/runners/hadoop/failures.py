"""Diagnosing a failed job, from its tasks' failure reports or else from the client's output."""

import re
from typing import Any

import msgspec

from nbayes import __version__, errors, storage
from nbayes.errors import ClusterError, NBayesError
from nbayes.messages import format_setting
from nbayes.runners.hadoop import task

REPORT_DIRECTORY = "errors"
MAX_REPORTS_READ = 20

_UNREACHABLE_PATTERN = "ConnectException|NoRouteToHostException|UnknownHostException|ConnectTimeoutException"


class TaskFailure(msgspec.Struct):
    """The report that a failed task writes to HDFS."""

    class_names: list[str]  # the error's class and its bases, in method resolution order
    arguments: list[str]
    setting: str | None
    value: Any
    traceback: str
    node: str

    @property
    def error_class(self) -> type[NBayesError] | None:
        """The error's most specific class in `nbayes.errors`, or None for an unexpected exception."""
        if NBayesError.__name__ not in self.class_names:
            return None
        return next(getattr(errors, name) for name in self.class_names if hasattr(errors, name))

    @property
    def is_permanent(self) -> bool:
        """Whether another attempt would fail in the same way."""
        return self.error_class is not None and not issubclass(self.error_class, ClusterError)

    def to_error(self, job_name: str, suffix: str) -> NBayesError:
        """Return the task's error for the driver to raise, with `suffix` appended to its message."""
        if self.error_class is None:
            return ClusterError(f"{job_name} failed on {self.node}:\n{self.traceback.rstrip()}{suffix}")
        error = self.error_class(*self.arguments[:-1], self.arguments[-1] + suffix)
        error.setting = self.setting
        error.value = self.value
        return error


def has_permanent_failure(job_directory: str) -> bool:
    return any(report.is_permanent for report in _read_reports(job_directory))


def is_unreachable(lines: list[str]) -> bool:
    """Return whether the client's output `lines` show a connection failure."""
    return any(re.search(_UNREACHABLE_PATTERN, line) for line in lines)


def make_job_error(
    job_name: str, job_directory: str, lines: list[str], tracking_url: str | None
) -> NBayesError:
    """Return the error for a failed job: a task's own, or else advice based on the client's `lines`."""
    suffix = f"\nThe application: {tracking_url}" if tracking_url else ""
    if reports := _read_reports(job_directory):
        return max(reports, key=lambda report: report.is_permanent).to_error(job_name, suffix)
    for pattern, advice in _build_advice_table().items():
        if matching_line := next((line for line in lines if re.search(pattern, line)), None):
            return ClusterError(
                f"{job_name} failed. {advice}\nHadoop's output: {matching_line.strip()}{suffix}"
            )
    return ClusterError("\n".join([f"{job_name} failed. Hadoop's output:", *lines[-10:]]) + suffix)


def _read_reports(job_directory: str) -> list[TaskFailure]:
    """Return the newest failure reports, newest first."""
    entries = storage.list_directory(f"{job_directory}/{REPORT_DIRECTORY}")
    files = sorted((info for info in entries if info.path.endswith(".json")), key=lambda info: -info.modified)
    return [storage.read_json(file.path, TaskFailure) for file in files[:MAX_REPORTS_READ]]


def _build_advice_table() -> dict[str, str]:
    """Return patterns for lines of the client's output, in order of priority, and the advice for each."""
    install_advice = (
        f"Install nbayes {__version__} on every node, name its Python with {format_setting('node_python')}, "
        "or use `nbayes pack`."
    )
    return {
        rf"subprocess failed with code {task.EXIT_NO_NBAYES}\b": (
            f"The nodes' Python can't import nbayes. {install_advice}"
        ),
        rf"subprocess failed with code {task.EXIT_NO_HDFS}\b": (
            "The nodes can't write to HDFS. Do they reach WebHDFS?"
        ),
        rf"subprocess failed with code {task.EXIT_OLD_GLIBC}\b": (
            "The nodes' glibc is too old. nbayes needs 2.28, and an archive needs what `nbayes pack` "
            "printed, so pack on a machine like the nodes."
        ),
        r"Cannot run program": f"The nodes have no such Python. {install_advice}",
        r"capability (required )?is more than|Invalid resource request": (
            "The containers are too large for this cluster. "
            f"Lower {format_setting('memory')} or {format_setting('threads')}."
        ),
        r"beyond (the '\w+'|physical|virtual) memory": (
            "Raise mapreduce.map.memory.mb or mapreduce.reduce.memory.mb."
        ),
        r"unknown queue|cannot submit applications to queue": (
            f"Name a queue that you may use with {format_setting('queue')}."
        ),
        r"GSSException|Client cannot authenticate": "Check your Kerberos ticket with klist, or run kinit.",
        _UNREACHABLE_PATTERN: "Can't reach the ResourceManager or the NameNode. Are they running?",
        r"failed with state KILLED": "Someone killed it.",
        r"^Error: |Error Launching job": "`nbayes doctor` may say more.",
        # A job in uber mode doesn't report its task's exit code.
        r"due to: Task failed": (
            "A task left no report: it was killed, or the nodes' Python is missing, lacks nbayes or can't "
            "reach WebHDFS. `nbayes doctor` checks those."
        ),
        r"failed with state|Exception": "`nbayes doctor` may say more.",
    }
