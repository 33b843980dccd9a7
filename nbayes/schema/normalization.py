"""Applying `normalize_label` to columns of labels and keys, without a Python object for each row."""

import re

import numpy as np

from nbayes.config.label_values import normalize_label
from nbayes.native import I64, U8, OutI64, kernel
from nbayes.native.strings import StringArray
from nbayes.schema.values import (
    CASE_BIT,
    MINUS,
    NINE,
    POINT,
    ZERO,
    clear_cells,
    clear_null_markers,
    replace_cells,
    strip_whitespace,
)

# How Python, pandas and JavaScript print a missing value. As a label it is a class, with a warning.
MISSING_KEYS = ["nan", "NaN", "None", "null", "N/A", "undefined"]
# Scientific notation with a fraction or a signed exponent, which excludes hexadecimal ids such as 12e45.
ROUNDED_NUMBER_PATTERN = re.compile(r"-?[1-9]([.,][0-9]+[eE]\+?|[eE]\+)[0-9]{1,3}")

COMMA, LOWER_E, LOWER_F, LOWER_T = b",eft"
UNICODE_FLAG = 1
POINT_FLAG = 2
UPPERCASE_FLAG = 4
BYTE_FLAGS = np.zeros(256, np.uint8)
BYTE_FLAGS[0xC2:] = UNICODE_FLAG
# UTF-8 lead bytes of ranges that normalization never changes: Latin, Cyrillic, Han and Hangul syllables.
BYTE_FLAGS[[*range(0xC3, 0xCC), 0xD0, 0xD1, *range(0xE4, 0xEE)]] = 0
BYTE_FLAGS[POINT] = POINT_FLAG
BYTE_FLAGS[ord("A") : ord("Z") + 1] = UPPERCASE_FLAG


def normalize_labels(labels: StringArray) -> StringArray:
    """Return `labels` in canonical form, with null markers replaced by empty strings."""
    labels = strip_whitespace(labels)
    rows = np.empty(len(labels), np.int64)
    rows = rows[: _find_noncanonical_candidates(labels.data, labels.starts, labels.ends, rows)]
    if len(rows):
        _, first_indices, value_indices = np.unique(
            labels[rows].compute_hashes(), return_index=True, return_inverse=True
        )
        values = labels[rows[first_indices]].to_list()
        normalized = [normalize_label(value) for value in values]
        # Unchanged cells keep their bytes, since decoding invalid UTF-8 is lossy.
        changed = np.array([old != new for old, new in zip(values, normalized, strict=True)])[value_indices]
        if changed.any():
            labels = replace_cells(
                labels, rows[changed], StringArray.from_list(normalized)[value_indices[changed]]
            )
    return clear_null_markers(labels)


def normalize_keys(keys: StringArray) -> StringArray:
    """Return `keys` normalized as labels are. `MISSING_KEYS` are empty too, as they identify no row."""
    keys = normalize_labels(keys)
    return clear_cells(
        keys, np.isin(keys.compute_hashes(), StringArray.from_list(MISSING_KEYS).compute_hashes())
    )


def find_rounded_key(keys: StringArray) -> int | None:
    """Return the index of the first normalized key that a spreadsheet has rounded, such as 3.60001E+11."""
    rows = np.empty(len(keys), np.int64)
    rows = rows[: _find_scientific_candidates(keys.data, keys.starts, keys.ends, rows)]
    candidates = zip(rows.tolist(), keys[rows].to_list(), strict=True)
    return next((row for row, key in candidates if ROUNDED_NUMBER_PATTERN.fullmatch(key)), None)


@kernel
def _find_noncanonical_candidates(data: U8, starts: I64, ends: I64, rows: OutI64) -> int:
    """Write to `rows` the indices of trimmed cells that `normalize_label` may change; return the count."""
    count = 0
    for row in range(len(starts)):
        length = ends[row] - starts[row]
        if length == 0:
            continue
        flags = np.uint8(0)
        for offset in range(np.uint64(starts[row]), np.uint64(ends[row])):
            flags |= BYTE_FLAGS[data[offset]]
        first_byte = data[starts[row]] | CASE_BIT
        last_byte = data[ends[row] - 1]
        may_be_boolean = (length == 4 and first_byte == LOWER_T) or (length == 5 and first_byte == LOWER_F)
        if (
            flags & UNICODE_FLAG
            or (flags & POINT_FLAG and last_byte == ZERO)
            or (flags & UPPERCASE_FLAG and may_be_boolean and last_byte | CASE_BIT == LOWER_E)
        ):
            rows[count] = row
            count += 1
    return count


@kernel
def _find_scientific_candidates(data: U8, starts: I64, ends: I64, rows: OutI64) -> int:
    """Write to `rows` the indices of cells that start like `ROUNDED_NUMBER_PATTERN`; return the count."""
    count = 0
    for row in range(len(starts)):
        if ends[row] - starts[row] < 4:
            continue
        offset = starts[row] + (data[starts[row]] == MINUS)
        if ZERO < data[offset] <= NINE and data[offset + 1] in (POINT, COMMA):
            offset += 2
            while offset < ends[row] - 1 and ZERO <= data[offset] <= NINE:
                offset += 1
        elif ZERO < data[offset] <= NINE and data[offset + 2] < ZERO:
            offset += 1
        else:
            continue
        if data[offset] | CASE_BIT == LOWER_E:
            rows[count] = row
            count += 1
    return count
