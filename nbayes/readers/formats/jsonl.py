"""Reading JSON Lines. Arrow parses a block whose keys keep their types; others are decoded line by line."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from nbayes.native.strings import StringArray
from nbayes.readers.formats.json_document import convert_document_to_lines
from nbayes.readers.formats.layout import FileLayout
from nbayes.readers.formats.scanning import find_invalid_utf8
from nbayes.readers.formats.text import iter_line_batches
from nbayes.readers.raw_batch import (
    ColumnProjection,
    RawBatch,
    is_needed_column,
    is_projected_parent,
    project_columns,
)
from nbayes.schema.arrow import combine_chunks
from nbayes.schema.column_names import normalize_column_name, validate_column_count
from nbayes.schema.values import cast_to_text, format_values

ARROW_TYPES = {
    frozenset(): "string",
    frozenset([str]): "string",
    frozenset([bool]): "bool",
    frozenset([int]): "int64",
    frozenset([float]): "float64",
    frozenset([int, float]): "float64",
}
SURROGATE_ESCAPE_PATTERN = re.compile(r"\\u[dD][89a-fA-F]")  # A lone surrogate is read as "?".
MAX_OBJECT_FIELDS = 1000  # An object with more distinct keys is a map, and stays one column.
SAMPLED_ROWS = 32  # at the start of each block, to discover its keys

KeyTypes = dict[str, set[type]]  # each key so far, with the types of its values


def read_jsonl(
    blocks: Iterable[bytes], layout: FileLayout, projection: ColumnProjection
) -> Iterator[RawBatch]:
    """Yield a batch for each block. Its `names` are all the keys seen so far."""
    key_types: KeyTypes = {}
    if layout.is_document:
        blocks = convert_document_to_lines(blocks, layout.header_names)
    for raw_batch, lines in iter_line_batches(blocks, layout):
        _update_key_types(key_types, _decode_lines(lines[:SAMPLED_ROWS], {}))
        columns = None
        if projection is not None and not raw_batch.rejected:
            columns = _parse_with_arrow(lines, key_types, projection)
        if columns is None:
            rows = _decode_lines(lines, raw_batch.rejected)
            raw_batch.non_feature_columns = _flatten_objects(rows, projection)
            _update_key_types(key_types, rows)
            _add_columns(raw_batch, rows, key_types, projection)
        else:
            raw_batch.columns = columns
        raw_batch.names = tuple(key_types)
        raw_batch.has_typed_numbers = any(float in types for types in key_types.values())
        yield raw_batch


def _decode_lines(lines: StringArray, rejected: dict[int, str]) -> list[dict[str, Any]]:
    """Return each line's object. A line without one gets an empty object, and is added to `rejected`."""
    decode = json.JSONDecoder(strict=False).decode  # Unlike msgspec, it accepts the NaN that Python writes.
    rows = []
    for index, line in enumerate(lines.to_list()):
        try:
            row = decode(line.removeprefix("\ufeff"))
            if SURROGATE_ESCAPE_PATTERN.search(line):
                row = decode(json.dumps(row, ensure_ascii=False).encode(errors="replace").decode())
        except (ValueError, RecursionError) as error:
            row = None
            rejected.setdefault(index, f"not one JSON object on one line ({getattr(error, 'msg', error)})")
        if not isinstance(row, dict):
            rejected.setdefault(index, "not a JSON object")
        rows.append(row if isinstance(row, dict) else {})
    return rows


def _flatten_objects(rows: list[dict[str, Any]], projection: ColumnProjection) -> set[str]:
    """Add to `rows` a key such as `fields.team` for each needed field. Return the flattened objects' keys."""
    flattened_keys: set[str] = set()
    keys = {key for row in rows for key, value in row.items() if type(value) is dict}
    while keys := {key for key in keys - flattened_keys if is_projected_parent(key, projection)}:
        nested_keys = set()
        for key in sorted(keys):
            parent_rows = [row for row in rows if type(row.get(key)) is dict]
            fields = {field for row in parent_rows for field in row[key]}
            if projection is None and len(fields) > MAX_OBJECT_FIELDS:
                continue
            flattened_keys.add(key)
            paths = {
                field: path for field in fields if is_needed_column(path := f"{key}.{field}", projection)
            }
            for row in parent_rows:
                for field, value in row[key].items():
                    if field in paths:
                        row.setdefault(paths[field], value)
                        if type(value) is dict:
                            nested_keys.add(paths[field])
        keys = nested_keys
    return flattened_keys


def _update_key_types(key_types: KeyTypes, rows: list[dict[str, Any]]) -> None:
    for row in rows:
        for key, value in row.items():
            key_types.setdefault(key, set()).add(type(value))
    validate_column_count(len(key_types))


def _add_columns(
    raw_batch: RawBatch, rows: list[dict[str, Any]], keys: Collection[str], projection: ColumnProjection
) -> None:
    """Add a column for each projected key. A row without the key may have a variant, such as another case."""
    key_variants: dict[str, list[str]] = {}
    for key in keys:
        key_variants.setdefault(normalize_column_name(key), []).append(key)
    for key in project_columns(keys, projection):
        values = [row.get(key) for row in rows]
        for variant in key_variants[normalize_column_name(key)]:
            if variant != key:
                values = [
                    row.get(key, row.get(variant, value)) for row, value in zip(rows, values, strict=True)
                ]
        raw_batch.columns[key] = format_values(values)
        raw_batch.multi_value_rows[key] = [
            index for index, value in enumerate(values) if type(value) is list and len(value) > 1
        ]


def _parse_with_arrow(
    lines: StringArray, key_types: KeyTypes, projection: Collection[str]
) -> dict[str, Any] | None:
    """Return the projected columns, or None if the result might differ from decoding each line."""
    import pyarrow as pa
    from pyarrow.json import ParseOptions, ReadOptions, read_json

    arrow_types = {
        key: ARROW_TYPES.get(frozenset(key_types[key] - {type(None)}))
        for key in project_columns(key_types, projection)
    }
    normalized_keys = set(map(normalize_column_name, arrow_types))
    if (
        len(lines) <= SAMPLED_ROWS
        or None in arrow_types.values()
        or len(normalized_keys) < len(arrow_types)
        or np.any(lines.data[lines.starts] != ord("{"))
        or any("." in name for name in projection)
    ):
        return None

    def parse_block(unexpected_field_behavior: str) -> Any:
        return read_json(
            pa.BufferReader(pa.py_buffer(lines.data)),
            ReadOptions(use_threads=False, block_size=len(lines.data) + 1),
            ParseOptions(
                explicit_schema=pa.schema(arrow_types), unexpected_field_behavior=unexpected_field_behavior
            ),
        )

    # A row that lacks a key may have a new variant of it, so Arrow must then report the other keys.
    has_all_keys = normalized_keys == set(projection) and not any(
        type(None) in key_types[key] for key in arrow_types
    )
    try:
        table = parse_block("ignore") if has_all_keys else None
        if table is None or any(column.null_count for column in table.columns):
            table = parse_block("infer")
    except (pa.ArrowException, UnicodeError):
        return None
    if len(table) != len(lines) or len(project_columns(table.column_names, projection)) > len(arrow_types):
        return None
    columns = {key: combine_chunks(table[key]) for key in arrow_types}
    text_columns = {key: cast_to_text(columns[key]) for key in arrow_types if arrow_types[key] == "string"}
    if any(map(find_invalid_utf8, text_columns.values())):  # An escape can encode a lone surrogate.
        return None
    for key in table.column_names:  # A key may first appear after `SAMPLED_ROWS`.
        key_types.setdefault(key, set())
    return columns | text_columns
