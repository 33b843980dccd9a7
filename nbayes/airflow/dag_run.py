"""Resolving a DAG run's Params to a pipeline run. Every task does so again, so tasks share only storage.

The pipeline is imported only when a task runs, which keeps NumPy and Numba out of the DAG parser.
"""

import hashlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
from airflow.sdk import conf

from nbayes import storage
from nbayes.airflow.authorization import (
    sanitize_run_id,
    validate_param_names,
    validate_paths,
    validate_settings,
)
from nbayes.airflow.connections import get_hdfs_connection, get_s3_credentials
from nbayes.airflow.params import PARAM_NAMES, parse_form_values
from nbayes.airflow.summary import push_run_record
from nbayes.config.pipeline_config import PipelineConfig
from nbayes.config.settings import get_setting_declarations
from nbayes.config.validation import validate_known_keys
from nbayes.errors import SettingError
from nbayes.storage.reserved_names import AD_HOC_SUFFIX

if TYPE_CHECKING:
    from nbayes.pipeline.run import PipelineRun

SAFEGUARD_SETTINGS = "gate", "min_accuracy", "keep_versions"


class PipelineDagRun:
    """One DAG run. `config` is `live_config`, from the TOML file, with the run's Params applied.

    A run may change the live model, or its predictions, only by doing what the TOML file says today. Any
    other run is ad hoc, such as one on other data, or an old one that is cleared after the file has changed.
    Where an ad hoc run names the live model or output, it gets a separate directory instead.
    """

    def __init__(self, live_config: PipelineConfig, params: Mapping[str, Any], airflow_run: Any) -> None:
        validate_param_names(params)
        validate_known_keys(params, PARAM_NAMES)
        values = live_config.to_dict() | parse_form_values(params)
        self.action = values.pop("action")
        self.trains = self.action != "predict"
        uses_scratch = values.pop("scratch")
        if uses_scratch and not self.trains:
            raise SettingError(
                "there is no model to predict with, unless the run retrains.", setting="scratch", value=True
            )
        self.run_id = f"{live_config.name}-{airflow_run.run_id}"
        self.live_config = live_config
        self._airflow_run = airflow_run
        if airflow_run.clear_number:  # An override of a safeguard was meant only for that day's data.
            values |= {name: getattr(live_config.settings, name) for name in SAFEGUARD_SETTINGS}
        requested = PipelineConfig.from_dict(values, os.getcwd())
        validate_settings(live_config, requested)
        self.connections = get_hdfs_connection(requested), get_s3_credentials(requested)
        with storage.use_connections(*self.connections):
            allowed_directories = conf.get("nbayes", "allowed_directories", fallback=None) or ""
            validate_paths(live_config, requested, allowed_directories)
            self.scratch_directory = self._create_scratch_directory(requested.model) if uses_scratch else None
            self.config = self._isolate_ad_hoc_run(requested)
            self.is_live = _are_same_paths([self.config.model], [live_config.model])
            self.has_separate_output = not _are_same_paths(
                [self.config.output or ""], [live_config.output or ""]
            )
        self.predicts = self.config.should_predict(self.action)

    @cached_property
    def pipeline(self) -> "PipelineRun":
        from nbayes.output.destination import ProtectedInput
        from nbayes.pipeline.context import RunContext
        from nbayes.pipeline.run import PipelineRun

        config = self.config
        live = self.live_config
        live_inputs = [
            ProtectedInput(f"{live.name}'s data", live.data),
            ProtectedInput(f"{live.name}'s inbox", live.predict),
        ]
        return PipelineRun(
            training=RunContext("train", config.data, config.model, config.settings, self.run_id),
            config=config,
            action=self.action,
            join_shards=False,  # The DAG has a task for each shard.
            live_config=live if self.is_live else None,
            protected_inputs=live_inputs if self.has_separate_output else [],
            stores_prediction_record=not (self.is_live and self.has_separate_output),
            listener=push_run_record,
        )

    def run_task(self, task_id: str, **arguments: Any) -> Any:
        """Run the pipeline stage of `task_id`, and return its result. A refusal raises, to fail the task."""
        from nbayes.pipeline.run import run_task

        result = run_task(self.pipeline, task_id, **arguments)
        self.pipeline.raise_error()
        return result

    def would_overwrite_newer_output(self) -> bool:
        """Whether this is a cleared run whose separate output file was written after it was triggered."""
        if not (self._airflow_run.clear_number and self.has_separate_output and self.config.output):
            return False
        info = storage.stat(storage.make_absolute(self.config.output))
        return bool(
            info and not info.is_directory and info.modified > self._airflow_run.run_after.timestamp()
        )

    def _isolate_ad_hoc_run(self, requested: PipelineConfig) -> PipelineConfig:
        """Return `requested`, with other paths wherever an ad hoc run would write the live ones."""
        from nbayes.output.destination import get_destination_type

        live = self.live_config
        scratch = self.scratch_directory
        directory = scratch or f"{live.model}{AD_HOC_SUFFIX}/{sanitize_run_id(self._airflow_run.run_id)}"
        has_other_data = self.trains and not _are_same_paths(requested.data, live.data)
        has_other_settings = self.trains and _get_model_settings(requested) != _get_model_settings(live)
        model = requested.model
        if scratch or ((has_other_data or has_other_settings) and _are_same_paths([model], [live.model])):
            model = f"{directory}/model"

        output = requested.output
        predict = requested.predict
        is_live_model = _are_same_paths([model], [live.model])
        is_live_output = bool(output and live.output and _are_same_paths([output], [live.output]))
        is_live_inbox = _are_same_paths(predict, live.predict)
        if has_other_data and is_live_inbox and is_live_output and not scratch:
            predict = ()  # The form filled both in, and the inbox needn't suit a model of other data.
        matches_schedule = (
            is_live_model
            and is_live_inbox
            and _get_scoring_settings(requested) == _get_scoring_settings(live)
        )
        is_scratch_inbox = scratch and output and get_destination_type(output) == "directory"
        if (is_live_output and not matches_schedule) or is_scratch_inbox:
            output = f"{directory}/predictions.{requested.output_format}"
        suspects = requested.suspects if is_live_model else requested.get_ad_hoc_suspects_path(model)
        return msgspec.structs.replace(
            requested, model=model, predict=predict, output=output, suspects=suspects
        )

    def _create_scratch_directory(self, model: str) -> str:
        name = ".nbayes-scratch-" + hashlib.sha256(f"{self.run_id} {model}".encode()).hexdigest()[:20]
        if not storage.is_local(model):
            return f"{storage.get_parent(model).rstrip('/')}/{name}"
        directory = os.path.join(tempfile.gettempdir(), name)
        os.makedirs(directory, mode=0o700, exist_ok=True)
        if os.lstat(directory).st_uid != os.getuid():
            raise SettingError(f"{directory} belongs to another user.", setting="scratch", value=True)
        return directory


def _are_same_paths(paths: Sequence[str], other_paths: Sequence[str]) -> bool:
    def get_identities(paths: Sequence[str]) -> set[object]:
        return {path and storage.get_identity(storage.make_absolute(path)) for path in paths}

    return paths == other_paths or get_identities(paths) == get_identities(other_paths)


def _get_model_settings(config: PipelineConfig) -> dict[str, Any]:
    return config.settings.model_settings | {"shards": None}  # The shard count changes no prediction.


def _get_scoring_settings(config: PipelineConfig) -> list[Any]:
    declarations = get_setting_declarations("reading", "predicting")
    return [getattr(config.settings, declaration.name) for declaration in declarations]
