"""Converting a `RawBatch` to a `Batch`: matching its columns to a schema, casting them and rejecting rows."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np

from nbayes.config.settings import Settings
from nbayes.errors import SettingError
from nbayes.messages import format_name_list, format_setting, format_setting_key
from nbayes.native.strings import StringArray
from nbayes.readers.first_field import get_unlabelled_text
from nbayes.readers.formats.registry import PLAIN_FORMATS, REPORT_FORMATS
from nbayes.readers.key_mismatches import decode_objects, find_key_mismatches
from nbayes.readers.raw_batch import MULTIPLE_LABELS_REASON, ColumnProjection, RawBatch
from nbayes.readers.summary_rows import find_named_totals, find_summary_rows
from nbayes.schema.arrow import match_regex
from nbayes.schema.batch import Batch, Rows, SkippedLine
from nbayes.schema.column_names import make_column_resolver, normalize_column_name
from nbayes.schema.dates import cast_to_placeholder_dates
from nbayes.schema.definition import (
    LABEL_ISSUE_COLUMNS,
    MAX_WEIGHT,
    RECORD_COLUMN,
    WEIGHT_UNIT,
    ColumnRequest,
    Schema,
)
from nbayes.schema.label_checks import format_label_hint
from nbayes.schema.normalization import normalize_labels
from nbayes.schema.numbers import AMOUNT_PATTERN, CREDIT_PATTERN, cast_to_numbers
from nbayes.schema.values import (
    Column,
    cast_to_categories,
    cast_to_text,
    clear_cells,
    clear_null_markers,
    unescape_json_cells,
)

TEXT_COLUMN_IMPORTANCE = 10  # of a required text column, where any other feature has 1


def get_projection(request: ColumnRequest) -> ColumnProjection:
    """Return the normalized names of the columns that `request` needs, or None if it needs all."""
    if RECORD_COLUMN in request.keep:
        return None
    schema = request.schema
    label = schema.label if request.labelled else None
    fallback_key = "id" if request.optional else None
    names = (
        label,
        fallback_key,
        schema.id,
        schema.weight,
        *schema.features,
        *request.keep,
        *request.optional,
    )
    return {normalize_column_name(name) for name in names if name}


def convert_batch(raw_batch: RawBatch, request: ColumnRequest) -> Batch:
    """Return the requested columns of `raw_batch`. A row with an invalid cell is rejected and cleared."""
    converter = _ColumnConverter(raw_batch, request)
    rows = converter.convert_rows()
    summary_rows = _find_report_summaries(raw_batch, request, rows)
    rejected = {row: reason for row, reason in sorted(converter.rejected.items()) if row not in summary_rows}
    if cleared_rows := [*rejected, *summary_rows]:
        rows = _clear_rows(rows, cleared_rows)
    id_column = request.schema.id and converter.resolve(request.schema.id)
    return Batch(
        rows=rows,
        file_indices=np.full(len(raw_batch), raw_batch.file_indices, np.int64),
        line_numbers=raw_batch.line_numbers,
        lines_read=raw_batch.lines_read,
        rejected=rejected,
        ids=cast_to_text(converter.columns[id_column]) if id_column else None,
        kept_columns={name: converter.convert_kept_column(name) for name in request.keep}
        | {name: cast_to_text(converter.get_optional_column(name)) for name in request.optional},
        notes=_find_row_notes(raw_batch, request, rows),
        summary_rows=summary_rows,
        skipped_lines=[
            SkippedLine(int(raw_batch.file_indices), line, reason)
            for line, reason in raw_batch.skipped_lines.items()
        ],
    )


class _ColumnConverter:
    """Casts the columns of one `RawBatch`, and collects in `rejected` each invalid row's first error."""

    def __init__(self, raw_batch: RawBatch, request: ColumnRequest) -> None:
        self._raw_batch = raw_batch
        self._request = request
        self._schema = request.schema
        self._ignored = set(map(normalize_column_name, request.ignore))
        self._empty_column = StringArray.empty(len(raw_batch))
        # A JSON object may omit any key, so an absent column is no error there.
        self._requires_columns = len(raw_batch) > 0 and raw_batch.format != "jsonl"
        self.rejected = dict(raw_batch.rejected)
        self.columns = dict(raw_batch.columns)
        self._add_column_aliases()
        self.resolve = make_column_resolver(self.columns)

    def convert_rows(self) -> Rows:
        schema = self._schema
        if self._requires_columns:
            self._validate_features_present()
        labels = self._convert_labels() if self._request.labelled else self._empty_column
        text = [cast_to_text(self._get_feature(name)) for name in schema.text]
        categorical = self._convert_categorical()
        if schema.has_nulls and self._raw_batch.format not in PLAIN_FORMATS:
            text = [unescape_json_cells(clear_null_markers(column)) for column in text]
            categorical = clear_null_markers(categorical)
        numeric = self._convert_numeric()
        weights = self._convert_weights(schema.weight) if schema.weight else None
        return Rows(labels, text, categorical, numeric, weights)

    def convert_kept_column(self, name: str) -> StringArray:
        if name != RECORD_COLUMN or name in self.columns:
            return cast_to_text(self._get_required_column(name, "Name one that it has."))
        if self._raw_batch.records is None:
            return StringArray.join([*map(cast_to_text, self._raw_batch.columns.values())], "\t")
        return self._raw_batch.records

    def get_optional_column(self, name: str) -> Column:
        return self.columns.get(self.resolve(name) or "", self._empty_column)

    def _add_column_aliases(self) -> None:
        """Add the requested names of columns that the input names differently."""
        raw_batch = self._raw_batch
        columns = self.columns
        if raw_batch.format in PLAIN_FORMATS:
            if raw_batch.format == "text" and not self._request.labelled:
                columns["text"] = get_unlabelled_text(raw_batch, self._schema.classes)
            columns.setdefault(self._schema.label, columns["label"])
            text_names = [name for name in self._schema.required_text_columns if not self._is_ignored(name)]
            if len(text_names) == 1:
                text = columns["text"]
                if raw_batch.format == "mail" and "subject" not in self._schema.text:
                    text = StringArray.join([columns["subject"], text], " ")
                columns[text_names[0]] = text
        optional = self._request.optional
        is_label_issue_file = LABEL_ISSUE_COLUMNS[0] in raw_batch.names and "id" in columns
        if optional and is_label_issue_file and not make_column_resolver(columns)(optional[0]):
            columns[optional[0]] = columns["id"]  # The output of `suspects` may name its key "id".

    def _is_ignored(self, name: str) -> bool:
        return normalize_column_name(name) in self._ignored

    def _reject_rows(self, rows: Iterable[int], reason: str) -> None:
        for row in rows:
            self.rejected.setdefault(row, reason)

    def _get_required_column(self, name: str, hint: str) -> Column:
        column_name = self.resolve(name)
        if column_name is None and self._requires_columns:
            raise self._raw_batch.make_missing_column_error(name, hint)
        return self._empty_column if column_name is None else self.columns[column_name]

    def _get_feature(self, name: str) -> Column:
        """Return a feature's column, which is empty if it is absent or ignored."""
        raw_batch = self._raw_batch
        column_name = "" if self._is_ignored(name) else self.resolve(name) or ""
        if invalid_rows := raw_batch.invalid_utf8_rows.get(column_name):
            self._reject_rows(invalid_rows, f"{name!r} is not valid UTF-8")
        # A model in format 1 has each duplicate as a separate feature.
        if column_name in raw_batch.duplicate_columns and f"{name} (2)" not in self._schema.features:
            return raw_batch.merge_duplicate_columns(column_name, join=name in self._schema.text)
        return self.columns.get(column_name, self._empty_column)

    def _validate_features_present(self) -> None:
        """Fail if the absent features have most of the importance. Otherwise they are missing values."""
        schema = self._schema
        if absent := [name for name in schema.features if not (self._is_ignored(name) or self.resolve(name))]:
            importance = {
                name: TEXT_COLUMN_IMPORTANCE if name in schema.text and name not in schema.optional else 1
                for name in schema.features
            }
            if 2 * sum(importance[name] for name in absent) > sum(importance.values()):
                raise _make_absent_features_error(self._raw_batch, schema, absent)

    def _convert_labels(self) -> StringArray:
        raw_batch = self._raw_batch
        column = self._get_required_column(self._schema.label, format_label_hint())
        column_name = self.resolve(self._schema.label) or ""
        self._reject_rows(raw_batch.invalid_utf8_rows.get(column_name, ()), "the label is not UTF-8")
        self._reject_rows(raw_batch.multi_value_rows.get(column_name, ()), MULTIPLE_LABELS_REASON)
        self.rejected = raw_batch.label_errors | self.rejected
        return normalize_labels(cast_to_text(column))

    def _convert_categorical(self) -> StringArray:
        columns = []
        for name in self._schema.categorical:
            column = cast_to_text(self._get_feature(name))
            columns.append(cast_to_placeholder_dates(column) if name in self._schema.date_columns else column)
        return cast_to_categories(StringArray.column_stack(columns, len(self._raw_batch)))

    def _convert_numeric(self) -> np.ndarray:
        raw_batch = self._raw_batch
        names = self._schema.numeric
        separators = self._schema.decimal_separators
        if raw_batch.has_typed_numbers or not separators:
            separators = (None,) * len(names)
        columns = [self._get_feature(name) for name in names]
        values = cast_to_numbers(columns, len(raw_batch), separators, raw_batch.is_semicolon_separated)
        is_invalid = np.isinf(values)
        for index in np.flatnonzero(is_invalid.any(axis=0)).tolist():
            rows = np.flatnonzero(is_invalid[:, index])
            for row, cell in zip(rows.tolist(), cast_to_text(columns[index])[rows].to_list(), strict=True):
                self.rejected.setdefault(row, _format_invalid_number_reason(names[index], cell))
        for index in map(names.index, self._schema.credit_columns):
            values[match_regex(cast_to_text(columns[index]), CREDIT_PATTERN), index] *= -1
        return values

    def _convert_weights(self, name: str) -> np.ndarray:
        """Return each row's weight in fixed point. A positive weight never rounds to zero."""
        raw_batch = self._raw_batch
        column = self._get_required_column(name, f"Check {format_setting('weight')}.")
        weights = cast_to_numbers([column], len(raw_batch), [None], raw_batch.is_semicolon_separated)[:, 0]
        is_valid = (weights >= 0) & (weights <= MAX_WEIGHT)
        self._reject_rows(
            np.flatnonzero(~is_valid).tolist(),
            f"its weight, in {name!r}, is not a number from 0 to {MAX_WEIGHT:,}",
        )
        weights = np.where(is_valid, weights, 0)
        return np.maximum(np.rint(weights * WEIGHT_UNIT), weights > 0).astype(np.int64)


