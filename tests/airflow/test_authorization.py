"""What a DAG run's Params may override."""

import os
import re

import pytest

from nbayes import storage
from nbayes.airflow import authorization
from nbayes.airflow.launcher.home import ALLOWED_DIRECTORIES_VARIABLE, AirflowHome
from nbayes.config.pipeline_config import PipelineConfig
from nbayes.errors import SettingError
from nbayes.storage.hdfs.connection import HdfsConnection

CONFIG = {
    "name": "tickets",
    "data": "exports/*.tsv",
    "model": "model",
    "predict": "inbox",
    "output": "predictions/",
    "suspects": "suspects.csv",
    "allowed_directories": ["shared", "s3://lake/shared", "hdfs:///shared"],
}
FILE_ONLY_VALUES = {
    "node_python": "/opt/other/python",
    "archive": "shared/environment.tar.gz",
    "jobconf": ["mapreduce.map.env=A=1"],
    "queue": "production",
    "runner": "hadoop",
    "private": False,
}


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    for name in ("exports", "inbox", "shared/2027", "shared-private", "secret"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "rows.tsv").write_text("a\tb\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    connection = HdfsConnection(("http://127.0.0.1:9870",), cluster="prod")  # never contacted
    with storage.use_connections(connection):
        yield


def authorize_run(params, airflow_option="", **config):
    configured = PipelineConfig.from_dict(CONFIG | config, os.getcwd())
    authorization.validate_param_names(params)
    requested = PipelineConfig.from_dict(configured.to_dict() | params, os.getcwd())
    authorization.validate_settings(configured, requested)
    authorization.validate_paths(configured, requested, airflow_option)
    return requested


def assert_path_rejected(key, path, airflow_option=""):
    with pytest.raises(SettingError, match=f"^{key}: .* inside an allowed directory"):
        authorize_run({key: path}, airflow_option)


@pytest.mark.parametrize(
    ("name", "value"),
    [*FILE_ONLY_VALUES.items(), ("notifier", "a.B"), ("suspects", "x.csv"), ("allowed_directories", ["/"])],
)
def test_file_only_key_is_rejected_even_if_all_paths_are_allowed(name, value):
    with pytest.raises(SettingError, match=f"^{name}: a DAG run can't override this. Set it in the TOML"):
        authorize_run({name: value}, "*")


def test_conf_may_repeat_file_only_settings_but_not_reset_them():
    requested = authorize_run(FILE_ONLY_VALUES | {"memory": "1GB", "threads": 3}, **FILE_ONLY_VALUES)
    assert (requested.settings.queue, requested.settings.threads) == ("production", 3)
    with pytest.raises(SettingError, match=r"^queue: "):
        authorize_run({"queue": None}, **FILE_ONLY_VALUES)


def test_configured_paths_are_allowed_only_for_the_same_key(tmp_path):
    (tmp_path / "inbox/link.tsv").symlink_to(tmp_path / "secret/rows.tsv")
    params = {"data": "~/exports/*.tsv", "predict": "secret/../inbox", "output": "predictions"}
    assert authorize_run(params, allowed_directories=[]).predict == (f"{tmp_path}/inbox",)
    assert_path_rejected("predict", "exports/*.tsv")
    assert_path_rejected("data", "exports")
    assert_path_rejected("output", "model")
    assert_path_rejected("model", "predictions")


@pytest.mark.parametrize("key", authorization.PATH_KEYS)
def test_path_inside_allowed_directory_is_accepted(key, tmp_path):
    expected_paths = {
        "shared/new": f"{tmp_path}/shared/new",
        "~/secret/../shared/2027": f"{tmp_path}/shared/2027",
        f"file://{tmp_path}/shared/*/rows.tsv": f"{tmp_path}/shared/*/rows.tsv",
        "s3a://lake/shared/x": "s3://lake/shared/x",
        "hdfs:/shared/x": "hdfs:///shared/x",
        "hdfs://prod/shared/x": "hdfs://prod/shared/x",
    }
    for path, expected in expected_paths.items():
        assert getattr(authorize_run({key: path}), key) in (expected, (expected,))


@pytest.mark.parametrize("key", authorization.PATH_KEYS)
def test_path_outside_allowed_directories_is_rejected(key):
    for path in (
        "secret/rows.tsv",
        "~/secret",
        "shared/../secret",
        "shared/*/../../secret",
        "shared-private/rows.tsv",
        "shared*/rows.tsv",
        "**/rows.tsv",
        "-",
        "/shared/x",
        "s3://lake/shared/../secret",
        "s3://lake/shared-private/x",
        "s3://other/shared/x",
        "gs://lake/shared/x",
        "hdfs:///shared/../secret",
        "hdfs://127.0.0.2:8020/shared/x",
    ):
        assert_path_rejected(key, path)


def test_every_path_of_a_list_is_checked():
    assert_path_rejected("data", ["shared", "exports/*.tsv", "secret"])


@pytest.mark.parametrize(
    ("link", "key", "path"),
    [
        ("shared/link", "data", "shared/link/rows.tsv"),
        ("shared/link", "data", "shared/link/../inbox"),
        ("shared/link", "data", "shared/*/rows.tsv"),
        ("shared/2027/link", "predict", "shared"),
        ("shared/link", "output", "shared/link/new.csv"),
        ("shared/new.csv.rejected.jsonl", "output", "shared/new.csv"),
        ("shared/2027/work", "model", "shared/2027"),
        ("shared/new.suspects.csv", "model", "shared/new"),
    ],
)
def test_symlink_out_of_allowed_directory_is_rejected(link, key, path, tmp_path):
    (tmp_path / link).symlink_to(tmp_path / "secret")
    assert_path_rejected(key, path)


@pytest.mark.parametrize("target", ["shared/new.csv", "predictions"])
def test_symlink_whose_sidecar_is_outside_allowed_directories_is_rejected(target, tmp_path):
    (tmp_path / "secret/link.csv").symlink_to(tmp_path / target)
    assert_path_rejected("output", "secret/link.csv")


def test_bucket_root_may_be_a_configured_path():
    assert authorize_run({"data": "s3://exports"}, data="s3://exports/").data == ("s3://exports/",)


def test_allowed_directory_may_be_a_symlink(tmp_path):
    (tmp_path / "alias").symlink_to(tmp_path / "secret")
    assert authorize_run({"data": "secret"}, allowed_directories="alias").data == (f"{tmp_path}/secret",)


def test_model_must_be_strictly_below_allowed_directory():
    assert authorize_run({"data": "s3://lake/shared"}).data == ("s3://lake/shared",)
    assert_path_rejected("model", "s3://lake/shared")


def test_airflow_option_adds_directories(tmp_path):
    params = {"data": ["secret", "shared"], "model": "s3://other/model"}
    for option in ("~/secret, s3://other", f"{tmp_path}\ns3://other/", "*"):
        assert authorize_run(params, option).model == "s3://other/model"
    assert_path_rejected("model", "s3://other/model", "/")
    assert_path_rejected("output", "-", "/")


def test_invalid_directories_and_paths_are_reported():
    for option in ("relative", "/srv/*"):
        with pytest.raises(SettingError, match=re.escape(f"or only *, not {option!r}")):
            authorize_run({}, option)
    for directory in ("", "*"):
        with pytest.raises(SettingError, match=r"^allowed_directories: expected a directory"):
            authorize_run({}, allowed_directories=[directory])
    with pytest.raises(SettingError, match="NUL character"):
        authorize_run({"data": "shared/\0"})


def test_run_id_is_never_a_parent_directory():
    assert authorization.sanitize_run_id("..") == "-"
    assert authorization.sanitize_run_id("manual__2027-01-05T02:00:00.5") == "manual__2027-01-05T02-00-00.5"


def test_private_airflow_allows_all_paths_unless_restricted(tmp_path, monkeypatch):
    monkeypatch.delenv(ALLOWED_DIRECTORIES_VARIABLE, raising=False)
    assert AirflowHome("home", tmp_path).environment[ALLOWED_DIRECTORIES_VARIABLE] == "*"
    monkeypatch.setenv(ALLOWED_DIRECTORIES_VARIABLE, "/srv")
    assert AirflowHome("home", tmp_path).environment[ALLOWED_DIRECTORIES_VARIABLE] == "/srv"


def test_dags_test_rejects_output_outside_allowed_directories(site):
    site.environment[ALLOWED_DIRECTORIES_VARIABLE] = str(site.directory / "shared")
    assert not site.run_dag(output="secret/out.jsonl", private=True, jobconf=[], node_python=None)
    assert f"output: {site.directory}/secret/out.jsonl doesn't resolve to a path inside" in site.log
    assert f"({site.directory}/shared)" in site.log
    assert site.query("select max(try_number) from task_instance") == [(1,)]
    assert not (site.directory / "model").exists()
    assert not (site.directory / "secret/out.jsonl").exists()
