"""Conversions between Arrow and NumPy arrays, and regular expressions on a `StringArray` through Arrow.

Arrow's built-in conversions import pandas, which takes longer than most jobs, so these use the buffers.
"""

from typing import TYPE_CHECKING

import numpy as np

from nbayes.native.strings import StringArray

if TYPE_CHECKING:
    import pyarrow as pa


def combine_chunks(column: "pa.ChunkedArray") -> "pa.Array":
    """Return `column` as one array, without a copy if it has one chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def arrow_to_floats(array: "pa.Array") -> np.ndarray:
    """Return `array` as float64, with NaN for null. Strings must be plain numbers."""
    if not len(array):
        return np.empty(0)
    array = array.cast("float64", safe=False)
    validity, data = array.buffers()
    rows = slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data, np.float64, rows.stop)[rows]
    if not array.null_count:
        return values
    return np.where(np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows], values, np.nan)


def arrow_to_integers(array: "pa.Array") -> np.ndarray:
    """Return `array` as int64, with zero for null."""
    return np.nan_to_num(arrow_to_floats(array)).astype(np.int64)


def numpy_to_arrow(values: np.ndarray) -> "pa.Array":
    """Return a numeric array of shape (n,) as an Arrow array with no nulls."""
    import pyarrow as pa

    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def set_nulls(array: "pa.Array", is_missing: np.ndarray) -> "pa.Array":
    """Return `array` with nulls where `is_missing`. It must have no nulls yet, and must not be a slice."""
    import pyarrow as pa

    validity = pa.py_buffer(np.packbits(~is_missing, bitorder="little"))
    return pa.Array.from_buffers(array.type, len(array), [validity, *array.buffers()[1:]])


def match_regex(cells: StringArray, pattern: str) -> np.ndarray:
    """Return a mask of the `cells` that contain a match of the RE2 `pattern`."""
    import pyarrow.compute as pc

    return arrow_to_floats(pc.match_substring_regex(cells.to_arrow(), pattern)) > 0


def replace_regex(cells: StringArray, substitutions: list[tuple[str, str]]) -> StringArray:
    """Return `cells` after each (RE2 pattern, replacement) in `substitutions`, applied in order."""
    import pyarrow.compute as pc

    array = cells.to_arrow()
    for pattern, replacement in substitutions:
        array = pc.replace_substring_regex(array, pattern, replacement)
    return StringArray.from_arrow(array)
