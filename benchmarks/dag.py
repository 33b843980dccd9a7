"""`airflow dags test` compared with the CLI, allowing for Airflow's time to run an empty DAG."""

import json
import os
import shutil
import sys
from pathlib import Path

from benchmarks.harness import (
    GB,
    MODEL,
    ROOT,
    WORK_DIRECTORY,
    Command,
    print_table,
    remove_paths,
    time_command,
    time_repeatedly,
    time_training,
)
from benchmarks.zipf import ZipfDataset

AIRFLOW_HOME = WORK_DIRECTORY / "airflow"
DAGS_DIRECTORY = AIRFLOW_HOME / "dags"
AIRFLOW = Path(sys.executable).with_name("airflow")
EMPTY_DAG = """
from airflow.sdk import DAG, task

with DAG("empty"):
    task(lambda: None, task_id="nothing")()
"""


def create_airflow_home() -> None:
    """Set up two DAGs: `empty`, and `nbayes_bench`, whose config `make_dags_test_command` writes."""
    remove_paths(AIRFLOW_HOME)
    DAGS_DIRECTORY.mkdir(parents=True)
    (DAGS_DIRECTORY / "empty.py").write_text(EMPTY_DAG)
    shutil.copy(ROOT / "dags" / "nbayes_dags.py", DAGS_DIRECTORY)
    os.environ |= {"AIRFLOW_HOME": str(AIRFLOW_HOME), "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}
    time_command([AIRFLOW, "db", "migrate"])


def make_dags_test_command(action: str = "retrain", **settings: object) -> Command:
    """Write `settings` to the pipeline config, since other Params would make an ad hoc run."""
    lines = (
        f"{key} = {json.dumps(value, default=str)}\n" for key, value in (settings | {"model": MODEL}).items()
    )
    (DAGS_DIRECTORY / "bench.toml").write_text("".join(lines))
    return [AIRFLOW, "dags", "test", "nbayes_bench", "--conf", json.dumps({"action": action})]


def time_dag_overhead() -> None:
    data = ZipfDataset(GB).get_path()
    create_airflow_home()
    empty_dag = time_repeatedly([AIRFLOW, "dags", "test", "empty"])
    dag = time_repeatedly(make_dags_test_command(data=data), lambda: remove_paths(MODEL))
    cli = time_training(data)
    limit_seconds = empty_dag.seconds + 1.2 * cli.seconds
    limit = f"{limit_seconds:.2f} s{', missed' if dag.seconds > limit_seconds else ''}"
    print_table(
        "Train on 1 GB", ("The DAG", "The CLI", "An empty DAG", "Allowed"), [(dag, cli, empty_dag, limit)]
    )
    remove_paths(AIRFLOW_HOME, MODEL)
