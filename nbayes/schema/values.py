"""Casting cells to text and categories, and cleaning them, so that a value is the same in every format."""

import datetime
import math
import re
import unicodedata
from collections.abc import Iterable
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec
import numpy as np

from nbayes.native import I64, U8, OutI64, inline, kernel
from nbayes.native.search import find_first_byte
from nbayes.native.strings import StringArray
from nbayes.schema.arrow import arrow_to_floats, numpy_to_arrow, replace_regex

if TYPE_CHECKING:
    import pyarrow as pa

Column: TypeAlias = "StringArray | pa.Array"

SPACE, POINT, ZERO, NINE, MINUS, QUESTION_MARK, BACKSLASH = b" .09-?\\"
CASE_BIT = 0x20
COMBINING_ACCENT_LEAD_BYTE = 0xCC
BOOLEAN_BYTES = np.frombuffer(b"truefalse", np.uint8)
SPREADSHEET_ERROR_PATTERN = r"#[^\s#]{3,12}[!?]|#N/?[ADV]|#{3,}|Err:5\d\d"  # such as #DIV/0!, in any language
NULL_PATTERN = re.compile(rf"\\N|NULL|\(null\)|\[NULL\]|<NA>|<null>|-{{4,}}|{SPREADSHEET_ERROR_PATTERN}")
IS_NULL_FIRST_BYTE = np.isin(np.arange(256), list(b"\\N([<#E-"))
IS_JSON_FIRST_BYTE = np.isin(np.arange(256), list(b"[{"))


def format_value(value: Any) -> str:
    """Return a Python value as the text of a cell. None and NaN are empty."""
    if isinstance(value, str):
        return value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 2**63 else repr(value)
    if isinstance(value, datetime.date | datetime.time):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, list) and len(value) < 2:
        return format_value(value[0]) if value else ""
    if isinstance(value, bool | list | dict):
        return msgspec.json.encode(value, enc_hook=str).decode()
    return str(value)


def format_values(values: Iterable[Any]) -> StringArray:
    return StringArray.from_list(map(format_value, values))


def cast_to_text(column: Column) -> StringArray:
    """Return the cells of `column` as `format_value` formats them."""
    if isinstance(column, StringArray):
        return column
    from pyarrow import large_binary, large_string, types

    data_type = column.type
    if (
        types.is_string(data_type)
        or types.is_binary(data_type)
        or data_type in (large_string(), large_binary())
    ):
        return StringArray.from_arrow(column)
    if types.is_dictionary(data_type):
        return cast_to_text(column.dictionary_decode())
    if types.is_floating(data_type):
        strings = column.cast("large_string")
        values = arrow_to_floats(strings)
        is_integer = (values == np.floor(values)) & (np.abs(values) < 2**63)
        text = clear_cells(StringArray.from_arrow(strings), np.isnan(values))
        return replace_cells(
            text, is_integer, cast_to_text(numpy_to_arrow(values[is_integer].astype(np.int64)))
        )
    if types.is_temporal(data_type) and not types.is_duration(data_type):
        return replace_regex(
            StringArray.from_arrow(column.cast("large_string")), [(r"( 00:00:00)?(\.0+)?$", "")]
        )
    if (
        types.is_integer(data_type)
        or types.is_boolean(data_type)
        or types.is_decimal(data_type)
        or types.is_string_view(data_type)
    ):
        return StringArray.from_arrow(column.cast("large_string"))
    return format_values(column.to_pylist())


def cast_to_categories(table: StringArray) -> StringArray:
    """Return cells of any shape as categories: trimmed, NFC, `?` empty, `3.0` as `3`, `TRUE` as `true`."""
    cells = table.flatten()
    if len(cells) and cells.data.max(initial=0) >= COMBINING_ACCENT_LEAD_BYTE:
        has_accent = (
            find_first_byte(cells, COMBINING_ACCENT_LEAD_BYTE, COMBINING_ACCENT_LEAD_BYTE) < cells.ends
        )
        if has_accent.any():
            composed = (unicodedata.normalize("NFC", cell) for cell in cells[has_accent].to_list())
            cells = replace_cells(cells, has_accent, StringArray.from_list(composed))
    starts, ends = np.empty((2, len(cells)), np.int64)
    has_booleans = _trim_spans(cells.data, cells.starts, cells.ends, True, starts, ends)
    data = np.concatenate([cells.data, BOOLEAN_BYTES]) if has_booleans else cells.data
    return StringArray(data, starts, ends).reshape(*table.starts.shape)


def strip_whitespace(cells: StringArray) -> StringArray:
    """Return `cells` without a leading BOM, or ASCII spaces and control characters at either end."""
    starts, ends = np.empty((2, len(cells)), np.int64)
    _trim_spans(cells.data, cells.starts, cells.ends, False, starts, ends)
    return StringArray(cells.data, starts, ends)


