"""The sensor that delays a DAG run until its data has arrived."""

from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from airflow.sdk import BaseSensorOperator

from nbayes import storage
from nbayes.airflow.task_context import open_dag_run


class DataSensor(BaseSensorOperator):
    """Waits for a path. The providers' sensors have no request timeout, and treat a denial as absence."""

    template_fields = ("filepath",)

    def __init__(self, filepath: str, timezone: str, **options: Any) -> None:
        super().__init__(**options)
        self.filepath = filepath
        self.timezone = timezone

    def render_template_fields(self, context: Any, jinja_env: Any = None) -> None:
        """Render dates in `timezone`. A run with no logical date uses its start time."""
        run = context["dag_run"]
        time = (run.logical_date or run.run_after or datetime.now(UTC)).astimezone(ZoneInfo(self.timezone))
        dates = {"logical_date": time, "ds": f"{time:%Y-%m-%d}", "ds_nodash": f"{time:%Y%m%d}"}
        super().render_template_fields({**context, **dates}, jinja_env)  # type: ignore[typeddict-item]

    def poke(self, context: Any) -> bool:
        with open_dag_run():
            return storage.exists(storage.make_absolute(self.filepath))
