"""Checks of a pipeline config that run before training, so that a mistake in it promotes no version."""

import sys
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from nbayes import storage
from nbayes.config.pipeline_config import PipelineConfig
from nbayes.errors import DataError, SettingError
from nbayes.output.destination import (
    Destination,
    ProtectedInput,
    get_destination_type,
    validate_safe_to_write,
)
from nbayes.pipeline.inbox.commit_log import CommitLog, make_output_name
from nbayes.pipeline.inbox.planning import filter_pending_files
from nbayes.pipeline.label_issues.search import validate_label_issue_destination
from nbayes.readers.inference.prediction_request import validate_keep_columns
from nbayes.readers.sources.factory import create_source
from nbayes.readers.splits import InputFile
from nbayes.registry.model_registry import ModelRegistry
from nbayes.schema.definition import Schema
from nbayes.storage.reserved_names import MODEL_ENTRIES


def validate_output(config: PipelineConfig, protected_inputs: Sequence[ProtectedInput] = ()) -> Destination:
    """Return the destination of `config.output`. Raise if it would overwrite the model or any input."""
    if not config.predict or not config.output:
        raise SettingError(f"{config.name} has nothing to predict: give it `predict` and `output`.")
    output = storage.make_absolute(config.output)
    parts = storage.get_relative_parts(config.model, output)
    if parts is not None and (not parts or parts[0] in MODEL_ENTRIES):
        raise SettingError(f"{output} is part of the model {config.model}. Choose another output path.")
    protected = [ModelRegistry(config.model).get_protected_training_data(), *protected_inputs]
    if get_destination_type(config.output) == "directory":
        validate_safe_to_write(
            f"{output}/{make_output_name(0, config.output_format)}",
            [ProtectedInput("the training data", config.data), *protected],
        )
        return Destination(output, "directory", config.output_format)
    protected.append(ProtectedInput("the training data", config.data, _list_existing_files(config.data)))
    protected.append(ProtectedInput("the input", config.predict, _list_existing_files(config.predict)))
    destination = Destination.for_predictions(config.output, protected)
    destination.validate_replaceable()
    return destination


def validate_suspects_path(config: PipelineConfig) -> None:
    """Raise if writing `config.suspects` would overwrite the model, an input or an unrelated file."""
    if config.suspects:
        protected = [
            ProtectedInput("the training data", config.data),
            ProtectedInput("the input", config.predict),
            ProtectedInput("the model", [config.model]),
        ]
        validate_label_issue_destination(config.suspects, protected).validate_replaceable()


def validate_keep(config: PipelineConfig, schema: Schema) -> None:
    """Raise if the `keep` setting names a column that the pending inbox files lack."""
    if not config.settings.keep:
        return
    settings = msgspec.structs.replace(config.settings, ignore=())
    output = str(config.output)
    files = _list_existing_files(config.predict)
    if get_destination_type(output) == "directory":
        files = filter_pending_files(CommitLog(storage.make_absolute(output), config.predict), files)
    partitions = create_source(config.predict).plan_partitions(files, settings, sys.maxsize, schema)
    validate_keep_columns(partitions, settings, schema)


def _list_existing_files(patterns: Sequence[str]) -> list[InputFile]:
    """Return the files of `patterns`. A missing path is an error only for the stage that reads it."""
    files = []
    for pattern in patterns:
        with suppress(DataError, OSError):
            files += create_source(pattern).list_files({})
    return files