def clear_null_markers(table: StringArray) -> StringArray:
    """Return cells of any shape, empty where a database or a spreadsheet wrote a null marker."""
    cells = table.flatten()
    rows = np.empty(len(cells), np.int64)
    if not len(rows := rows[: _find_null_candidates(cells.data, cells.starts, cells.ends, rows)]):
        return table
    _, first_indices, value_indices = np.unique(
        cells[rows].compute_hashes(), return_index=True, return_inverse=True
    )
    is_null = np.array([bool(NULL_PATTERN.fullmatch(cell)) for cell in cells[rows[first_indices]].to_list()])
    return clear_cells(cells, rows[is_null[value_indices]]).reshape(*table.starts.shape)


def unescape_json_cells(cells: StringArray) -> StringArray:
    """Return `cells` with escaped JSON decoded, since an escape would merge with the word after it."""
    rows = np.flatnonzero(cells.lengths > 2)
    rows = rows[IS_JSON_FIRST_BYTE[cells.data[cells.starts[rows]]]]
    if not len(rows := rows[find_first_byte(cells[rows], BACKSLASH, BACKSLASH) < cells.ends[rows]]):
        return cells
    return replace_cells(cells, rows, StringArray.from_list(map(_unescape_json, cells[rows].to_list())))


def _unescape_json(cell: str) -> str:
    try:
        return _join_keys_and_values(msgspec.json.decode(cell))
    except (msgspec.DecodeError, RecursionError):
        return cell


def _join_keys_and_values(value: Any) -> str:
    if isinstance(value, dict | list):
        return " ".join(
            map(_join_keys_and_values, chain(*value.items()) if isinstance(value, dict) else value)
        )
    return format_value(value)


def clear_cells(cells: StringArray, rows: Any) -> StringArray:
    """Return `cells`, empty at `rows`, which are indices or a mask."""
    ends = cells.ends.copy()
    ends[rows] = cells.starts[rows]
    return StringArray(cells.data, cells.starts, ends)


def replace_cells(cells: StringArray, rows: Any, replacements: StringArray) -> StringArray:
    """Return `cells` with `replacements` at `rows`, which are indices or a mask."""
    order = np.arange(len(cells))
    order[rows] = len(cells) + np.arange(len(replacements))
    return StringArray.concatenate([cells, replacements])[order]


@kernel
def _find_null_candidates(data: U8, starts: I64, ends: I64, rows: OutI64) -> int:
    """Write to `rows` the indices of the cells that may match `NULL_PATTERN`, and return their count."""
    count = 0
    for row in range(len(starts)):
        if 1 < ends[row] - starts[row] < 16 and IS_NULL_FIRST_BYTE[data[starts[row]]]:
            rows[count] = row
            count += 1
    return count


@inline
def _equals_boolean(data: np.ndarray, start: int, end: int, literal_start: int, literal_end: int) -> bool:
    """Return whether the span equals `BOOLEAN_BYTES[literal_start:literal_end]`, ignoring case."""
    is_equal = end - start == literal_end - literal_start
    while is_equal and literal_start < literal_end:
        is_equal = data[start] | CASE_BIT == BOOLEAN_BYTES[literal_start]
        start += 1
        literal_start += 1
    return is_equal


@inline
def _strip_zero_fraction(data: np.ndarray, start: int, end: int) -> int:
    """Return the end of the span without its fraction if it is a number such as 3.00, or else `end`."""
    point = end - 1
    while point > start and data[point] == ZERO:
        point -= 1
    start += data[start] == MINUS
    if point <= start or data[point] != POINT:
        return end
    for offset in range(start, point):
        if not ZERO <= data[offset] <= NINE:
            return end
    return point


@kernel
def _trim_spans(
    data: U8, starts: I64, ends: I64, as_categories: bool, new_starts: OutI64, new_ends: OutI64
) -> bool:
    """Trim each span, and normalize it if `as_categories`.

    Return whether any span now points into `BOOLEAN_BYTES`, which the caller must then append to `data`.
    """
    has_booleans = False
    for row in range(len(starts)):
        start = starts[row]
        end = ends[row]
        if start + 3 <= end and data[start] == 0xEF and data[start + 1] == 0xBB and data[start + 2] == 0xBF:
            start += 3  # a byte order mark, from concatenated files
        while start < end and data[np.uint64(start)] <= SPACE:
            start += 1
        while start < end and data[np.uint64(end - 1)] <= SPACE:
            end -= 1
        if as_categories and start < end:
            last_byte = data[np.uint64(end - 1)]
            if last_byte == QUESTION_MARK and end - start == 1:
                end = start
            elif last_byte == ZERO:
                end = _strip_zero_fraction(data, start, end)
            elif last_byte | CASE_BIT == BOOLEAN_BYTES[3]:  # "e"
                if _equals_boolean(data, start, end, 0, 4):
                    start = len(data)
                    end = len(data) + 4
                    has_booleans = True
                elif _equals_boolean(data, start, end, 4, 9):
                    start = len(data) + 4
                    end = len(data) + 9
                    has_booleans = True
        new_starts[row] = start
        new_ends[row] = end
    return has_booleans
