"""The runner's parts: staging, and what tasks tell Hadoop."""

import logging
import os
import re
import socket
import sys
from collections import Counter

import pytest

from nbayes import storage
from nbayes.config.settings import Settings
from nbayes.errors import ClusterError, InputChangedError
from nbayes.readers.discovery import discover_files
from nbayes.readers.splits import ReadOptions, Split
from nbayes.runners.hadoop.client import JobClient
from nbayes.runners.hadoop.doctor import ReportEnvironment
from nbayes.runners.hadoop.runner import HadoopRunner
from nbayes.runners.hadoop.staging import Staging
from tests.hadoop.sorting_job import Sorting
from tests.hadoop.support import read_content


@pytest.fixture
def make_runner(tmp_path):
    def make_runner(**settings):
        return HadoopRunner(
            Settings(runner="hadoop", **settings), f"{tmp_path}/{tmp_path.name}-{os.getpid()}"
        )

    yield make_runner
    make_runner().clean_up()


def make_split(path):
    (file,) = discover_files([str(path)])
    return Split((file,), (ReadOptions(),), file.size)


def test_outcome_is_found_after_client_crash(make_runner, monkeypatch):
    def run_and_crash(client, command):
        run(client, ["sh", "-c", '"$@" 2>&1 | grep "The url to track the job"; exit 1', "sh", *command])

    run = JobClient.run
    monkeypatch.setattr(JobClient, "run", run_and_crash)
    assert make_runner().run(ReportEnvironment, None, [None])[0][0] == socket.gethostname()
    with pytest.raises(ClusterError, match="too large for this cluster"):
        make_runner(memory="20GB").run(ReportEnvironment, None, [None])


def test_file_is_staged_once_and_only_if_unchanged(tmp_path, directory, write_file, make_runner):
    (path := tmp_path / "a: b.txt").write_text("one")
    split = make_split(path)
    (copy,) = make_runner().stage_split(split).files
    change_token = storage.stat(copy.path).change_token
    assert make_runner().stage_split(split).files == (copy,)
    assert storage.stat(copy.path).change_token == change_token
    assert read_content(copy.path) == b"one"
    assert copy.name == str(path)

    path.write_text("two")
    planned_split = make_split(path)
    path.write_text("three")
    with pytest.raises(InputChangedError):
        make_runner().stage_split(planned_split)
    hdfs_split = make_split(write_file(f"{directory}/a", b"one"))
    assert make_runner().stage_split(hdfs_split) == hdfs_split


def test_archive_is_copied_only_if_hadoop_would_reject_its_name(tmp_path, directory, write_file):
    staging = Staging(f"{directory}/{tmp_path.name}")
    plain_path = write_file(f"{directory}/a.tar.gz", b"one")
    assert staging.stage_for_distributed_cache(plain_path) == plain_path
    copy = staging.stage_for_distributed_cache(write_file(f"{directory}/a, b.tar.gz", b"two"))
    assert re.fullmatch(r"[\w:/.]+\.tar\.gz", copy)
    assert read_content(copy) == b"two"
    staging.clean_up()


def test_tasks_get_even_keys_and_settings_and_report_counters(node, make_runner, caplog, monkeypatch):
    (node.directory / "tests/hadoop").mkdir(parents=True)
    storage.copy(sys.modules[Sorting.__module__].__file__, f"{node.directory}/tests/hadoop/sorting_job.py")
    _, python = node.write_python("export PYTHONPATH=$here")
    monkeypatch.setenv("SOME_PASSWORD", "hunter2")
    runner = make_runner(
        memory="100MB",
        threads=3,
        node_python=str(python),
        jobconf=("mapreduce.job.reduces=3", "my.own=a b=c"),
    )
    with caplog.at_level(logging.DEBUG):
        output = dict(runner.run(Sorting, None, [["x" * 5_000_000, 24]], key_count=24))

    assert Counter(environment["mapreduce_task_partition"] for environment in output.values()) == {
        "0": 8,
        "1": 8,
        "2": 8,
    }
    environment = output[0]
    assert (environment["mapreduce_map_memory_mb"], environment["mapreduce_reduce_cpu_vcores"]) == (
        "834",
        "3",
    )
    assert environment["my_own"] == "a b=c"
    assert "'Input bytes read': 5000000" in caplog.text
    assert "Tasks had to compile kernels" in caplog.text
    assert "hunter2" not in caplog.text + str(environment)
