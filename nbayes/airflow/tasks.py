"""The DAG's tasks, each of which runs its stage of pipeline/run.py. Any of them may be cleared and rerun."""

from contextlib import ExitStack
from datetime import timedelta
from typing import Any

from airflow.sdk import Asset, BaseOperator, get_current_context, task
from airflow.sdk.exceptions import AirflowSkipException

from nbayes import storage
from nbayes.airflow.connections import get_wait_for_path
from nbayes.airflow.dag_run import PipelineDagRun
from nbayes.airflow.notifications import notify
from nbayes.airflow.sensor import DataSensor
from nbayes.airflow.summary import write_dag_run_note
from nbayes.airflow.task_context import open_dag_run
from nbayes.config.pipeline_config import PipelineConfig, make_dag_id
from nbayes.messages import get_logger

log = get_logger(__name__)


def create_data_sensor(config: PipelineConfig) -> BaseOperator:
    return DataSensor(
        task_id="wait_for_data",
        filepath=get_wait_for_path(config),
        timezone=config.timezone,
        mode="reschedule",
        timeout=timedelta(hours=12),  # well before the next daily run
    )


@task(task_id="plan_training")
def plan_training() -> None:
    """Run the preflight checks, list the files, and choose the features to count."""
    with open_dag_run() as dag_run:
        if not dag_run.trains:
            raise AirflowSkipException("This run only predicts.")
        dag_run.run_task("plan_training")


@task(task_id="ClassPrior")
def count_classes() -> None:
    """Read the labels, and count the rows of each class."""
    with open_dag_run() as dag_run:
        dag_run.run_task("ClassPrior")


@task(task_id="ConditionalProbability")
def count_terms() -> None:
    """Count each term, by class and in total."""
    with open_dag_run() as dag_run:
        dag_run.run_task("ConditionalProbability")


@task(task_id="build_dictionary")
def build_dictionary() -> int:
    """Turn the counts into a new version of the model."""
    with open_dag_run() as dag_run:
        return dag_run.run_task("build_dictionary")


@task(task_id="gate", multiple_outputs=False)
def apply_promotion_gate() -> dict[str, Any]:
    """Promote the new version, or fail and leave the current one serving."""
    with open_dag_run() as dag_run:
        dag_run.run_task("gate")
        result = dag_run.pipeline.result
        return {"status": result.status, "version": result.version, "model": dag_run.config.model}


def announce_promotion(config: PipelineConfig, gate_result: Any) -> Any:
    asset = Asset(f"{make_dag_id(config.name)}_model")

    @task(task_id="announce_promotion", outlets=[asset])
    def update_asset(result: dict[str, Any]) -> None:
        """Update the Asset that downstream DAGs wait on."""
        with open_dag_run() as dag_run:
            if result["status"] != "promoted" or not dag_run.is_live:
                raise AirflowSkipException("The live model is unchanged.")
            if dag_run.pipeline.training.registry.list_served_versions()[-1:] != [result["version"]]:
                raise AirflowSkipException(f"Version {result['version']} no longer serves.")
            get_current_context()["outlet_events"][asset].extra = result

    return update_asset(gate_result)


@task(task_id="list_suspects")
def list_label_issues() -> str | None:
    """List the labels that are probably wrong."""
    with open_dag_run() as dag_run:
        dag_run.run_task("list_suspects")
        result = dag_run.pipeline.result.suspects
        return result.output if result else None


@task.short_circuit(task_id="plan_prediction", trigger_rule="all_done")
def plan_prediction() -> list[int]:
    """Pin the version, select the files to score, and list the shards. With none, the rest is skipped."""
    with open_dag_run() as dag_run:
        from nbayes.pipeline.run import should_predict

        training_failed = dag_run.trains and not get_current_context()["ti"].xcom_pull(task_ids="gate")
        if not should_predict(dag_run.pipeline, training_failed=training_failed):
            if dag_run.predicts:
                log.warning("Training failed, and there is no earlier version to predict with.")
            return []
        pass_count = dag_run.run_task("plan_prediction")
        if not pass_count:  # Airflow will skip the Combiner task, which reports an empty input.
            _commit_and_notify(dag_run)
        return list(range(pass_count))


@task(task_id="PredictProbability")
def score_shard(shard: int) -> None:
    """Score every row against the classes of one shard."""
    with open_dag_run() as dag_run:
        dag_run.run_task("PredictProbability", pass_index=shard)


@task(task_id="Combiner")
def commit_predictions() -> str | None:
    """Merge the shards' scores, and write the predictions."""
    with open_dag_run() as dag_run:
        if dag_run.would_overwrite_newer_output():
            raise AirflowSkipException(
                f"{dag_run.config.output} is newer than this run. To replace it, trigger another."
            )
        return _commit_and_notify(dag_run)


def _commit_and_notify(dag_run: PipelineDagRun) -> str | None:
    dag_run.run_task("Combiner")
    result = dag_run.pipeline.result.predictions
    assert result
    if result.drift:
        notify(dag_run.config, get_current_context(), "drift", "; ".join(result.drift))
    return result.output


@task(task_id="clean_up")
def clean_up() -> None:
    """Summarize the run, end its jobs, delete its work directories, and prune old versions."""
    try:
        write_dag_run_note()
    finally:
        with open_dag_run() as dag_run, ExitStack() as cleanup:
            if dag_run.scratch_directory:
                cleanup.callback(storage.remove, dag_run.scratch_directory)
            if dag_run.trains:
                cleanup.callback(dag_run.pipeline.training.close)
            if dag_run.predicts:
                dag_run.pipeline.close_prediction()
