"""The task graph, and a DAG for each pipeline config. pipeline/run.py defines what the tasks do."""

import sys
from pathlib import Path

from airflow.sdk import DAG

from nbayes.airflow import tasks
from nbayes.airflow.configs import read_config_directory
from nbayes.airflow.definition import create_dag, create_error_dag
from nbayes.config.pipeline_config import PipelineConfig
from nbayes.errors import NBayesError


def add_tasks(config: PipelineConfig) -> None:
    """Add the tasks of `config`, and their dependencies, to the current DAG."""
    plan = tasks.plan_training()
    counting = [tasks.count_classes(), tasks.count_terms()]
    gate = tasks.apply_promotion_gate()
    plan >> counting >> tasks.build_dictionary() >> gate

    # This leaf fails the DAG run when training fails, since prediction goes ahead and may succeed.
    announcement = tasks.announce_promotion(config, gate)

    pass_indices = gate >> tasks.plan_prediction()
    scoring = tasks.score_shard.expand(shard=pass_indices)
    combiner = scoring >> tasks.commit_predictions()

    # Runs after a failure too, but never while a task that is parallel to the failed one is still running.
    clean_up = [*counting, announcement, scoring, combiner] >> tasks.clean_up().as_teardown()

    if config.suspects:
        gate >> tasks.list_label_issues() >> clean_up

    if config.wait_for:
        tasks.create_data_sensor(config) >> plan


def build_dags(config_directory: Path) -> dict[str, DAG]:
    """Return a DAG by id for each TOML file in `[nbayes] classifiers` or else in `config_directory`."""
    dags = {}
    for dag_id, config in read_config_directory(config_directory).items():
        try:
            if isinstance(config, NBayesError):
                raise config
            with create_dag(dag_id, config) as dags[dag_id]:
                add_tasks(config)
        except NBayesError as error:
            dags[dag_id] = create_error_dag(dag_id, error)
    return dags


def __getattr__(name: str) -> dict[str, DAG]:
    """Provide `DAGS` for the importing file's directory. In a DAG bundle, only that locates the configs."""
    if name != "DAGS":
        raise AttributeError(name)
    importer = sys._getframe(1).f_globals.get("__file__")
    return build_dags(Path(importer).absolute().parent if importer else Path.cwd())
