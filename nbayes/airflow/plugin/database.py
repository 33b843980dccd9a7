"""Queries of Airflow's metadata database, for pipeline configs and DAG runs."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.serialized_dag import SerializedDagModel
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import select

from nbayes.airflow.configs import DAG_TAG, ConfigOrError, deserialize_config
from nbayes.airflow.summary import XCOM_KEY, parse_run_records
from nbayes.config.pipeline_config import PipelineConfig
from nbayes.registry.run_records import RunRecords
from nbayes.reports.notices import Advice, Notice, Status
from nbayes.reports.status import describe_runs

MAX_RECENT_RUNS = 20
MAX_SCHEDULE_DELAY = timedelta(hours=1)


class DagRunResult(NamedTuple):
    """A DAG run's state, and the run records that its tasks pushed to XCom."""

    run_id: str
    state: str
    end_time: datetime | None
    failed_tasks: list[str]
    records: RunRecords

    @property
    def model_path(self) -> str | None:
        """The model directory that the run used, or None if it failed before resolving one."""
        return next((record.model for record in self.records.values() if record.model), None)

    @property
    def version(self) -> int | None:
        """The version that the run trained, or else the one that it predicted with."""
        records = filter(None, (self.records.get("train"), self.records.get("predict")))
        return next((record.version for record in records if record.version), None)

    def get_status(self, extra_notices: Iterable[Notice] = ()) -> Status:
        """Return the run's status, with `extra_notices` after its own."""
        notices = [*describe_runs(self.records), *extra_notices]
        if self.state == "failed":
            has_cause = any(notice.severity == "bad" for notice in notices)
            return Status(
                "This run failed.", "bad", notices if has_cause else [self.describe_failure(), *notices]
            )
        if self.state == "success":
            return Status.from_notices("This run succeeded", notices)
        return Status(f"This run is {self.state}.", "muted", notices)

    def describe_failure(self) -> Notice:
        """Return a notice that names the failed tasks."""
        tasks = self.failed_tasks
        location = f", at {', '.join(tasks)}" if tasks else ""
        return Notice(
            "Airflow",
            "bad",
            f"The run {self.run_id} failed{location}.",
            problem=f"the task {tasks[0]} failed" if tasks else "the last run was stopped",
            details=[record.error for record in self.records.values() if record.error],
            advice=[Advice("Open that run in Airflow: a failed task's log ends with the cause.")],
            time=self.end_time,
        )


def query_configs() -> dict[str, ConfigOrError]:
    """Return the pipeline configs by DAG id, as the DAG processor last serialized them."""
    dag_ids = select(DagModel.dag_id).where(~DagModel.is_stale, DagModel.tags.any(name=DAG_TAG))
    with create_session() as session:
        rows = (
            SerializedDagModel.get(dag_id, session=session) for dag_id in sorted(session.scalars(dag_ids))
        )
        default_args = {row.dag_id: row.dag.default_args for row in rows if row}
    return {
        dag_id: deserialize_config(args[DAG_TAG]) for dag_id, args in default_args.items() if DAG_TAG in args
    }


def query_dag_run(dag_id: str, run_id: str) -> DagRunResult | None:
    """Return the result of a DAG run, or None if it doesn't exist."""
    run_ids = (run_id, run_id.replace(" ", "+"))  # Airflow 3.2 doesn't escape a + in the tab's URL.
    with create_session() as session:
        run = session.scalar(select(DagRun).where(DagRun.dag_id == dag_id, DagRun.run_id.in_(run_ids)))
        if run is None:
            return None
        failed_tasks = select(TaskInstance.task_id).filter_by(
            dag_id=dag_id, run_id=run.run_id, state="failed"
        )
        xcoms = select(XComModel).filter_by(dag_id=dag_id, run_id=run.run_id, key=XCOM_KEY)
        return DagRunResult(
            run_id=run.run_id,
            state=str(run.state),
            end_time=run.end_date,
            failed_tasks=sorted(set(session.scalars(failed_tasks))),
            records=parse_run_records(map(XComModel.deserialize_value, session.scalars(xcoms))),
        )


def query_scheduler_notices(dag_id: str, config: PipelineConfig, stored_records: RunRecords) -> list[Notice]:
    """Return notices of a paused or overdue DAG, and of a failure that is absent from `stored_records`."""
    return [
        *_describe_schedule(dag_id, config),
        *_describe_unrecorded_failure(dag_id, config, stored_records),
    ]


def _describe_schedule(dag_id: str, config: PipelineConfig) -> Iterator[Notice]:
    with create_session() as session:
        dag = session.get_one(DagModel, dag_id)
        is_paused = dag.is_paused
        due_time = dag.next_dagrun
    if config.schedule and is_paused:
        yield Notice(
            "Airflow",
            "warn",
            "The DAG is paused, so no night runs.",
            problem="its DAG is paused",
            advice=[Advice("Switch it on in Airflow's list of DAGs.")],
        )
    elif config.schedule and due_time and datetime.now(UTC) - due_time > MAX_SCHEDULE_DELAY:
        yield Notice(
            "Airflow",
            "warn",
            "A night is due, and hasn't started.",
            problem="a night is late",
            advice=[Advice("Check that the scheduler is running, and that no earlier run is still waiting.")],
            time=due_time,
        )


def _describe_unrecorded_failure(dag_id: str, config: PipelineConfig, stored: RunRecords) -> Iterator[Notice]:
    finished = select(DagRun.run_id).where(DagRun.dag_id == dag_id, DagRun.state.in_(("success", "failed")))
    with create_session() as session:
        run_ids = session.scalars(finished.order_by(DagRun.end_date.desc()).limit(MAX_RECENT_RUNS)).all()
    runs = filter(None, (query_dag_run(dag_id, run_id) for run_id in run_ids))
    # An ad hoc run has another model path, and doesn't affect this model's status.
    last_run = next((run for run in runs if run.model_path in (None, config.model)), None)
    if last_run and last_run.end_time and last_run.state == "failed":
        is_recorded = any(
            record.status in ("failed", "refused")
            and run_type in stored
            and stored[run_type].time >= record.time
            for run_type, record in last_run.records.items()
        )
        if not (is_recorded or any(record.time > last_run.end_time for record in stored.values())):
            yield last_run.describe_failure()
