import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NOTIFIER = """
from airflow.sdk import BaseNotifier

class FileNotifier(BaseNotifier):
    template_fields = ("text",)

    def __init__(self, path, text):
        super().__init__()
        self.path = path
        self.text = text

    def notify(self, context):
        with open(self.path, "a") as file:
            print(self.text, file=file)
"""


class AirflowSite:
    """An Airflow installation with the checkout's DAG file, and a copy of the example data."""

    def __init__(self, directory):
        self.directory = directory
        self.home = directory / "home"
        self.environment = {name: value for name, value in os.environ.items() if "AIRFLOW" not in name} | {
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags"),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__NBAYES__CLASSIFIERS": str(directory),
            "AIRFLOW__NBAYES__ALLOWED_DIRECTORIES": str(directory),
            "TMPDIR": str(directory / "tmp"),
        }
        for name in ("tmp", "labelled", "new"):
            (directory / name).mkdir()
        shutil.copy(ROOT / "examples/tickets/train.tsv", directory / "labelled")
        shutil.copy(ROOT / "examples/tickets/test.tsv", directory / "new")

    def write_config(self, name="tickets", **keys):
        keys = {"data": "labelled", "model": "model", "predict": "new", "output": "predictions"} | keys
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in keys.items()]
        (self.directory / f"{name}.toml").write_text("".join(lines))

    def add_file_notifier(self):
        """Give the pipeline config a notifier that writes to the returned file."""
        (self.directory / "file_notifier.py").write_text(NOTIFIER)
        self.write_config(
            **{
                "notifier": "file_notifier.FileNotifier",
                "notifier_options.path": str(self.directory / "notifications.txt"),
                "notifier_options.text": "{{ nbayes.classifier }} {{ nbayes.event }}: {{ nbayes.message }}",
            }
        )
        return self.directory / "notifications.txt"

    def start_python(self, *arguments, **options):
        return subprocess.Popen(
            [sys.executable, *arguments],
            cwd=self.directory,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **options,
        )

    def run_python(self, *arguments):
        with self.start_python(*arguments) as process:
            try:
                self.log = process.communicate(timeout=300)[0]
            finally:
                process.kill()
        return process.returncode

    def run_dag(self, **conf):
        """Return whether `airflow dags test` passes."""
        return not self.run_python(
            "-m", "airflow", "dags", "test", "nbayes_tickets", "--conf", json.dumps(conf)
        )

    def query(self, sql):
        with closing(sqlite3.connect(self.home / "airflow.db")) as database:
            return database.execute(sql).fetchall()

    def get_task_states(self, task_id):
        """Return the states of the last try of each `task_id` instance in the last DAG run."""
        last_run_query = "select run_id from dag_run order by id desc limit 1"
        condition = f"task_id = '{task_id}' and run_id = ({last_run_query})"
        tries = self.query(f"select try_number, state from task_instance where {condition}")
        return [state for try_number, state in tries if try_number == max(tries)[0]]

    def list_promoted_versions(self):
        return [json.loads(extra)["version"] for (extra,) in self.query("select extra from asset_event")]

    def list_outputs(self):
        return sorted((self.directory / "predictions").glob("*.jsonl"))

    def list_temporary_files(self):
        return [*self.directory.glob("model/work/*"), *self.directory.glob("tmp/*nbayes*")]


@pytest.fixture(scope="session")
def migrated_home(tmp_path_factory):
    site = AirflowSite(tmp_path_factory.mktemp("migrated"))
    assert site.run_python("-m", "airflow", "db", "migrate") == 0, site.log
    return site.home


@pytest.fixture
def site(tmp_path, migrated_home):
    site = AirflowSite(tmp_path)
    site.home.mkdir()
    for file in migrated_home.glob("airflow.db*"):
        shutil.copy(file, site.home)
    site.write_config()
    return site
