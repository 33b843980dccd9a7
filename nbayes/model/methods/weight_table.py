"""A sparse table of weights, by term hash and class."""

from typing import NamedTuple

import numpy as np

from nbayes.counts.matrix import CountMatrix
from nbayes.native import I64, U16, U64, OutI64, kernel
from nbayes.native.hashing import PREFETCH_DISTANCE
from nbayes.native.intrinsics import prefetch


class WeightTable(NamedTuple):
    """Weights by term and class. Term t has the entries from `starts[t]` to `ends[t]`, sorted by class."""

    hashes: np.ndarray  # sorted
    starts: np.ndarray
    ends: np.ndarray
    classes: np.ndarray
    values: np.ndarray  # (n_entries,) or (n_scorers, n_entries)

    @classmethod
    def from_counts(cls, counts: CountMatrix, values: np.ndarray) -> "WeightTable":
        return cls(counts.hashes, counts.offsets[:-1], counts.offsets[1:], counts.classes, values)

    def look_up(self, counts: CountMatrix) -> np.ndarray:
        """Return the table's value for each entry of `counts`, or 0 where it has none."""
        if not len(self.values) or not len(counts):
            return np.zeros(len(counts.classes), self.values.dtype)
        indices = np.full(len(counts.classes), -1)
        _merge_join_entries(
            counts.hashes,
            counts.offsets,
            counts.classes,
            int(np.searchsorted(self.hashes, counts.hashes[0])),
            self.hashes,
            self.starts,
            self.ends,
            self.classes,
            indices,
        )
        return self.values[indices] * (indices >= 0)


@kernel
def _merge_join_entries(
    hashes: U64,
    offsets: I64,
    classes: U16,
    table_term: int,
    table_hashes: U64,
    table_starts: I64,
    table_ends: I64,
    table_classes: U16,
    indices: OutI64,
) -> None:
    """Set `indices` to the table's entry of the same term and class. The search starts at `table_term`."""
    for term in range(len(hashes)):
        while table_term < len(table_hashes) and table_hashes[table_term] < hashes[term]:
            table_term += 1
        if table_term < len(table_hashes) and table_hashes[table_term] == hashes[term]:
            prefetch(table_classes, table_starts[min(table_term + PREFETCH_DISTANCE, len(table_starts) - 1)])
            table_entry = table_starts[table_term]
            for entry in range(offsets[term], offsets[term + 1]):
                while table_entry < table_ends[table_term] and table_classes[table_entry] < classes[entry]:
                    table_entry += 1
                if table_entry < table_ends[table_term] and table_classes[table_entry] == classes[entry]:
                    indices[entry] = table_entry