def _find_report_summaries(raw_batch: RawBatch, request: ColumnRequest, rows: Rows) -> dict[int, str]:
    """Return the reason for each total or caption among the labelled rows of a report, by row index."""
    if not request.labelled or raw_batch.format not in REPORT_FORMATS:
        return {}
    # An ignored column is empty in `rows`, although the file may have text in it.
    summary_rows = {} if request.ignore else find_named_totals(rows, raw_batch.ends_file)
    if raw_batch.ends_file:
        summary_rows |= find_summary_rows(
            rows, raw_batch.trailing_row_count, is_whole_file=raw_batch.starts_file
        )
    return {row: reason for row, reason in summary_rows.items() if row not in raw_batch.rejected}


def _clear_rows(rows: Rows, indices: list[int]) -> Rows:
    """Return `rows` with no label or feature at `indices`. The numeric array is changed in place."""
    rows.numeric[indices] = np.nan
    return replace(
        rows,
        labels=clear_cells(rows.labels, indices),
        text=[clear_cells(column, indices) for column in rows.text],
        categorical=clear_cells(rows.categorical, indices),
    )


def _find_row_notes(raw_batch: RawBatch, request: ColumnRequest, rows: Rows) -> StringArray | None:
    if request.labelled or raw_batch.format in PLAIN_FORMATS:
        return None
    records = raw_batch.records
    load_objects = partial(decode_objects, records) if raw_batch.format == "jsonl" and records else None
    return find_key_mismatches(request, raw_batch.names, rows, load_objects)


