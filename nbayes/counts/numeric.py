"""Reading the numeric columns' totals: as histograms on the grid, merged into bins, or as moments."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from nbayes.counts.matrix import CountMatrix
from nbayes.counts.moments import ExactSums
from nbayes.counts.segments import SegmentSum
from nbayes.features.numeric import Binning, decode_numbers
from nbayes.features.terms import FeatureSpec

BYTES_PER_CELL = 48  # peak memory while a column's grid cells are sorted


@dataclass(frozen=True)
class NumericCounts:
    """The numeric columns' part of the totals, read in chunks to choose bins or to sum moments."""

    counts: SegmentSum
    spec: FeatureSpec
    thread_count: int
    memory_bytes: int

    def iter_column_histograms(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each column's sorted grid values and their counts. A pass reads all the columns that fit."""
        column_count = len(self.spec.schema.numeric)
        pass_count = self.counts.count_entries() * BYTES_PER_CELL // self.memory_bytes + 1
        boundaries = {
            self.spec.first_numeric_group + column_count * index // pass_count
            for index in range(pass_count + 1)
        }
        for low, high in itertools.pairwise(sorted(boundaries)):
            chunks = self.counts.map(partial(_select_grid_cells, low, high), self.thread_count)
            groups, values, totals = map(np.concatenate, zip(*chunks, strict=True))
            order = np.argsort(groups, kind="stable")
            for cells in np.split(order, np.searchsorted(groups[order], range(low + 1, high))):
                cells = cells[np.argsort(values[cells])]
                yield values[cells], totals[cells]

    def merge_into_bins(self, binning: Binning) -> CountMatrix:
        """Return the counts with each bin's grid cells merged into its lowest one."""
        class_count = len(self.counts.labels)
        min_values = np.full(len(binning), np.inf)
        sums = np.zeros(len(binning) * class_count, np.int64)

        def assign_bins(chunk: CountMatrix) -> tuple[np.ndarray, ...]:
            values = decode_numbers(chunk.texts)
            bins = binning.find_bins(values, chunk.groups - self.spec.first_numeric_group)
            indices = chunk.repeat_per_entry(bins * class_count) + chunk.classes
            return bins, values, indices, chunk.counts.astype(np.int64)

        for bins, values, indices, counts in self.counts.map(assign_bins, self.thread_count):
            np.minimum.at(min_values, bins, values)
            np.add.at(sums, indices, counts)
        indices = np.flatnonzero(sums)
        bins, lengths = np.unique(indices // class_count, return_counts=True)
        return CountMatrix.from_numbers(
            values=min_values[bins],
            groups=self.spec.first_numeric_group + binning.columns[bins],
            lengths=lengths,
            classes=indices % class_count,
            counts=sums[indices],
        )

    def merge_moments(self) -> CountMatrix:
        """Return the Gaussian columns' partial sums, merged into few terms."""
        chunks = map(self.counts.read, self.counts.plan_read_ranges())
        return ExactSums.from_counts(chunks, self.spec, len(self.counts.labels)).to_counts(self.spec)


def _select_grid_cells(low: int, high: int, chunk: CountMatrix) -> tuple[np.ndarray, ...]:
    """Return the groups, values and total counts of the terms whose feature group is in [low, high)."""
    terms = np.flatnonzero((chunk.groups >= low) & (chunk.groups < high))
    return chunk.groups[terms], decode_numbers(chunk.texts[terms]), chunk.totals[terms]
