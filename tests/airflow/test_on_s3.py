"""The DAG on S3, with tasks that have no local disk in common."""

import json

import pytest

from nbayes import storage
from tests.s3_server import KEY, SECRET

# Each task starts with an empty disk, as it would in a separate container.
TASK_POLICY = """
import os, shutil, tempfile

def reset_disk(context):
    tempfile.tempdir = os.path.join(os.environ["TMPDIR"], "disk")
    shutil.rmtree(tempfile.tempdir, ignore_errors=True)
    os.mkdir(tempfile.tempdir)
    print("a fresh disk for", context["task"].task_id)

def task_policy(task):
    task.on_execute_callback = [reset_disk]
"""


def list_files(directory):
    return sorted(
        file
        for entries in storage.DirectoryListing(directory).directories.values()
        for file in entries
        if not file.is_directory
    )


@pytest.mark.slow
def test_dag_runs_on_s3_without_local_state_or_leaked_credentials(site, s3, s3_environment):
    for name in ("labelled/train.tsv", "new/test.tsv"):
        storage.copy(f"{site.directory}/{name}", f"{s3}/{name}")
    (site.home / "config").mkdir()
    (site.home / "config/airflow_local_settings.py").write_text(TASK_POLICY)
    extra = {"endpoint_url": s3_environment["AWS_ENDPOINT_URL"], "region_name": "us-east-1"}
    site.environment = {
        name: value for name, value in site.environment.items() if not name.startswith("AWS_")
    }
    site.environment["AIRFLOW_CONN_LAKE"] = json.dumps(
        {"conn_type": "aws", "login": KEY, "password": SECRET, "extra": extra}
    )
    paths = {
        "data": "labelled",
        "model": "model",
        "predict": "new",
        "output": "out",
        "wait_for": "new/test.tsv",
    }
    site.write_config(s3_connection="lake", shards=2, **{key: f"{s3}/{path}" for key, path in paths.items()})

    assert site.run_dag(scratch=True), site.log
    assert [storage.get_name(file.path) for file in list_files(s3)] == ["train.tsv", "test.tsv"]
    assert site.run_dag(), site.log
    assert "a fresh disk for Combiner" in site.log
    assert site.get_task_states("PredictProbability") == ["success"] * 2
    assert sum(not entry.is_directory for entry in storage.list_directory(f"{s3}/out")) == 1
    stored_contents = [bytes(storage.read(file.path, 0, file.size)) for file in list_files(s3)]
    stored_contents += [path.read_bytes() for path in site.home.rglob("*") if path.is_file()]
    assert not any(SECRET.encode() in content for content in (site.log.encode(), *stored_contents))
