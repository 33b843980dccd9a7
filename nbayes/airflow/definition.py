"""Creating a pipeline config's DAG: its schedule, retries and callbacks. graph.py adds its tasks."""

from datetime import timedelta
from functools import partial

from airflow.sdk import DAG, CronTriggerTimetable, task
from airflow.sdk.exceptions import AirflowFailException

from nbayes.airflow.configs import DAG_TAG, serialize_config
from nbayes.airflow.notifications import create_notifier, log_failure_cause, notify_failure
from nbayes.airflow.params import build_params
from nbayes.config.pipeline_config import PipelineConfig
from nbayes.errors import NBayesError


def create_dag(dag_id: str, config: PipelineConfig) -> DAG:
    """Return the DAG of `config`, without tasks."""
    create_notifier(config)  # to report an invalid notifier now, and not when it is needed
    timetable = CronTriggerTimetable(config.schedule, timezone=config.timezone) if config.schedule else None
    schedule_text = f"{config.schedule} ({config.timezone})" if config.schedule else "by hand"
    return DAG(
        dag_id,
        description=f"Retrains {config.name} and scores new files: {schedule_text}.",
        schedule=timetable,
        catchup=False,
        max_active_runs=1,
        params=build_params(config),
        disable_bundle_versioning=True,  # An old run that is cleared must see today's TOML file.
        default_args={
            "retries": 2,  # only for transient errors: see task_context.py
            "retry_delay": timedelta(minutes=1),
            DAG_TAG: serialize_config(config),
            "on_failure_callback": [partial(notify_failure, config), log_failure_cause],
            "on_retry_callback": log_failure_cause,
        },
        tags={DAG_TAG},
        auto_register=False,
    )


def create_error_dag(dag_id: str, error: NBayesError) -> DAG:
    """Return a DAG that shows a config's `error` and fails daily. Raising it would break every other DAG."""
    with DAG(
        dag_id,
        dag_display_name=f"{dag_id} is broken: {error}"[:2000],
        description=str(error),
        schedule="@daily",
        catchup=False,
        default_args={DAG_TAG: serialize_config(error), "on_failure_callback": log_failure_cause},
        tags={DAG_TAG, "broken"},
        auto_register=False,
    ) as dag:

        @task(task_id="read_configuration")
        def raise_config_error() -> None:
            raise AirflowFailException(str(error))

        raise_config_error()
    return dag
