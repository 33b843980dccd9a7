"""Inferring the training schema from previews of the input, validating its labels and tracking changes."""

import re
from collections import Counter
from collections.abc import Sequence

import msgspec

from nbayes.config.settings import Settings
from nbayes.errors import attach_file_name
from nbayes.messages import format_name_list, format_setting_key
from nbayes.readers.conversion import convert_batch, get_projection
from nbayes.readers.formats.registry import PLAIN_FORMATS, REPORT_FORMATS
from nbayes.readers.inference.preview import (
    PREVIEW_FILE_COUNT,
    Previews,
    find_absent_features,
    format_absent_features,
    log_input_formats,
    read_previews,
)
from nbayes.readers.inference.schema_builder import SchemaBuilder
from nbayes.readers.paths import parse_hive_partitions
from nbayes.readers.split_reader import read_raw_batches
from nbayes.readers.splits import Partition
from nbayes.schema.column_names import list_duplicate_columns, make_column_resolver
from nbayes.schema.definition import PLAIN_TEXT_SCHEMA, ColumnHistory, ColumnRequest, Schema
from nbayes.schema.label_checks import (
    are_mostly_distinct,
    validate_labels_repeat,
    validate_single_label,
    warn_suspicious_labels,
)
from nbayes.schema.values import clear_cells

LABEL_CHECK_ROW_COUNT = 4000  # the number of labels checked in each preview
DATE_PARTITION_PATTERN = re.compile(r"\d{4}-\d\d-\d\d|20\d{6}$")


def infer_schema(
    partitions: Sequence[Partition],
    settings: Settings,
    previous_schema: Schema | None = None,
    history: ColumnHistory | None = None,
    new_partitions: Sequence[Partition] = (),
) -> tuple[Schema, ColumnHistory, list[str]]:
    """Return the schema, the updated column `history` and a message for each change to the columns.

    The types in `previous_schema` stay unless a setting overrides them. Changes show in `new_partitions`.
    """
    history = history or ColumnHistory()
    previous_features = previous_schema.features if previous_schema else ()
    new_previews = read_previews(new_partitions, None) if previous_schema else []
    has_all_types = (
        previous_schema
        and history.seen
        and all(map(make_column_resolver(previous_features), settings.features))
    )
    previews = read_previews(partitions, None, max_files=2 if has_all_types else PREVIEW_FILE_COUNT)
    previews = list({file.path: (file, raw_batch) for file, raw_batch in previews + new_previews}.values())
    log_input_formats(partitions, previews, settings)
    if not previews:
        return previous_schema or PLAIN_TEXT_SCHEMA, history, []
    _exclude_hive_partitions(previews)
    names = _merge_names(history.seen, previous_features, *(raw_batch.names for _, raw_batch in previews))
    schema = SchemaBuilder(previews, names, settings, previous_schema).build()
    _validate_labels(partitions, previews, schema)

    latest_previews = new_previews if previous_schema else previews
    has_table = any(raw_batch.format not in PLAIN_FORMATS for _, raw_batch in latest_previews)
    absent = find_absent_features(latest_previews, schema) if has_table else history.absent
    new_history = ColumnHistory(names, absent)
    return schema, new_history, _describe_column_changes(history, new_history, schema, settings)


def _exclude_hive_partitions(previews: Previews) -> None:
    """Exclude from the default features the Hive partition columns that don't describe the rows.

    A directory above the input path is not part of the data, and a date only says when the rows arrived.
    """
    for file, raw_batch in previews:
        inner_names = parse_hive_partitions(file.relative_path)
        raw_batch.non_feature_columns.update(
            name
            for name, value in parse_hive_partitions(file.name).items()
            if raw_batch.format in PLAIN_FORMATS
            or name not in inner_names
            or DATE_PARTITION_PATTERN.match(value)
        )


def _merge_names(*name_lists: Sequence[str]) -> list[str]:
    """Return the column names in order, without those that resolve to a name in an earlier list."""
    merged: list[str] = []
    for names in name_lists:
        resolve = make_column_resolver(merged)
        merged += [name for name in names if not resolve(name)]
    return merged


def _validate_labels(partitions: Sequence[Partition], previews: Previews, schema: Schema) -> None:
    label_request = ColumnRequest(Schema(schema.label), labelled=True)
    feature_request = ColumnRequest(msgspec.structs.replace(schema, weight=None), labelled=True)
    label_arrays = []
    for file, raw_batch in previews:
        with attach_file_name(file.name):
            is_report = raw_batch.format in REPORT_FORMATS
            summary_rows = list(convert_batch(raw_batch, feature_request).summary_rows) if is_report else []
            label_arrays.append(
                clear_cells(convert_batch(raw_batch, label_request).rows.labels, summary_rows)
            )
    label_counts = Counter(
        label for labels in label_arrays for label in labels[:LABEL_CHECK_ROW_COUNT].to_list() if label
    )
    validate_single_label(label_counts, schema.label)
    warn_suspicious_labels(label_counts)
    if are_mostly_distinct(label_arrays):  # They may still repeat later in the input.
        all_labels = (
            convert_batch(raw_batch, label_request).rows.labels
            for partition in partitions
            for split in partition.splits
            for raw_batch, _, _ in read_raw_batches(split, get_projection(label_request))
        )
        validate_labels_repeat(all_labels, schema.label)


def _describe_column_changes(
    old: ColumnHistory, new: ColumnHistory, schema: Schema, settings: Settings
) -> list[str]:
    resolve = make_column_resolver(
        [*old.seen, schema.label, *schema.features, schema.weight or "", *settings.ignore]
    )
    duplicates = set(list_duplicate_columns(new.seen))
    changes = []
    if old.seen and (added := [name for name in new.seen if not (resolve(name) or name in duplicates)]):
        changes.append(
            f"New columns, which are left out: {format_name_list(added)}. "
            f"To use one, list it in {format_setting_key('features')}."
        )
    if removed := [name for name in new.absent if name not in old.absent]:
        changes.append(format_absent_features(removed))
    return changes
