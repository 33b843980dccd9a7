"""However the driver terminates, its YARN applications are killed."""

import os
import signal
import subprocess

import pytest

import nbayes
from nbayes import storage
from tests.hadoop.support import (
    HADOOP_OPTIONS,
    find_application,
    list_staged_files,
    read_learned_counts,
    read_output,
    wait_until,
    write_dataset,
)


@pytest.fixture
def start_training(tmp_path, node, start_driver):
    data = write_dataset(tmp_path / "data", row_count=600)
    options = [
        "--model",
        tmp_path / "model",
        "--method",
        "multinomial",
        *HADOOP_OPTIONS,
        *node.write_blocking_python(),
    ]
    return lambda: start_driver("train", data, *options)


def get_states(application_ids):
    return {find_application(application_id)["state"] for application_id in application_ids}


def test_ctrl_c_kills_both_counting_jobs_and_leaves_nothing(tmp_path, node, start_training):
    staged_before = list_staged_files()
    driver = start_training()
    application_ids = node.wait_for_applications(2)
    (run,) = list_staged_files() - staged_before
    assert subprocess.check_output(["hadoop", "fs", "-stat", "%a", storage.get_parent(run)]) == b"700\n"
    assert len(storage.list_directory(f"{run}/copies")) == 3  # each data file once, and the tasks' script

    os.killpg(driver.pid, signal.SIGINT)
    assert "Traceback" not in read_output(driver, 1)
    assert get_states(application_ids) == {"KILLED"}
    assert list_staged_files() <= staged_before
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(("signal_number", "status"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_signal_kills_prediction_job(tmp_path, node, start_driver, signal_number, status):
    data = write_dataset(tmp_path / "data", row_count=600)
    nbayes.train(data, tmp_path / "model", method="multinomial")
    options = ["--output", tmp_path / "out", *HADOOP_OPTIONS, *node.write_blocking_python()]
    driver = start_driver("predict", data, "--model", tmp_path / "model", *options)
    application_ids = node.wait_for_applications(1)
    driver.send_signal(signal_number)
    read_output(driver, status)
    wait_until(lambda: get_states(application_ids) == {"KILLED"})
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_retry_kills_orphaned_jobs_before_starting(tmp_path, node, start_training):
    staged_before = list_staged_files()
    driver = start_training()
    orphans = node.wait_for_applications(2)
    # Kill the driver with its clients and watchdogs, as if its machine had failed.
    children = subprocess.check_output(["pgrep", "-P", str(driver.pid)]).split()
    driver.send_signal(signal.SIGSTOP)
    for process in [*map(int, children), driver.pid]:
        os.kill(process, signal.SIGKILL)
    read_output(driver, -9)
    assert get_states(orphans) == {"RUNNING"}

    retry = start_training()
    new_applications = node.wait_for_applications(4)[2:]
    node.resume()
    read_output(retry)
    assert get_states(orphans) == {"KILLED"}
    last_end_time = max(find_application(application_id)["finishedTime"] for application_id in orphans)
    assert last_end_time <= min(
        find_application(application_id)["startedTime"] for application_id in new_applications
    )
    nbayes.train(tmp_path / "data", tmp_path / "local", method="multinomial")
    assert read_learned_counts(tmp_path / "model", tmp_path) == read_learned_counts(
        tmp_path / "local", tmp_path
    )
    assert list_staged_files() <= staged_before
