"""Complete DAG runs, with `airflow dags test`."""

import json
from pathlib import Path

import pytest

import nbayes

NEWS = Path(__file__).parents[3] / "shared/data/text/20news"


def test_dag_promotes_then_skips_unchanged_data_then_predicts_after_refusal(site):
    notifications = site.add_file_notifier()
    assert site.run_dag(shards=3), site.log
    assert site.get_task_states("PredictProbability") == ["success"] * 3
    nbayes.train(site.directory / "labelled", site.directory / "plain", shards=3)
    nbayes.predict(site.directory / "new", site.directory / "plain", site.directory / "plain.jsonl")
    (output,) = site.list_outputs()
    assert read_predictions(output) == read_predictions(site.directory / "plain.jsonl")
    assert site.list_promoted_versions() == [1]

    assert site.run_dag(shards=3), site.log
    assert site.list_outputs() == [output]

    train_path = site.directory / "labelled/train.tsv"
    train_path.write_text("".join(train_path.read_text().splitlines(keepends=True)[:20]))
    (site.directory / "new/more.txt").write_text("My parcel is late.\n" * 60)
    assert not notifications.exists()
    assert not site.run_dag(shards=3)
    assert "Version 2 was refused" in site.log
    assert site.list_outputs()[1].name.endswith("-v1.jsonl")
    assert [label for _, label, _ in read_predictions(site.list_outputs()[1])] == ["shipping"] * 60
    refusal, drift = [line for line in notifications.read_text().splitlines() if line.startswith("tickets")]
    assert refusal.startswith("tickets refusal: Version 2 was refused")
    assert drift.startswith("tickets drift: the mix of classes")
    assert site.list_promoted_versions() == [1]
    assert not site.list_temporary_files()


def test_dag_reports_targets_and_lists_label_issues(site):
    site.write_config(suspects="suspects.csv", target_recall=["shipping=0.6"], target_precision=0.6)
    assert site.run_dag(shards=2), site.log
    assert "For a recall of 60% of 'shipping'" in site.log
    assert (site.directory / "suspects.csv").read_text().startswith("id,label,given_label,margin,reasons")
    assert not site.list_temporary_files()


@pytest.mark.slow
def test_scratch_run_leaves_live_model_untouched(site):
    assert site.run_dag(scratch=True, min_accuracy=0.5), site.log
    assert site.get_task_states("Combiner") == ["success"]
    assert not site.run_dag(scratch=True, min_accuracy=1)
    assert "is below 100.0%" in site.log
    assert not any((site.directory / name).exists() for name in ("model", "predictions"))
    assert not site.list_promoted_versions()
    assert not site.list_temporary_files()


def test_unknown_param_fails_without_retries(site):
    notifications = site.add_file_notifier()
    assert not site.run_dag(shard=3)
    assert notifications.read_text().startswith("tickets failure: ")
    assert "Unknown setting 'shard'. Did you mean 'shards'?" in site.log
    assert site.query("select max(try_number) from task_instance") == [(1,)]
    assert not (site.directory / "model").exists()


@pytest.mark.skipif(not NEWS.exists(), reason=f"{NEWS} is absent")
@pytest.mark.slow
def test_dag_with_four_shards_matches_one_shard_on_20news(site):
    site.write_config(allowed_directories=[str(NEWS)])
    data = str(NEWS / "train.tsv.gz")
    new = str(NEWS / "test.tsv.gz")
    assert site.run_dag(data=data, predict=new, output="news.jsonl", method="complement", shards=4), site.log
    assert site.get_task_states("PredictProbability") == ["success"] * 4
    nbayes.train(data, site.directory / "plain", method="complement", shards=1)
    nbayes.predict(new, site.directory / "plain", site.directory / "plain.jsonl")
    assert read_predictions(site.directory / "news.jsonl") == read_predictions(site.directory / "plain.jsonl")


def test_stock_hdfs_connection_defers_to_hadoop_configuration(site):
    script = """
import os
from airflow.utils.db import get_default_connections
from nbayes.airflow.connections import get_hdfs_connection
from nbayes.config.pipeline_config import PipelineConfig

config = PipelineConfig.from_dict({"name": "a", "data": "hdfs:///a", "model": "m"}, ".")
(connection,) = [default for default in get_default_connections() if default.conn_id == "webhdfs_default"]
os.environ["AIRFLOW_CONN_WEBHDFS_DEFAULT"] = connection.as_json()
assert get_hdfs_connection(config) is None

connection.host = "127.0.0.1"
os.environ["AIRFLOW_CONN_WEBHDFS_DEFAULT"] = connection.as_json()
environment = dict(os.environ)
assert get_hdfs_connection(config) is not None
assert dict(os.environ) == environment  # Another DAG's tasks must not inherit the connection.
"""
    assert site.run_python("-c", script) == 0, site.log


def read_predictions(file):
    rows = map(json.loads, file.read_text().splitlines())
    return [(row["id"], row["prediction"], row["probability"]) for row in rows]
