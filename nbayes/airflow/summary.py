"""A DAG run's summary: the run records that its tasks push to XCom, and the note that Airflow shows."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import msgspec
from airflow.sdk import get_current_context

from nbayes.airflow.configs import DAG_TAG, deserialize_config
from nbayes.config.pipeline_config import PipelineConfig
from nbayes.errors import NBayesError
from nbayes.messages import get_logger

if TYPE_CHECKING:
    from nbayes.registry.run_records import RunRecord, RunRecords

log = get_logger(__name__)

XCOM_KEY = "nbayes_run"  # in XCom
NOTE_HEADING = "**nbayes:**"
MAX_NOTE_LENGTH = 1000  # characters, which is Airflow's limit


def push_run_record(record: "RunRecord") -> None:
    """Push `record` to XCom, without its label issues, which quote the data."""
    record = msgspec.structs.replace(record, top_label_issues=[])
    get_current_context()["ti"].xcom_push(XCOM_KEY, msgspec.json.decode(msgspec.json.encode(record)))


def push_config_error(error: NBayesError) -> None:
    """Push a failed record for a run whose settings are invalid, and which therefore has no model."""
    from nbayes.registry.run_records import RunRecord

    push_run_record(RunRecord("train", "", datetime.now(UTC), "failed", error=str(error)))


def parse_run_records(xcom_values: Iterable[Any]) -> "RunRecords":
    """Return the latest record of each run type among `xcom_values`."""
    from nbayes.registry.run_records import RunRecord

    records = []
    for value in xcom_values:
        with suppress(msgspec.ValidationError):
            records.append(msgspec.convert(value, RunRecord))
    return {record.run_type: record for record in sorted(records, key=lambda record: record.time)}


def write_dag_run_note() -> None:
    """Log the run's summary and, from Airflow 3.4 on, append it to the user's text in the run's note."""
    context = get_current_context()
    task_instance = context["ti"]
    records = parse_run_records(
        task_instance.xcom_pull(task_ids=context["dag"].task_ids, key=XCOM_KEY) or ()
    ).values()
    summary = " ".join(filter(None, map(_summarize_record, records)))
    live_config = deserialize_config(context["dag"].default_args[DAG_TAG])
    if isinstance(live_config, PipelineConfig) and (
        ad_hoc_models := {record.model for record in records} - {live_config.model, ""}
    ):
        summary = f"An ad hoc run. {summary} Its model: {_format_code_span(min(ad_hoc_models))}"
    if not summary:
        return
    log.info("%s", summary)
    if hasattr(task_instance, "update_dagrun_note"):
        user_text = (getattr(context["dag_run"], "note", None) or "").partition(NOTE_HEADING)[0].strip()
        task_instance.update_dagrun_note(f"{user_text}\n\n{NOTE_HEADING} {summary}".strip()[:MAX_NOTE_LENGTH])


def _summarize_record(record: "RunRecord") -> str:
    """Return one short sentence, since the run's page shows only the note's first line."""
    if record.error:
        return f"Failed: {_format_code_span(record.error)}"
    if record.status == "started" or record.run_type == "suspects":
        return ""
    if record.run_type == "predict":
        return (
            f"Predictions: {_format_code_span(record.output)}" if record.output else "No new rows to score."
        )
    accuracy = "" if record.accuracy is None else f", {record.accuracy:.1%} accurate"
    return f"Version {record.version} {record.status}{accuracy}."


def _format_code_span(text: str) -> str:
    """Return `text` as a Markdown code span, in which nothing is interpreted."""
    return f"`` {' '.join(text.replace('``', '').split())[:400]} ``"
