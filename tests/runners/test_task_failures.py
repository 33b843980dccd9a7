"""How an error crosses from a Hadoop task to the driver, which needs no cluster."""

from pathlib import Path

import pytest

from nbayes import errors, messages, storage
from nbayes.config.resources import Resources
from nbayes.jobs.base import JobConfig
from nbayes.runners.hadoop import failures, task
from nbayes.runners.hadoop.client import ClusterUnreachableError


def send_to_driver(error, job_directory, tracking_url=None):
    report_path = f"{job_directory}/{failures.REPORT_DIRECTORY}/report.json"
    storage.write_json(report_path, task.build_failure_report(error))
    return failures.make_job_error("ClassPrior", str(job_directory), [], tracking_url)


@pytest.mark.parametrize(
    "error",
    [
        errors.SettingError("expected at most 5", setting="top", value=9),
        errors.FileChangedError("a.csv", "it has changed."),
        errors.UnsupportedFormatVersionError("upgrade nbayes"),
        errors.DataError("no rows"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_task_error_keeps_class_fields_and_message(tmp_path, error):
    received = send_to_driver(error, tmp_path, "http://localhost/1")
    assert type(received) is type(error)
    assert vars(received) == vars(error)
    assert str(received) == f"{error}\nThe application: http://localhost/1"
    assert failures.has_permanent_failure(str(tmp_path))


def test_task_error_value_without_json_type_becomes_text(tmp_path):
    error = errors.SettingError("expected a file", setting="archive", value=Path("/a"))
    assert send_to_driver(error, tmp_path).value == "/a"


@pytest.mark.parametrize("error", [ClusterUnreachableError("no answer"), KeyError(1)])
def test_cluster_and_unexpected_errors_may_be_retried(tmp_path, error):
    assert type(send_to_driver(error, tmp_path)) is errors.ClusterError
    assert not failures.has_permanent_failure(str(tmp_path))


def test_job_config_passes_option_syntax_to_tasks(tmp_path, monkeypatch):
    path = f"{tmp_path}/job-config.json"
    monkeypatch.setattr(messages, "uses_option_syntax", True)
    storage.write_json(path, JobConfig(Resources(str(tmp_path), 1, 1 << 30), None))
    monkeypatch.setattr(messages, "uses_option_syntax", False)
    storage.read_json(path, JobConfig[None]).apply()
    assert messages.format_setting("top", 3) == "--top 3"
