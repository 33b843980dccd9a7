"""Selecting the labelled files to read: separating label overrides, and applying `window_days` by file."""

import time

from nbayes import storage
from nbayes.config.settings import Settings
from nbayes.errors import DataError
from nbayes.readers.data_source import DataSource
from nbayes.readers.label_overrides import detect_label_overrides, get_id_column
from nbayes.readers.splits import InputFile, Partition
from nbayes.readers.timestamps import DAY_SECONDS, parse_path_dates
from nbayes.registry.version import ModelVersion
from nbayes.schema.definition import Schema


def select_files(
    source: DataSource,
    files: list[InputFile],
    settings: Settings,
    current: ModelVersion | None = None,
    schema: Schema | None = None,
) -> tuple[list[InputFile], list[Partition]]:
    """Return the files of labelled rows, and a partition for each file of label overrides.

    A file that the `current` version read as rows isn't opened. `schema` is the model's, in an evaluation.
    """
    candidates = {
        file.path: file
        for file in files
        if not current
        or not current.inputs.contains(file)
        or file.path in current.inputs.label_override_paths
    }
    label_column = settings.label or (schema.label if schema else "label")
    id_column = get_id_column(settings, schema or (current.manifest.spec.schema if current else None))
    partitions = storage.map_files(
        lambda path: detect_label_overrides(candidates[path], settings, label_column, id_column),
        list(candidates),
    )
    overrides = {partition.files[0]: partition for partition in partitions if partition}
    row_files = [file for file in files if file not in overrides]
    if not row_files:
        raise DataError(
            f"{source.description}: there are only keys and labels there, and no rows for them to correct."
        )
    if settings.window_days and not settings.time:
        dates = parse_path_dates(files)
        window_start = time.time() - settings.window_days * DAY_SECONDS
        row_files = [file for file in row_files if dates.get(file.path, file.modified) >= window_start]
        if not row_files:
            raise DataError(f"{source.description}: no file is from the last {settings.window_days} days.")
    return row_files, list(overrides.values())
