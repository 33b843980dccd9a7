"""Numbers as terms, so that their counts are merged, subtracted and shuffled exactly as those of words.

A numeric term's text is a float64's 8 bytes: the lower edge of a grid cell or bin, or the key of a moment.
"""

import bisect
from collections.abc import Sequence

import numpy as np

from nbayes.features.categorical import extract_grouped_cell_terms
from nbayes.native import F64, I64, OutI64, kernel
from nbayes.native.strings import StringArray, compute_offsets

GRID_BITS = 12  # of the mantissa: integers are exact up to 8,192, other values to one part in 4,096

# The inner edges of a column's bins. The first bin extends to -∞, and the last to +∞.
BinEdges = tuple[float, ...]


class Binning:
    """The bins of all numeric columns, indexed consecutively."""

    def __init__(self, edges: Sequence[BinEdges]) -> None:
        self.lower_edges = np.array(
            [edge for column_edges in edges for edge in (-np.inf, *column_edges)], np.float64
        )
        bin_counts = np.array([len(column_edges) + 1 for column_edges in edges], np.int64)
        self.columns = np.repeat(np.arange(len(edges)), bin_counts)  # each bin's column
        self._column_offsets = compute_offsets(bin_counts)

    def __len__(self) -> int:
        return len(self.columns)

    def find_bins(self, values: np.ndarray, columns: np.ndarray | None = None) -> np.ndarray:
        """Return each value's bin index, or -1 for NaN.

        `values` has shape (n_rows, n_columns), or is flat if `columns` gives each value's column.
        """
        columns = np.arange(values.shape[1]) if columns is None else columns.astype(np.int64)
        bins = np.empty(values.shape, np.int64)
        _find_bins(
            quantize_to_grid(values).ravel(), columns, self._column_offsets, self.lower_edges, bins.ravel()
        )
        return bins

    def round_to_lower_edges(self, values: np.ndarray) -> np.ndarray:
        """Return the lower edge of each value's bin, of shape (n_rows, n_columns). NaN is preserved."""
        return np.where(np.isnan(values), np.nan, self.lower_edges[self.find_bins(values)])


def quantize_to_grid(values: np.ndarray) -> np.ndarray:
    """Return `values` truncated to a grid that is independent of the data. Tuning only merges its cells."""
    bits = (values + 0.0).view(np.int64)  # Adding zero turns -0.0 into 0.0.
    return (bits & (-1 << 52 - GRID_BITS)).view(np.float64)


def encode_numbers(values: np.ndarray) -> StringArray:
    """Return each float64's 8 bytes as a string, which is empty for NaN."""
    starts = np.arange(0, 8 * values.size, 8).reshape(values.shape)
    ends = starts + 8
    np.copyto(ends, starts, where=np.isnan(values))
    return StringArray(values.ravel().view(np.uint8), starts, ends)


def decode_numbers(texts: StringArray) -> np.ndarray:
    """Return the values of numeric terms: the inverse of `encode_numbers`, for nonempty `texts`."""
    return texts.pack().data[: 8 * len(texts)].view(np.float64)


def hash_numbers(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return the hashes of numeric terms, given their `values` and `groups`, both of shape (n_terms,)."""
    return extract_grouped_cell_terms(encode_numbers(values[None]), groups).hashes


def describe_number(column: str, value: float, edges: BinEdges | None) -> str:
    """Return the bin whose lower edge is `value` as `30 ≤ age < 40` or, without `edges`, `age=35`."""
    if edges is None:
        return f"{column}={value:.10g}"
    upper_index = bisect.bisect(edges, value)
    lower_bound = f"{value:.6g} ≤ " if value > -np.inf else ""
    upper_bound = f" < {edges[upper_index]:.6g}" if upper_index < len(edges) else ""
    return lower_bound + column + upper_bound


@kernel
def _find_bins(values: F64, columns: I64, column_offsets: I64, lower_edges: F64, bins: OutI64) -> None:
    """Find each value's bin by branchless binary search. `columns` repeats if it is shorter than `values`."""
    for start in range(0, len(values), max(1, len(columns))):
        for index in range(len(columns)):
            value = values[start + index]
            low = column_offsets[columns[index]]
            size = column_offsets[columns[index] + 1] - low
            while size > 1:
                half = size >> 1
                low += half * (lower_edges[np.uint64(low + half)] <= value)
                size -= half
            bins[start + index] = low if value == value else -1
