"""The training data as the methods see it: classes, sums of the counts, and numeric columns in bins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nbayes.config.setting_values import parse_prior_weights
from nbayes.counts.labels import find_class_indices
from nbayes.counts.matrix import CountMatrix, sum_count_blocks
from nbayes.counts.sample import Sample
from nbayes.counts.statistics import CountStatistics
from nbayes.errors import SettingError
from nbayes.features.numeric import BinEdges, Binning, decode_numbers, encode_numbers, hash_numbers
from nbayes.features.terms import FeatureSpec
from nbayes.schema.definition import WEIGHT_UNIT

LOG_ZERO = -1e30  # the log of zero, kept finite so that differences are never NaN


@dataclass(frozen=True)
class TrainingStatistics:
    """A summary of the training data: its feature spec, its class sizes and the sums over its counts."""

    spec: FeatureSpec
    labels: list[str]  # sorted, so that the smallest index is the smallest label
    class_counts: np.ndarray
    count_statistics: CountStatistics
    row_weight_sums: np.ndarray | None = None  # by class, in WEIGHT_UNIT, if rows have weights

    @property
    def class_weights(self) -> np.ndarray:
        """The sum of each class's row weights, or its row count if rows have no weights."""
        return self.class_counts if self.row_weight_sums is None else self.row_weight_sums

    @property
    def row_unit(self) -> float:
        """The factor by which a row of the mean weight multiplies its counts."""
        if self.row_weight_sums is None:
            return 1.0
        mean_weight = float(self.row_weight_sums.sum()) / max(1, self.class_counts.sum())
        return mean_weight * self.spec.weight_unit / WEIGHT_UNIT

    def subtract_rows(self, sample: Sample) -> "TrainingStatistics":
        """Return a copy with `sample` subtracted from the class sizes, but not from `count_statistics`."""
        classes = find_class_indices(sample.rows.labels, self.labels)
        class_counts = self.class_counts.copy()
        weight_sums = self.class_weights.copy()
        np.subtract.at(class_counts, classes, sample.duplicate_counts)
        np.subtract.at(weight_sums, classes, sample.weights)
        return replace(
            self,
            class_counts=class_counts,
            row_weight_sums=None if self.row_weight_sums is None else weight_sums,
        )

    def replace_numeric_counts(self, numeric_counts: CountMatrix) -> "TrainingStatistics":
        return replace(self, count_statistics=replace(self.count_statistics, numeric_counts=numeric_counts))

    def compute_log_prior(self, prior: str | dict[str, float] = "empirical") -> np.ndarray:
        """Return log P(class), of shape (n_classes,). A class without rows or weight gets LOG_ZERO."""
        weights = resolve_prior_weights(prior, self.labels, self.class_weights) * (self.class_counts > 0)
        return np.log(weights / (weights.sum() or 1), where=weights > 0, out=np.full(len(weights), LOG_ZERO))


def resolve_prior_weights(
    prior: str | dict[str, float], labels: list[str], class_sizes: np.ndarray
) -> np.ndarray:
    """Return each class's unnormalized weight under the `prior` setting."""
    if prior == "empirical":
        return class_sizes.astype(np.float64)
    if prior == "uniform":
        return np.ones(len(labels))
    weights = parse_prior_weights(prior)
    if unknown := sorted(weights.keys() - set(labels)):
        raise SettingError(f"the data has no class {unknown[0]!r}.", setting="prior", value=prior)
    if missing := [label for label in labels if label not in weights]:
        message = f"every class needs a weight, and {missing[0]!r} has none."
        raise SettingError(message, setting="prior", value=prior)
    return np.array([weights[label] for label in labels], np.float64)


def compute_quantile_edges(values: np.ndarray, row_counts: np.ndarray, bin_count: int) -> BinEdges:
    """Return the edges of at most `bin_count` equal-frequency bins, for a histogram of sorted `values`."""
    if len(values) <= bin_count:
        return tuple(values[1:].tolist())
    row_counts = row_counts.astype(np.float64)
    # A value is binned by its median row, and a very common one, such as 0, gets a separate bin.
    bin_indices = (np.cumsum(row_counts) - row_counts / 2) * bin_count // row_counts.sum()
    borders_common_value = np.maximum(row_counts[1:], row_counts[:-1]) * bin_count > row_counts.sum()
    return tuple(values[1:][(np.diff(bin_indices) > 0) | borders_common_value].tolist())


def bin_numeric_counts(statistics: TrainingStatistics, edges: Sequence[BinEdges]) -> TrainingStatistics:
    """Return `statistics` with its numeric counts merged into bins, which count as ordinary terms."""
    counts = statistics.count_statistics.numeric_counts
    if not len(counts):
        return statistics
    binning = Binning(edges)
    columns = counts.groups - statistics.spec.first_numeric_group
    lower_edges = binning.lower_edges[binning.find_bins(decode_numbers(counts.texts), columns)]
    counts = replace(
        counts, hashes=hash_numbers(lower_edges, counts.groups), texts=encode_numbers(lower_edges)
    )
    bins = sum_count_blocks([counts.to_block(is_downcast=False)], [1])
    bin_statistics = CountStatistics.from_all_counts(bins, statistics.spec, len(statistics.labels))
    merged = CountStatistics.merge([statistics.count_statistics, bin_statistics])
    return replace(statistics, count_statistics=merged).replace_numeric_counts(bins)
