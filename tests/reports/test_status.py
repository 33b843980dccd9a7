"""The report's status after each outcome of a pipeline run. It must never be wrongly "good"."""

import shlex
import stat

import pytest

import nbayes
from nbayes.config.pipeline_config import PipelineConfig
from nbayes.pipeline.context import RunContext
from nbayes.pipeline.recording import RunRecorder
from nbayes.registry.model_registry import ModelRegistry
from nbayes.reports.html.content import Report
from nbayes.reports.status import get_model_status
from tests.support import generate_documents, run_cli, run_config, shuffle_labels, write_config, write_tsv


@pytest.fixture
def config_file(tmp_path):
    """A pipeline config in `tmp_path` that has run once."""
    config_file = write_config(tmp_path)
    run_config(config_file)
    return config_file


def get_status(directory, version=None):
    return Report.from_registry(ModelRegistry(directory / "m"), version).status


def get_advised_commands(directory):
    return [command for notice in get_status(directory).notices for _, command in notice.advice if command]


def add_training_file(directory, seed, rows=None):
    write_tsv(directory / f"labelled/{seed}.tsv", rows or generate_documents(seed, 300))


def test_status_is_good_after_run_with_unchanged_data(config_file, tmp_path):
    write_tsv(tmp_path / "new/a.tsv", generate_documents(7, 50))
    run_config(config_file)
    status = get_status(tmp_path)
    assert status[:2] == ("Version 1 is serving, and all is well.", "good")
    messages = {notice.topic: notice.message for notice in status.notices}
    assert messages["Training"].startswith("Nothing had changed since version 1.")
    [output] = tmp_path.glob("out/*.jsonl")
    assert messages["Prediction"] == f"Version 1 scored 50 rows. The predictions are in {output}"
    assert get_advised_commands(tmp_path) == []  # There is no version to roll back to.


def test_status_shows_training_failure_until_a_run_succeeds(config_file, tmp_path):
    (tmp_path / "labelled/bad.csv").write_text("a,b\n1,2\n")
    with pytest.raises(nbayes.NBayesError) as raised:
        run_config(config_file)
    status = get_status(tmp_path)
    assert status[:2] == ("Version 1 is serving, but the last training failed.", "bad")
    assert status.notices[0].details[0].startswith(str(raised.value)[:30])
    (tmp_path / "labelled/bad.csv").unlink()
    run_config(config_file)
    assert get_status(tmp_path).severity == "good"


def test_failure_record_and_report_inherit_permissions_of_quoted_data(config_file, tmp_path):
    write_tsv(tmp_path / "labelled/bad.csv", [("secret", "cells")] * 2 + [("a", "b")]).chmod(0o600)
    with pytest.raises(nbayes.NBayesError):
        run_config(config_file)
    assert run_cli("report", "--model", tmp_path / "m", "--output", tmp_path / "r.html").returncode == 0
    for path in ("m/last-runs/train.json", "r.html"):
        assert stat.S_IMODE((tmp_path / path).stat().st_mode) & 0o077 == 0


def test_status_shows_killed_run_and_corrupt_run_record(config_file, tmp_path):
    context = RunContext("train", [], tmp_path / "m", PipelineConfig.read(config_file).settings)
    RunRecorder("train", context).start()
    assert get_status(tmp_path)[:2] == ("Version 1 is serving, but the last training hasn't ended.", "warn")
    (tmp_path / "m/last-runs/train.json").write_text("{")
    assert get_status(tmp_path).severity == "bad"


def test_status_flags_corruption_of_serving_version(config_file, tmp_path):
    assert not any(notice.reports_corruption for notice in get_status(tmp_path).notices)
    (tmp_path / "m/versions/000001/manifest.json").write_text("{")
    registry = ModelRegistry(tmp_path / "m")
    assert get_model_status(registry, registry.promotion_log.read_entries(), {}).notices[0].reports_corruption


def test_status_shows_drift_and_prediction_failure(config_file, tmp_path):
    write_tsv(tmp_path / "new/a.tsv", [("c0", "quite other words")] * 50)
    run_config(config_file)
    assert get_status(tmp_path)[:2] == ("Version 1 is serving, but the new rows have drifted.", "warn")
    (tmp_path / "new/b.csv").write_text("a,b\n1,2\n")
    with pytest.raises(nbayes.NBayesError):
        run_config(config_file)
    assert get_status(tmp_path)[:2] == ("Version 1 is serving, but the last prediction failed.", "bad")
    run_config(write_config(tmp_path, data="labelled", predict=[]))
    assert get_status(tmp_path).severity == "good"


def test_refused_version_keeps_its_status_after_later_promotion(config_file, tmp_path):
    add_training_file(tmp_path, 1, shuffle_labels(generate_documents(1, 300)))
    with pytest.raises(nbayes.Refused):
        run_config(config_file)
    assert get_status(tmp_path)[:2] == ("Version 1 is serving, but the newest version was refused.", "bad")
    add_training_file(tmp_path, 1)
    run_config(config_file)
    assert get_status(tmp_path).severity == "good"
    status = get_status(tmp_path, 2)
    assert status[:2] == ("Version 2 was refused.", "bad")
    assert "look scrambled" in " ".join(status.notices[0].details)
    assert get_status(tmp_path, 1)[:2] == ("Version 1 served until it was replaced.", "muted")


def test_advised_commands_succeed(config_file, tmp_path):
    add_training_file(tmp_path, 1)
    run_config(config_file)
    [rollback_command] = get_advised_commands(tmp_path)
    assert run_cli(*shlex.split(rollback_command)[1:]).returncode == 0
    assert get_status(tmp_path)[:2] == ("Version 1 is serving, but later nights will be refused.", "warn")
    [unpin_command] = get_advised_commands(tmp_path)
    assert run_cli(*shlex.split(unpin_command)[1:]).returncode == 0
    assert get_advised_commands(tmp_path) == []
    add_training_file(tmp_path, 2)
    run_config(config_file)
    assert get_status(tmp_path).headline == "Version 3 is serving, and all is well."


def test_status_orders_problems_by_severity(config_file, tmp_path):
    add_training_file(tmp_path, 1, generate_documents(1, 300, classes=3, first_class=4))
    nbayes.train(
        tmp_path / "labelled", tmp_path / "m", method="multinomial", gate=False, target_precision=0.9999
    )
    status = get_status(tmp_path)
    assert status.severity == "bad"
    assert [notice.problem for notice in status.notices if notice.problem] == [
        "it misses a target",
        "live accuracy has fallen",
        "its columns or classes have changed",
    ]


def test_label_issues_are_reported_and_edited_file_is_backed_up(tmp_path):
    config_file = write_config(tmp_path, suspects="suspects.csv")
    issues_file = tmp_path / "suspects.csv"
    run_config(config_file)
    run_config(config_file)
    record = Report.from_registry(ModelRegistry(tmp_path / "m")).label_issue_run
    issue = record.top_label_issues[0]
    lines = issues_file.read_text().splitlines(keepends=True)
    assert lines[1].startswith(f"{issue.id},{issue.likelier_label},{issue.given_label},")
    assert record.suspects == len(lines) - 1
    assert not list(tmp_path.glob("edited-*"))

    edited_text = "".join(lines[:2])
    issues_file.write_text(edited_text)
    run_config(config_file)
    assert [backup.read_text() for backup in tmp_path.glob("edited-*")] == [edited_text]
    assert issues_file.read_text() == "".join(lines)
    nbayes.purge(tmp_path / "m")
    assert Report.from_registry(ModelRegistry(tmp_path / "m")).label_issue_run is None
