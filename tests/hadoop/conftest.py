"""These tests need a running cluster, and fail rather than skip without one: `make test-hadoop`."""

import os
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest

from nbayes import storage
from tests.hadoop.support import NodePython, start_nbayes


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"Hadoop tests may not be skipped: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def hdfs():
    return storage.get_filesystem("hdfs://")


@pytest.fixture
def directory(hdfs):
    """An unused path on HDFS, which is removed after the test."""
    path = f"hdfs:///tmp/test-{uuid.uuid4().hex}"
    yield path
    hdfs.remove(path)


@pytest.fixture(scope="session")
def unreachable_url():
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused_socket.getsockname()[1]}"


@pytest.fixture
def node():
    """A wrapper for the nodes' Python. Under compose, only the data directory is shared with the nodes."""
    with tempfile.TemporaryDirectory(dir=Path(os.environ["HADOOP_CONF_DIR"]).parent / "data") as directory:
        yield NodePython(Path(directory))


@pytest.fixture
def start_driver():
    """Starts an nbayes command, in its own process group as a shell would."""
    drivers = []

    def start_driver(*arguments, **environment):
        drivers.append(start_nbayes(*arguments, **environment))
        return drivers[-1]

    yield start_driver
    for driver in drivers:
        driver.kill()
        driver.communicate()


@pytest.fixture
def write_file(hdfs):
    def write_file(path, content, **options):
        with hdfs.create(path, **options) as stream:
            stream.write(content)
        return path

    return write_file


@pytest.fixture
def start_probe(directory, write_file):
    """Starts probe_job.py on YARN, with this line as its input and `directory`/out as its output."""
    drivers = []

    def start_probe(line, *options):
        job = [sys.executable, Path(__file__).with_name("probe_job.py"), "--runner", "hadoop"]
        speed_options = [
            "--no-bootstrap-mrjob",
            "--no-check-input-paths",
            "--no-read-logs",
            "--cleanup",
            "LOCAL_TMP",
        ]
        paths = ["--hadoop-tmp-dir", f"{directory}/tmp", "--output-dir", f"{directory}/out"]
        command = [
            *job,
            *speed_options,
            *paths,
            *options,
            write_file(f"{directory}/in", f"{line}\n".encode()),
        ]
        drivers.append(subprocess.Popen([*command, "--python-bin", sys.executable]))
        return drivers[-1]

    yield start_probe
    for driver in drivers:
        driver.kill()
        driver.wait()
