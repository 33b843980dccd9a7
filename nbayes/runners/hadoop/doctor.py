"""`nbayes doctor`: checks of everything that the Hadoop runner needs, in dependency order."""

import platform
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from nbayes import __version__, storage
from nbayes.config.settings import Settings
from nbayes.errors import ClusterError, NBayesError
from nbayes.jobs.base import Job
from nbayes.native import compile_all_kernels
from nbayes.registry.leases import acquire_lease
from nbayes.runners.hadoop.client import find_program
from nbayes.runners.hadoop.runner import HadoopRunner
from nbayes.runners.hadoop.streaming import find_streaming_jar
from nbayes.storage.hdfs.filesystem import get_default_cluster

# Hadoop's client reports why an attempt failed only if another attempt follows.
_DIAGNOSTIC_JOBCONF = ("mapreduce.job.ubertask.enable=false", "mapreduce.map.maxattempts=2")


class CheckResult(NamedTuple):
    check: str
    passed: bool | None  # None if a prerequisite has failed
    detail: str


class ReportEnvironment(Job[None]):
    """A job that reports its node and Python. It loads every kernel, to detect any that isn't compiled."""

    CONTEXT = None

    def mapper(self, _: None, task: None) -> Iterator[tuple[str, str]]:
        storage.write_json(
            storage.make_unique_path(self.resources.scratch_directory, ".json"), compile_all_kernels()
        )
        libc_version = " ".join(platform.libc_ver())
        yield (
            socket.gethostname(),
            f"{libc_version} and Python {platform.python_version()} ({sys.executable})",
        )


def run_checks(settings: Settings, paths: Sequence[str]) -> Iterator[CheckResult]:
    """Yield the result of each check. `paths` are intended destinations of a model or predictions."""
    checks: dict[str, tuple[Callable[[], str], tuple[str, ...]]] = {
        "Client": (_check_client, ()),
        "Streaming jar": (find_streaming_jar, ("Client",)),
        "Ticket": (_check_ticket, ()),
        "WebHDFS": (_check_webhdfs, ("Ticket",)),
        "Write access": (lambda: _check_write_access(paths), ("WebHDFS",)),
        "Nodes": (lambda: _check_nodes(settings), ("Streaming jar", "Write access")),
    }
    passed: set[str] = set()
    for name, (check, prerequisites) in checks.items():
        if missing := [prerequisite for prerequisite in prerequisites if prerequisite not in passed]:
            yield CheckResult(name, None, f"needs {missing[0]}")
            continue
        try:
            result = CheckResult(name, True, check())
            passed.add(name)
        except (NBayesError, OSError) as error:
            result = CheckResult(name, False, str(error))
        yield result


def _check_client() -> str:
    find_program("yarn")
    hadoop = find_program("hadoop")
    result = subprocess.run([hadoop, "version"], capture_output=True, errors="replace")
    if result.returncode:
        raise ClusterError(
            f"`{hadoop} version` fails. Is JAVA_HOME right? Its output: {result.stderr.strip()}"
        )
    version = result.stdout.partition("\n")[0]
    return f"{version} ({hadoop})"


def _check_ticket() -> str:
    connection = get_default_cluster().connection
    if connection.auth == "simple":
        return f"none needed; you are {connection.user_name}"
    if not shutil.which("klist"):
        return "there is no klist, so the WebHDFS check covers it"
    if subprocess.run(["klist", "-s"]).returncode:
        raise ClusterError("You have no Kerberos ticket, or it has expired. Run kinit.")
    return "valid"


def _check_webhdfs() -> str:
    hdfs = get_default_cluster()
    return f"{', '.join(hdfs.connection.urls)}; your home is {hdfs.get_home_directory()}"


def _check_write_access(paths: Sequence[str]) -> str:
    directories = [get_default_cluster().get_home_directory(), *map(storage.make_absolute, paths)]
    for directory in directories:
        try:
            storage.validate_writable(directory)
        except PermissionError as error:
            raise ClusterError(
                f"You may not write in {directory}. Ask for a directory of your own there. ({error.strerror})"
            ) from None
    return ", ".join(directories)


def _check_nodes(settings: Settings) -> str:
    with tempfile.TemporaryDirectory(prefix="doctor-") as directory:
        work_directory = f"{directory}/{storage.get_name(directory)}"
        acquire_lease(work_directory, training=False, one_process=True)
        runner = HadoopRunner(
            msgspec.structs.replace(settings, jobconf=settings.jobconf + _DIAGNOSTIC_JOBCONF), work_directory
        )
        try:
            ((node, environment),) = runner.run(ReportEnvironment, None, [None])
        finally:
            runner.clean_up()
    return f"a job ran on {node}, with nbayes {__version__}, {environment}"
