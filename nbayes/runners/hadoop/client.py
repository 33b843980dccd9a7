"""Submitting, monitoring and killing jobs through the `hadoop` and `yarn` commands.

A job has a directory on HDFS for as long as it may be running. The directory's name is its application tag.
"""

import dataclasses
import os
import queue
import re
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from nbayes import storage
from nbayes.errors import ClusterError
from nbayes.messages import get_logger
from nbayes.runners.hadoop import failures
from nbayes.runtime.parallel import raise_if_cancelled
from nbayes.storage.hdfs.connection import ANY_CLUSTER, HdfsConnection
from nbayes.storage.hdfs.filesystem import get_cluster

log = get_logger(__name__)

SUBMIT_TIMEOUT_SECONDS = 15  # Without a job id by then, the ResourceManager is probed.
_TRACKING_URL_PATTERN = re.compile(r"The url to track the job: (\S+)")
_APPLICATION_ID_PATTERN = re.compile(r"application_\d+_\d+")
YARN_TIMEOUT_SECONDS = 25  # By default Hadoop's client retries for 15 minutes
POLL_INTERVAL_SECONDS = 3
TASK_LIST_FILE = "tasks"


class ClusterUnreachableError(ClusterError):
    """The ResourceManager doesn't answer."""


class JobClient:
    """Runs one job's `hadoop jar` command, follows its output, and kills the job on any failure."""

    def __init__(self, job_name: str, job_directory: str) -> None:
        self.lines: list[str] = []
        self._job_name = job_name
        self._job_directory = job_directory
        self._tracking_url: str | None = None
        self._has_job_id = False  # An id proves that the ResourceManager is reachable.
        self._may_be_running = True

    def run(self, command: list[str]) -> None:
        environment = get_client_environment(self._job_directory)
        with _start_watchdog(self._job_directory, environment) as process_group:
            process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                process_group=process_group,
            )
            try:
                self._follow_output(process)
            except BaseException:
                process.kill()
                process.wait()
                self._abort_job()
                raise

    def _follow_output(self, process: subprocess.Popen) -> None:
        assert process.stdout
        submit_deadline = time.monotonic() + SUBMIT_TIMEOUT_SECONDS
        has_probed = False
        probe_error = None
        for line in _iter_lines(process.stdout):
            # Cancelling after a failed probe would make the cleanup wait for the same timeout again.
            if self._has_job_id or not probe_error:
                raise_if_cancelled()
            if line:
                self._handle_line(line)
            elif not self._has_job_id and time.monotonic() > submit_deadline:
                # On a busy machine the probe may time out although the client gets a job id meanwhile.
                if probe_error:
                    self._may_be_running = False
                    raise probe_error
                if not has_probed:
                    has_probed = True
                    probe_error = self._probe_resource_manager()
        if process.wait() and not self._poll_for_success():
            if not self._has_job_id and failures.is_unreachable(self.lines):
                self._may_be_running = False
            raise failures.make_job_error(self._job_name, self._job_directory, self.lines, self._tracking_url)

    def _poll_for_success(self) -> bool:
        """Return whether YARN reports success. Hadoop's client crashes if the application master is gone."""
        application = _APPLICATION_ID_PATTERN.search(self._tracking_url or "")
        with suppress(ClusterUnreachableError):
            while application and self._may_be_running:
                state, diagnostics = get_application_outcome(self._job_directory, application[0])
                if state != "UNDEFINED" or failures.has_permanent_failure(self._job_directory):
                    self.lines += diagnostics
                    return state == "SUCCEEDED"
                for _ in range(POLL_INTERVAL_SECONDS):
                    raise_if_cancelled()
                    time.sleep(1)
        return False

    def _handle_line(self, line: str) -> None:
        log.debug("%s", line)
        self.lines.append(line)
        self._has_job_id |= bool(re.search(r"job_\d+_\d+", line))
        if match := _TRACKING_URL_PATTERN.search(line):
            self._tracking_url = match[1]
            log.info("%s is on the cluster: %s", self._job_name, self._tracking_url)
        elif "Status : FAILED" in line and failures.has_permanent_failure(self._job_directory):
            raise failures.make_job_error(self._job_name, self._job_directory, self.lines, self._tracking_url)
        elif re.search(r"Job job_\w+ failed with state", line):
            self._may_be_running = False

    def _probe_resource_manager(self) -> ClusterUnreachableError | None:
        try:
            list_running_applications(self._job_directory)
        except ClusterUnreachableError as error:
            return error
        return None

    def _abort_job(self) -> None:
        try:
            (kill_job if self._may_be_running else storage.remove)(self._job_directory)
        except (ClusterError, OSError) as error:
            log.warning("%s may still be running; the next run will kill it. %s", self._job_name, error)


