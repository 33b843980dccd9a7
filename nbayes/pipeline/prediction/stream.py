"""Prediction from standard input, which can be read only once and so runs no job."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np

from nbayes import storage
from nbayes.config.settings import Settings
from nbayes.errors import DataError, SettingError
from nbayes.messages import get_logger
from nbayes.output.destination import Destination, ProtectedInput
from nbayes.output.formatter import OutputColumns, PredictionFormatter, warn_blank_columns
from nbayes.output.writers import WRITERS
from nbayes.pipeline.context import RunContext
from nbayes.readers.discovery import discover_files
from nbayes.readers.rejections import (
    Rejection,
    describe_skipped_lines,
    format_rejection_limit_message,
    report_rejections,
)
from nbayes.readers.stream_reader import read_stream
from nbayes.registry.version import ModelVersion
from nbayes.schema.batch import Batch
from nbayes.schema.definition import Schema
from nbayes.scoring.dictionary import Dictionary

log = get_logger(__name__)

STREAM_NAME = "stdin"


def predict_stream(stream: BinaryIO, model: storage.Path, output: str, settings: Settings) -> None:
    """Write a prediction to `output` for each row of `stream` as it arrives."""
    context = RunContext("predict", STREAM_NAME, model, settings)
    version = context.registry.get_version(settings.version)
    files = discover_files(["/dev/stdin"]) if os.path.isfile("/dev/stdin") else []
    destination = Destination.for_predictions(
        output, [ProtectedInput("the input", (), files), context.registry.get_protected_training_data()]
    )
    if destination.type == "directory":
        raise SettingError(f"{output}: predictions for standard input go to one file, such as out.jsonl.")
    settings = version.manifest.get_prediction_settings(settings)
    schema = version.manifest.prediction_schema
    formatter = _create_formatter(version, settings)
    writer = WRITERS[destination.format](formatter.columns.types)
    skipped_lines: dict[int, str] = {}
    batches = read_stream(stream, STREAM_NAME, settings, schema, skipped_lines)
    first_batch = next(batches, None)
    if first_batch is None:
        raise DataError(f"{STREAM_NAME}: the input is empty.")
    batches = formatter.limit_batch_sizes(itertools.chain([first_batch], batches))
    chunks = (
        writer.encode(formatter.format_table(batch, formatter.score(batch.rows)))
        for batch in _check_batches(batches, settings, schema, skipped_lines)
    )
    permissions = context.get_output_permissions(files, storage.make_absolute(output), version)
    with destination.open(permissions) as file:
        writer.write(file, chunks)


def _create_formatter(version: ModelVersion, settings: Settings) -> PredictionFormatter:
    """Return a formatter that scores against all shards at once."""
    files = version.dictionary_files
    fits_in_memory = storage.get_total_size(files.paths) < settings.memory_bytes // 2
    dictionary = Dictionary(
        files, settings.memory_bytes, preloaded=files.preload() if fits_in_memory else None
    )
    manifest = version.manifest
    columns = OutputColumns.from_settings(settings, manifest.decision_policy, len(manifest.class_counts))
    return PredictionFormatter(dictionary.load(), columns, [STREAM_NAME])


def _check_batches(
    batches: Iterable[Batch], settings: Settings, schema: Schema, skipped_lines: dict[int, str]
) -> Iterator[Batch]:
    """Yield `batches`. After the last, report rejected rows, skipped lines and blank columns."""
    row_count = 0
    rejected_count = 0
    first_rejection = ""
    nonempty_columns = np.zeros(len(schema.features), bool)
    for batch in batches:
        yield batch
        row_count += len(batch.rows)
        rejected_count += len(batch.rejected)
        nonempty_columns = nonempty_columns | batch.rows.nonempty_columns
        if batch.rejected and not first_rejection:
            row, reason = next(iter(batch.rejected.items()))
            first_rejection = f"line {batch.line_numbers[row]}: {reason}"
    if rejected_count > settings.max_rejected * row_count:
        message = format_rejection_limit_message(rejected_count, row_count, settings.max_rejected)
        raise DataError(f"{message}. The first is {STREAM_NAME}, {first_rejection}")
    if rejected_count:
        log.warning(f"{rejected_count:,} of {row_count:,} rows were rejected; their notes say why.")
    if skipped_lines:
        entries = (
            Rejection(STREAM_NAME, line, reason, skipped=True) for line, reason in skipped_lines.items()
        )
        examples = report_rejections(entries, None, storage.OWNER)
        log.warning("Skipped %s:%s", describe_skipped_lines(len(skipped_lines)), examples)
    warn_blank_columns(schema, settings.ignore, nonempty_columns, row_count)
