"""Opening a pipeline config's model registry, and the statuses that are shown without a report."""

from collections.abc import Iterator
from contextlib import contextmanager

from nbayes import storage
from nbayes.airflow.configs import ConfigOrError
from nbayes.airflow.connections import get_hdfs_connection, get_s3_credentials
from nbayes.airflow.plugin.database import query_scheduler_notices
from nbayes.errors import NBayesError, format_error
from nbayes.registry.model_registry import ModelRegistry
from nbayes.registry.run_records import read_run_records
from nbayes.reports.notices import Advice, Notice, Status
from nbayes.reports.status import get_model_status


@contextmanager
def open_registry(config: ConfigOrError, model_path: str | None = None) -> Iterator[ModelRegistry]:
    """Yield the registry at `model_path`, by default the config's, with its HDFS or S3 connection."""
    if isinstance(config, NBayesError):
        raise config
    model_path = model_path or config.model
    paths = (model_path, config.suspects or "")
    with storage.use_connections(
        get_hdfs_connection(config) if any(path.startswith(storage.HDFS) for path in paths) else None,
        get_s3_credentials(config) if any(map(storage.is_object_store, paths)) else None,
    ):
        yield ModelRegistry(model_path)


def get_pipeline_status(dag_id: str, config: ConfigOrError, report_error: Exception | None = None) -> Status:
    """Return a pipeline's status. `report_error` replaces it, unless it already reports corruption."""
    if isinstance(config, NBayesError):
        advice = Advice("Correct the file, which Airflow then reads again. Until then no night runs.")
        return Status(
            "The classifier's file has a mistake.",
            "bad",
            [Notice("File", "bad", str(config), advice=[advice])],
        )
    try:
        with open_registry(config) as registry:
            records = read_run_records(registry)
            status = get_model_status(
                registry,
                registry.promotion_log.read_entries(),
                records,
                query_scheduler_notices(dag_id, config, records),
            )
    except (NBayesError, OSError) as error:
        return describe_read_error(error)
    if not status.notices:
        message = f"Trigger the DAG {dag_id} to train the first version into {config.model}."
        return Status("No model yet.", "muted", [Notice("Training", "muted", message)])
    if report_error and not status.notices[0].reports_corruption:
        return describe_read_error(report_error)
    return status


def describe_read_error(error: Exception) -> Status:
    """Return the status of a model that can't be read because of `error`."""
    advice = [Advice("Let Airflow's API server read it.")] if isinstance(error, PermissionError) else []
    return Status(
        "The model can't be read.", "bad", [Notice("Model", "bad", format_error(error), advice=advice)]
    )


def describe_missing_version(number: int, stored_numbers: list[int]) -> Status:
    """Return the status of version `number`, which is not in `stored_numbers`."""
    reason = "is no longer kept" if number < max(stored_numbers, default=number + 1) else "doesn't exist"
    message = (
        f"The stored versions are {', '.join(map(str, stored_numbers))}."
        if stored_numbers
        else "The model has no versions."
    )
    return Status(f"Version {number} {reason}.", "muted", [Notice("Model", "muted", message)])
