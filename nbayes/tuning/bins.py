"""The auto method's bins for numeric columns, at several resolutions at once: halves, quarters and so on.

Coarse bins have many rows and fine ones have detail, so a value's weight is a sum over all the bins that
contain it. They nest as a binary tree, so the model stores only the leaves.
"""

import numpy as np

from nbayes.counts.numeric import NumericCounts
from nbayes.counts.sample import Sample
from nbayes.features.groups import CELL_FAMILY
from nbayes.features.numeric import BinEdges, Binning, decode_numbers, hash_numbers
from nbayes.model.methods.ensemble import SCORERS_PER_FAMILY, get_alphas
from nbayes.model.methods.training_statistics import TrainingStatistics
from nbayes.model.methods.weight_table import WeightTable

MAX_LEVELS = 7
MAX_ENTRIES = 1 << 19  # bins × classes


class MultiResolutionBins:
    """The bins of all numeric columns. A *bin* is a leaf, and a *node* is an interval at any level."""

    def __init__(self, statistics: TrainingStatistics, numeric_counts: NumericCounts) -> None:
        self._spec = statistics.spec
        self._row_unit = statistics.row_unit
        self._class_count = len(statistics.labels)
        self.level_count = _choose_level_count(statistics)
        self.edges, leaves = _choose_edges(numeric_counts, self.level_count)
        self.binning = Binning(self.edges)
        first_group = self._spec.first_numeric_group
        self._hashes = hash_numbers(self.binning.lower_edges, first_group + self.binning.columns)

        levels = np.arange(self.level_count)
        node_keys, nodes = np.unique(
            (leaves[:, None] >> levels) * self.level_count + levels, return_inverse=True
        )
        self.nodes = nodes.reshape(
            len(leaves), self.level_count
        )  # the node that contains a bin, at each level
        self.node_count = len(node_keys)

        self.count_matrix = matrix = numeric_counts.merge_into_bins(self.binning)
        bins = self.binning.find_bins(decode_numbers(matrix.texts), matrix.groups - first_group)
        self.counts = self._sum_by_bin_and_class(matrix.repeat_per_entry(bins), matrix.classes, matrix.counts)

    def __len__(self) -> int:
        return len(self.binning)

    def find_bins(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and bin indices of the non-missing `values`, of shape (n_rows, n_columns)."""
        bins = self.binning.find_bins(values)
        return np.nonzero(bins >= 0)[0], bins[bins >= 0]

    def count_rows(self, sample: Sample, classes: np.ndarray) -> np.ndarray:
        """Return what the rows of `sample` contribute to `counts`, of shape (n_bins, n_classes)."""
        rows, bins = self.find_bins(sample.rows.numeric)
        weights = 1 if sample.rows.weights is None else self._spec.scale_weights(sample.rows.weights)
        return self._sum_by_bin_and_class(bins, classes[rows], (sample.duplicate_counts * weights)[rows])

    def compute_log_likelihoods(self, counts: np.ndarray, alpha: float | None) -> np.ndarray:
        """Return log P(node | class), averaged over the levels, of shape (n_scorers, n_bins, n_classes)."""
        sums = np.zeros((SCORERS_PER_FAMILY, *counts.shape))
        alphas = get_alphas(CELL_FAMILY.alphas, alpha)[:, None, None] * self._row_unit
        columns = self.binning.columns
        column_counts = _sum_by_group(counts, columns)[columns]
        for level_nodes in self.nodes.T if len(self) else ():
            _, first_bins, nodes = np.unique(level_nodes, return_index=True, return_inverse=True)
            nodes_per_column = np.bincount(columns[first_bins])[columns, None]
            node_counts = _sum_by_group(counts, nodes)[nodes]
            sums += np.log((node_counts + alphas) / (column_counts + alphas * nodes_per_column))
        return sums / self.level_count

    def build_weight_table(self, weights: np.ndarray) -> WeightTable:
        """Return the table of `weights`, of shape (n_bins, n_classes) or (n_scorers, n_bins, n_classes)."""
        order = np.argsort(self._hashes)
        classes = np.tile(np.arange(self._class_count, dtype=np.uint16), len(self))
        return WeightTable(
            hashes=self._hashes[order],
            starts=order * self._class_count,
            ends=(order + 1) * self._class_count,
            classes=classes,
            values=weights.reshape(*weights.shape[:-2], len(classes)).astype(np.float32),
        )

    def _sum_by_bin_and_class(self, bins: np.ndarray, classes: np.ndarray, counts: np.ndarray) -> np.ndarray:
        sums = np.bincount(bins * self._class_count + classes, counts, len(self) * self._class_count)
        return sums.reshape(len(self), self._class_count)


def _choose_level_count(statistics: TrainingStatistics) -> int:
    class_count = len(statistics.labels)
    max_bins = MAX_ENTRIES // (class_count * max(1, len(statistics.spec.schema.numeric)))
    # At least two bins per class after rounding down to a power of 2, or the square root of the row count.
    target_bins = max(4 * class_count - 1, statistics.class_counts.sum() ** 0.5)
    return max(1, min(int(np.log2(target_bins)), MAX_LEVELS, max_bins.bit_length() - 1))


def _choose_edges(numeric_counts: NumericCounts, level_count: int) -> tuple[list[BinEdges], np.ndarray]:
    """Return each column's quantile edges, and each bin's leaf number, whose high bits are its column."""
    edges = []
    leaves = [np.empty(0, np.int64)]
    for column, (values, row_counts) in enumerate(numeric_counts.iter_column_histograms()):
        weights = np.sqrt(row_counts)  # so that one frequent value doesn't use up the bins
        quantiles = (np.cumsum(weights) - weights / 2) / (weights.sum() or 1)
        value_leaves = (quantiles * 2**level_count).astype(np.int64)
        starts = np.flatnonzero(np.diff(value_leaves)) + 1
        edges.append(tuple((values[starts - 1] / 2 + values[starts] / 2).tolist()))
        # A column without values still has one bin.
        leaves.append(column << level_count | np.append(value_leaves[:1].sum(), value_leaves[starts]))
    return edges, np.concatenate(leaves)


def _sum_by_group(counts: np.ndarray, sorted_groups: np.ndarray) -> np.ndarray:
    return np.add.reduceat(counts, np.flatnonzero(np.diff(sorted_groups, prepend=-1)))
