"""Failures on a cluster produce actionable error messages."""

import gzip
import os
import re
import shutil
import threading
from pathlib import Path

import pytest

import nbayes
from tests.hadoop.support import (
    HADOOP_OPTIONS,
    format_jobconf_options,
    list_staged_files,
    read_output,
    start_nbayes,
    write_dataset,
)

TRACKING_URL_PATTERN = re.compile(r"The application: http://\S+/application_\d+_\d+")


@pytest.fixture
def start_prediction(tmp_path, start_driver):
    """Starts a prediction that is expected to fail, and checks that it leaves no files."""
    data = write_dataset(tmp_path / "data", row_count=600)
    staged_before = list_staged_files()
    nbayes.train(data, tmp_path / "model", method="multinomial")
    paths = [data, "--model", tmp_path / "model", "--output", tmp_path / "out.csv"]
    yield lambda *options, **environment: start_driver(
        "predict", *paths, *HADOOP_OPTIONS, *options, **environment
    )
    assert list_staged_files() <= staged_before
    assert not (tmp_path / "out.csv").exists()
    assert not any((tmp_path / "model/work").iterdir())


@pytest.fixture(scope="module", autouse=True)
def unreachable_trainings(tmp_path_factory, hdfs, unreachable_url):
    """Trainings whose daemons are unreachable. They run beside the other tests, for a minute at most."""
    root = tmp_path_factory.mktemp("unreachable")
    config_directory = shutil.copytree(os.environ["HADOOP_CONF_DIR"], root / "conf")
    # Hadoop's own default, with which its client retries for 15 minutes.
    settings = {"address": unreachable_url.removeprefix("http://"), "connect.max-wait.ms": 900_000}
    properties = "".join(
        f"<property><name>yarn.resourcemanager.{name}</name><value>{value}</value></property>"
        for name, value in settings.items()
    )
    (config_directory / "overlay.xml").write_text(f"<configuration>{properties}</configuration>")
    train = ["train", write_dataset(root / "data", row_count=600), *HADOOP_OPTIONS, "--model"]
    drivers = [
        start_nbayes(*train, root / "a", HADOOP_CONF_DIR=config_directory, HADOOP_USER_NAME="unreachable"),
        start_nbayes(*train, root / "b", NBAYES_WEBHDFS=f"urls={unreachable_url}"),
        start_nbayes(*train, "hdfs:///tmp/never", NBAYES_WEBHDFS=f"urls={unreachable_url}"),
    ]
    deadline = threading.Timer(60, lambda: [driver.kill() for driver in drivers])
    deadline.start()
    yield root, drivers
    deadline.cancel()
    deadline.function()
    hdfs.remove("hdfs:///user/unreachable")


def test_rejected_submission_names_cause(start_prediction):
    large = start_prediction("--memory", "20GB")
    queued = start_prediction("--queue", "nowhere")
    assert "too large for this cluster. Lower --memory" in read_output(large, 1, timeout=60)
    assert "unknown queue: nowhere" in read_output(queued, 1)


def test_task_traceback_is_shown(node, start_prediction):
    (node.directory / "numba.py").write_text("raise RuntimeError('this node is broken')")
    output = read_output(start_prediction(*node.write_python("export PYTHONPATH=$here")), 1)
    assert re.search(r"numba\.py.*RuntimeError: this node is broken", output, re.DOTALL)
    assert TRACKING_URL_PATTERN.search(output)


def test_version_mismatch_is_not_retried(node, start_prediction):
    package = Path(shutil.copytree(nbayes.__path__[0], node.directory / "nbayes"))
    with (package / "__init__.py").open("a") as file:
        file.write("__version__ = '0.0.1'\n")
    retry_options = format_jobconf_options(
        {"mapreduce.job.ubertask.enable": "false", "mapreduce.map.maxattempts": 30}
    )
    output = read_output(start_prediction(*node.write_python("export PYTHONPATH=$here"), *retry_options), 1)
    assert re.search(f"has nbayes 0.0.1 .* the driver has {nbayes.__version__}", output)
    assert "m0.29" not in node.list_attempts()


def test_task_data_error_has_no_traceback(tmp_path, start_prediction):
    compressed = gzip.compress(b"".join(b"misc\tw%d\n" % index for index in range(400_000)))
    (tmp_path / "data/cut.tsv.gz").write_bytes(compressed[:-1000])
    output = read_output(start_prediction(), 1)
    assert re.search(r"nbayes: \S+/cut\.tsv\.gz", output)
    assert TRACKING_URL_PATTERN.search(output)
    assert "Traceback" not in output


def test_doctor_reports_failed_checks(tmp_path, directory, hdfs, node, start_driver):
    hdfs.make_private_directory(directory)
    without_packages = start_driver(
        "doctor", *node.write_python('set -- -S "$@"')
    )  # a Python without its packages
    no_client = start_driver(
        "doctor", directory, PATH=tmp_path, HADOOP_HOME=tmp_path, HADOOP_USER_NAME="other"
    )
    output = read_output(no_client, 1)
    hdfs.remove("hdfs:///user/other")
    assert re.search(r"FAILED +Client +There is no `yarn` command", output)
    assert re.search(f"FAILED +Write access +You may not write in {directory}", output)
    assert re.search(r"FAILED +Nodes .*can't import nbayes.*--node-python", read_output(without_packages, 1))


def test_unreachable_daemons_fail_within_a_minute(unreachable_trainings, unreachable_url):
    root, (no_yarn, *no_hdfs) = unreachable_trainings
    assert "The ResourceManager doesn't answer" in read_output(no_yarn, 1)
    for driver in no_hdfs:
        assert f"through {unreachable_url}. Is HDFS running?" in read_output(driver, 1)
    assert sorted(entry.name for entry in root.iterdir()) == ["conf", "data"]