def _iter_lines(stream: IO[str]) -> Iterator[str]:
    """Yield the lines of `stream`, and an empty string after every 0.2 seconds without one."""
    line_queue: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def read_lines() -> None:
        with stream:
            for line in stream:
                line_queue.put(line.rstrip())
        line_queue.put(None)

    threading.Thread(target=read_lines, daemon=True).start()
    while True:
        line: str | None = ""
        with suppress(queue.Empty):
            line = line_queue.get(timeout=0.2)
        if line is None:
            return
        yield line


@contextmanager
def _start_watchdog(job_directory: str, environment: dict[str, str]) -> Iterator[int]:
    """Yield a process group for the client, whose leader kills the client and the job if the driver dies.

    The watchdog waits for a pipe to close, so it needs no signal handler and works after Airflow's SIGKILL.
    """
    shell_script = 'read -r _; trap "" TERM; kill 0; trap - TERM; exec "$@"'
    function = kill_orphaned_job.__name__
    python_script = f"import sys; from {__name__} import {function}; {function}(*sys.argv[1:])"
    connection = dataclasses.replace(get_cluster(job_directory).connection, cluster=ANY_CLUSTER)
    kill_command = [sys.executable, "-P", "-c", python_script, job_directory, connection.encode()]
    with subprocess.Popen(
        ["sh", "-c", shell_script, "nbayes-watchdog", *kill_command],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    ) as watchdog:
        try:
            yield watchdog.pid
        finally:
            watchdog.kill()


def find_program(name: str) -> str:
    """Return the path of the `hadoop` or `yarn` command."""
    home = os.environ.get("HADOOP_HOME")
    if path := (home and shutil.which(name, path=f"{home}/bin")) or shutil.which(name):
        return path
    raise ClusterError(f"There is no `{name}` command. Put Hadoop's client on PATH, or set HADOOP_HOME.")


def get_client_environment(job_directory: str) -> dict[str, str]:
    """Return the environment in which Hadoop's commands run as the WebHDFS user and log at INFO level."""
    connection = get_cluster(job_directory).connection
    user = {"HADOOP_USER_NAME": connection.user} if connection.user and connection.auth == "simple" else {}
    return {**os.environ, **user, "HADOOP_ROOT_LOGGER": "INFO,console"}


def make_application_tag(job_directory: str) -> str:
    return f"nbayes-{storage.get_name(job_directory)}".lower()


def list_running_applications(job_directory: str) -> list[str]:
    states = "NEW,NEW_SAVING,SUBMITTED,ACCEPTED,RUNNING"
    listing = _run_yarn_application(
        job_directory, "-list", "-appStates", states, "-appTags", make_application_tag(job_directory)
    )
    return [
        match[0] for line in listing.splitlines() if (match := _APPLICATION_ID_PATTERN.match(line.strip()))
    ]


def get_application_outcome(job_directory: str, application: str) -> tuple[str, list[str]]:
    """Return the application's final state, which is UNDEFINED while it runs, and its diagnostics."""
    report, _, diagnostics = _run_yarn_application(job_directory, "-status", application).partition(
        "Diagnostics :"
    )
    state = re.search(r"^\s*Final-State : (\w+)$", report, re.MULTILINE)
    return state[1] if state else "", diagnostics.splitlines()


def kill_job(job_directory: str) -> None:
    storage.remove(f"{job_directory}/{TASK_LIST_FILE}")  # This makes a pending submission fail.
    for application in list_running_applications(job_directory):
        _run_yarn_application(job_directory, "-kill", application)
        log.info("Killed %s.", application)
    storage.remove(job_directory)


def kill_orphaned_job(job_directory: str, connection: str) -> None:
    """Kill a job whose driver has died. The watchdog process calls this with an encoded `connection`."""
    with storage.use_connections(HdfsConnection.decode(connection)):
        kill_job(job_directory)


def _run_yarn_application(job_directory: str, *arguments: str) -> str:
    advice = "Is YARN running, and is yarn-site.xml in HADOOP_CONF_DIR the cluster's?"
    try:
        result = subprocess.run(
            [find_program("yarn"), "application", *arguments],
            env=get_client_environment(job_directory),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=YARN_TIMEOUT_SECONDS,
            process_group=0,  # so that a second Ctrl-C doesn't interrupt it
        )
    except subprocess.TimeoutExpired:
        raise ClusterUnreachableError(f"The ResourceManager doesn't answer. {advice}") from None
    if result.returncode:
        cause = next(
            (line for line in result.stderr.splitlines() if "Exception" in line), result.stderr[-500:]
        )
        raise ClusterUnreachableError(f"Can't reach the ResourceManager. {advice} ({cause})")
    return result.stdout
