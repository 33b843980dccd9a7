"""The DAG, with its data, model and predictions on HDFS and its jobs on YARN."""

import json
import socket
import subprocess
from pathlib import Path

import pytest
import requests

import nbayes
from nbayes import storage
from nbayes.airflow.launcher.home import AirflowHome
from scripts.run_example import DAG_TEST_LOG, run_dag_test
from tests.hadoop.support import (
    find_application,
    list_staged_files,
    read_content,
    read_learned_counts,
    read_output,
    wait_until,
    write_dataset,
)


def write_pipeline_config(directory, **values):
    file = Path(directory, "news.toml")
    values |= {"runner": "hadoop", "schedule": ""}
    file.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items()))
    return file


def test_dag_on_yarn_matches_local_runner(tmp_path, directory, write_file, monkeypatch):
    data = write_dataset(f"{directory}/data", row_count=1000)
    model = f"{directory}/model"
    output = f"{directory}/预测 #1.jsonl"
    settings = {"shards": 3, "memory": "512MB"}
    paths = {"data": data, "model": model, "predict": data, "output": output}
    success_marker = write_file(f"{data}/_SUCCESS", b"")
    file = write_pipeline_config(tmp_path, **paths, **settings, top=4, wait_for=success_marker)
    monkeypatch.setenv("AIRFLOW_CONN_WEBHDFS_DEFAULT", "webhdfs://nightly:hunter2@localhost:9870")
    subprocess.run(["hadoop", "fs", "-chmod", "777", directory], check=True)
    home = AirflowHome(str(tmp_path / "airflow"), file)
    run_dag_test(home, "nbayes_news", {})

    nbayes.train(data, tmp_path / "local", **settings)
    nbayes.predict(data, tmp_path / "local", tmp_path / "local.jsonl", top=4)
    assert read_learned_counts(model, tmp_path) == read_learned_counts(tmp_path / "local", tmp_path)
    assert read_content(output) == read_content(tmp_path / "local.jsonl")
    log = home.get_log_path(DAG_TEST_LOG).read_text()
    assert log.count("PredictProbability is on the cluster") == 3
    assert "hunter2" not in log
    assert not storage.list_directory("hdfs:///user/nightly/.nbayes")
    assert not storage.list_directory(f"{model}/work")
    assert storage.exists("hdfs:///user/nightly/.nbayes")  # The jobs ran as the connection's user.


@pytest.mark.slow
def test_clearing_task_kills_its_application(tmp_path, node, start_driver):
    data = write_dataset(tmp_path / "data", row_count=600)
    _, python = node.write_blocking_python()
    nbayes.train(data, tmp_path / "model", method="multinomial")
    file = write_pipeline_config(
        tmp_path, data=data, model="model", predict=data, output="out.jsonl", node_python=str(python)
    )
    with socket.create_server(("127.0.0.1", 0)) as free_socket:
        port = free_socket.getsockname()[1]
    staged_before = list_staged_files()
    server = start_driver("ui", file, "--port", port, "--home", tmp_path / "airflow")
    try:
        password = next(line.split()[1] for line in server.stdout if line.startswith("Password"))
        api = requests.Session()
        login = api.post(
            f"http://127.0.0.1:{port}/auth/token", json={"username": "admin", "password": password}
        )
        api.headers["Authorization"] = f"Bearer {login.json()['access_token']}"
        dag = f"http://127.0.0.1:{port}/api/v2/dags/nbayes_news"
        run = {"dag_run_id": "one", "logical_date": None, "conf": {"action": "predict"}}
        api.post(f"{dag}/dagRuns", json=run).raise_for_status()
        (application_id,) = node.wait_for_applications(1)

        clear_request = {"dag_run_id": "one", "task_ids": ["PredictProbability"], "only_failed": False}
        api.post(f"{dag}/clearTaskInstances", json=clear_request | {"dry_run": False}).raise_for_status()
        wait_until(lambda: find_application(application_id)["state"] == "KILLED")
        node.resume()
        wait_until(lambda: api.get(f"{dag}/dagRuns/one").json()["state"] in ("success", "failed"))
    finally:
        server.terminate()
        read_output(server, 143)
    nbayes.predict(data, tmp_path / "model", tmp_path / "local.jsonl")
    assert read_content(tmp_path / "out.jsonl") == read_content(tmp_path / "local.jsonl")
    assert list_staged_files() <= staged_before