def _make_absent_features_error(raw_batch: RawBatch, schema: Schema, absent: Sequence[str]) -> Exception:
    if len(absent) < len(schema.features):
        hint = (
            f"Without {format_name_list(absent)}, most of the model's evidence is missing. "
            f"To continue, set {format_setting('ignore')}, or train with {format_setting('features')}."
        )
    else:
        hint = f"It has none of the model's columns, so {format_setting('ignore')} can't help."
        if len(raw_batch.names) == 2 and make_column_resolver(raw_batch.names)(schema.label):
            hint += f" If it corrects other rows' labels, name their key with {format_setting('id')}."
    return raw_batch.make_missing_column_error(absent[0], hint)


def _format_invalid_number_reason(name: str, cell: str) -> str:
    subject = f"{format_name_list([cell])} in {name!r}"
    has_ambiguous_comma = re.fullmatch(r"\D*\d{1,3},\d{3}\D*", cell)
    if has_ambiguous_comma and match_regex(StringArray.from_list([cell]), AMOUNT_PATTERN)[0]:
        return f"{subject} can be read in two ways; set {format_setting_key('decimal')} to point or comma"
    return (
        f"{subject} is not a number like 1234.5; "
        f"correct it, or train with {format_setting_key('categorical')}"
    )


def make_column_request(
    raw_batches: Sequence[RawBatch], settings: Settings, schema: Schema, labelled: bool
) -> ColumnRequest:
    """Return the columns to read, for a model with `schema`, from input that starts with `raw_batches`.

    `convert_batch` reports any of them that the input lacks.
    """
    resolve = make_column_resolver([name for raw_batch in raw_batches for name in raw_batch.names])
    resolve_feature = make_column_resolver(schema.features)
    for name in settings.ignore:
        if raw_batches and not (resolve(name) or resolve_feature(name) or name == schema.id):
            raise SettingError(
                f"no column {name!r}. The model has {format_name_list(schema.features)}.",
                setting="ignore",
                value=name,
            )
    for raw_batch in raw_batches:
        _validate_required_columns(raw_batch, settings, schema)
    ignored = set(map(normalize_column_name, settings.ignore))
    reserved = ignored.union(map(normalize_column_name, schema.features))
    id_candidates = (
        name
        for name in (schema.id, "id")
        if name and normalize_column_name(name) not in reserved and (resolve(name) or not raw_batches)
    )
    label_candidates = (
        name
        for name in (schema.label, "label")
        if normalize_column_name(name) not in reserved and resolve(name)
    )
    return ColumnRequest(
        msgspec.structs.replace(
            schema,
            label=settings.label or next(label_candidates, schema.label),
            id=settings.id or next(id_candidates, None),
            weight=None,
            known_columns=(*schema.known_columns, *settings.ignore),
        ),
        labelled=labelled,
        ignore=tuple(name for name in schema.features if normalize_column_name(name) in ignored),
        keep=settings.keep,
    )


def _validate_required_columns(raw_batch: RawBatch, settings: Settings, schema: Schema) -> None:
    """Fail if `raw_batch` lacks an `id` column that isn't the model's, or is a table without any feature."""
    resolve = make_column_resolver(raw_batch.names)
    if (
        settings.id
        and normalize_column_name(settings.id) != normalize_column_name(schema.id or "")
        and not resolve(settings.id)
    ):
        raise raw_batch.make_missing_column_error(settings.id, f"Check {format_setting('id')}.")
    if raw_batch.format not in PLAIN_FORMATS and not any(map(resolve, schema.features)):
        raise _make_absent_features_error(raw_batch, schema, schema.features)
