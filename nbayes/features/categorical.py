"""Categorical features: one term for each (column, value) of a table."""

import unicodedata

import numpy as np

from nbayes.features.terms import UNWEIGHTED, Terms
from nbayes.native import I64, U8, U16, OutI64, OutU8, OutU16, OutU32, OutU64, kernel
from nbayes.native.hashing import PADDING_BYTES, ROOT2, combine_hashes, hash_bytes
from nbayes.native.strings import StringArray
from nbayes.schema.values import replace_cells


def extract_cell_terms(values: StringArray, first_group: int) -> Terms:
    """Return a term for each nonempty cell. Column c is in feature group `first_group + c`."""
    return extract_grouped_cell_terms(values, np.arange(first_group, first_group + values.width))


def extract_grouped_cell_terms(values: StringArray, column_groups: np.ndarray) -> Terms:
    """Return a term for each nonempty cell. `column_groups`, of shape (n_columns,), gives their groups."""
    cells = values.flatten().pack()
    offsets = np.empty(len(values) + 1, np.int64)
    hashes = np.empty(len(cells), np.uint64)
    groups = np.empty(len(cells), np.uint16)
    spans = np.empty(2 * len(cells), np.uint32)
    size = _hash_cells(
        cells.data, cells.starts, cells.ends, column_groups.astype(np.uint16), offsets, hashes, groups, spans
    )
    return Terms(
        offsets=offsets,
        hashes=hashes[:size],
        groups=groups[:size],
        weights=UNWEIGHTED,
        text=cells.data,
        spans=spans[: 2 * size],
    )


def casefold_cells(values: StringArray) -> StringArray:
    """Return `values` case-folded and in NFKC, which unifies full-width letters and similar variants."""
    cells = values.flatten().pack()
    data = cells.data[:-PADDING_BYTES]
    if _lowercase_ascii(data):
        non_ascii = np.unique(np.searchsorted(cells.ends, np.flatnonzero(data >= 0xC0), "right"))
        _, first_indices, inverse = np.unique(
            cells[non_ascii].compute_hashes(), return_index=True, return_inverse=True
        )
        folded = (
            unicodedata.normalize("NFKC", value).casefold().strip()
            for value in cells[non_ascii[first_indices]].to_list()
        )
        cells = replace_cells(cells, non_ascii, StringArray.from_list(folded)[inverse])
    return cells.reshape(*values.starts.shape)


@kernel
def _lowercase_ascii(data: OutU8) -> bool:
    """Convert A to Z to lowercase in place, and return whether `data` has a non-ASCII byte."""
    bits = 0
    for index in range(len(data)):
        bits |= data[index]
        data[index] |= 0x20 * ((data[index] >= 0x41) & (data[index] <= 0x5A))
    return bits >= 0x80


@kernel
def _hash_cells(
    data: U8,
    starts: I64,
    ends: I64,
    column_groups: U16,
    offsets: OutI64,
    hashes: OutU64,
    groups: OutU16,
    spans: OutU32,
) -> int:
    """Fill the arrays of `Terms` from cells in row-major order, and return the number of entries."""
    offsets[0] = size = 0
    for row in range(len(offsets) - 1):
        for column in range(len(column_groups)):
            cell = np.uint64(row * len(column_groups) + column)
            group = column_groups[column]
            start = starts[cell]
            end = ends[cell]
            if start < end:
                hashes[size] = hash_bytes(data, start, end, combine_hashes(np.uint64(group), ROOT2))
                groups[size] = group
                spans[2 * size] = start
                spans[2 * size + 1] = end
                size += 1
        offsets[row + 1] = size
    return size
